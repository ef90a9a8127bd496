"""Covering a recording of any length with clips of the model's length, a block at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cljax.data.audio import Preprocessing, prepare, prepare_recording
from cljax.data.decoding import AudioError, read_blocks, read_recording


class Window(NamedTuple):
    """A prepared clip, with the mean square and the channel count that it had in its file."""

    clip: Float[np.ndarray, "microphone sample"]
    power: float
    channels: int


def first_window(path: Path, preprocessing: Preprocessing) -> Window:
    """The clip that training takes from a file. It stands alone, so its power is 1."""
    recording = read_recording(path, preprocessing.seconds_to_read)
    return Window(prepare_recording(recording, preprocessing), 1.0, len(recording.waveform))


def windows(path: Path, preprocessing: Preprocessing) -> Iterator[Window]:
    """Yields consecutive clips, each prepared as a training clip is.

    The last one ends where the recording does, and so may overlap the one before. Only a
    recording shorter than one clip is padded.

    Raises:
        AudioError: The file cannot be used, or passes a limit.
    """

    def prepared(samples: np.ndarray) -> Window:
        clip = prepare(samples.T, preprocessing, name=str(path))
        kept = samples[:, : preprocessing.microphones]
        return Window(clip, float(np.einsum("sm,sm->", kept, kept)) / kept.size, samples.shape[1])

    size, held, covered = preprocessing.samples, None, 0
    for block in read_blocks(path, preprocessing.sample_rate_hz, preprocessing.resampler):
        held = block if held is None else np.concatenate([held, block])
        while len(held) - covered >= size:
            held, covered = held[covered:], size
            yield prepared(held[:size])
    if held is None or len(held) == 0:
        raise AudioError(str(path), "empty", "no samples at the model's rate")
    if len(held) > covered:
        yield prepared(held[-size:])
