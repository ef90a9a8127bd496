"""Fixed statistics of a recording's sound, which nothing trains."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cljax.models.beamformer import stft

FFT_SIZE = 512
BAND_EDGES = 24
FLOOR = 1e-7


def _band_means() -> Float[np.ndarray, "band frequency"]:
    """Bands of equal width on a logarithmic axis, and of at least one bin."""
    bins = np.arange(FFT_SIZE // 2 + 1)
    inner_edges = np.unique(np.geomspace(1, len(bins), BAND_EDGES).round())[1:-1]
    inside = np.searchsorted(inner_edges, bins, "right") == np.arange(len(inner_edges) + 1)[:, None]
    return (inside / inside.sum(1, keepdims=True)).astype(np.float32)


def acoustic_statistics(
    waveforms: Float[Array, "batch microphone sample"],
) -> Float[Array, "batch statistic"]:
    """For each band: its levels, how they move, and how alike the microphones are.

    None depends on the recording's gain, or on the direction that a sound comes from, which
    changes within a room. All vary by about 1 or less, so that they can be mixed unscaled.
    """
    spectra = stft(waveforms, FFT_SIZE)
    heard = spectra[:, 0] + 1j * spectra[:, 1]  # [microphone, frequency, batch, time]
    powers = jnp.square(spectra).sum(1)
    level = powers.mean((0, 1, 3), keepdims=True) + FLOOR**2
    powers = powers / level + FLOOR
    phases = heard / jnp.sqrt(powers * level)

    def in_bands(x: Array) -> Array:
        return jnp.tensordot(_band_means(), x, 1, precision="highest")

    def log(x: Array) -> Array:
        return jnp.log(x + FLOOR)

    power = powers.mean(0)
    bands = in_bands(power)
    levels = jnp.log(bands)
    turns = phases[..., 1:] * phases[..., :-1].conj()
    found = [
        levels.mean(2),
        jnp.log(bands.mean(2)),
        -jnp.log((1 / bands).mean(2)),  # The harmonic mean follows the noise floor.
        log(levels.std(2)),
        log(jnp.diff(levels).std(2)),
        in_bands(jnp.log(power).mean(2)) - levels.mean(2),  # Spectral flatness.
        in_bands(abs((turns[..., 1:] * turns[..., :-1].conj()).real.mean((0, 3)))),  # Tonality.
    ]
    if len(powers) > 1:
        found += [
            log(in_bands(jnp.log(powers).std(0).mean(2))),
            # Whether the phases between microphones hold from frame to frame, and over the clip.
            in_bands((turns[1:] * turns[:-1].conj()).real.mean((0, 3))),
            in_bands(abs((phases[0] * phases[-1].conj()).mean(2))),
        ]
    return jnp.concatenate(found).T
