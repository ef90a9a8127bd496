"""What a detector's beamformer does with given waveforms."""

import jax
import numpy as np
from jaxtyping import Array, Complex

from cljax.data.audio import prepare
from cljax.detect.detector import Detector, Waveforms, checked_waveforms
from cljax.errors import InputError
from cljax.strategies.base import State
from cljax.train.feed import into_batches
from cljax.train.problem import Network

BeamWeights = Complex[np.ndarray, "batch microphone frequency time"]


@jax.jit
def _weights(network: Network, state: State, clips: Array) -> Array:
    parts = network(state, clips, None)[0].intermediates["beam_weights"].astype(np.float32)
    return jax.lax.complex(parts[:, 0], parts[:, 1])


def beam_weights(detector: Detector, waveforms: Waveforms) -> BeamWeights:
    """The factors on each microphone's spectrum, from the beamformer that was trained last."""
    if "beamformer" not in detector.state.params:
        raise InputError(f"{detector.system} has no beamformer. Choose a trained M-ALRAD.")
    clips = checked_waveforms(waveforms)
    state = detector.state._replace(memory={}, running={})
    batches = (
        _weights(detector.network, state, prepare(clips[rows], detector.preprocessing))
        for rows in into_batches(np.arange(len(clips)), detector.batch_size)
    )
    return np.concatenate([*map(np.asarray, batches)])[: len(clips)]
