"""Fixed statistics of a recording's sound, which nothing trains."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cljax.models.beamformer import frame_spectra
from cljax.models.compute import map_rows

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
    return map_rows(_of_one, waveforms)


def _times_conjugate(a: Array, b: Array) -> Array:
    """With real and imaginary parts along the first axis, which a CPU vectorises better."""
    return jnp.stack([a[0] * b[0] + a[1] * b[1], a[1] * b[0] - a[0] * b[1]])


def _of_one(waveform: Float[Array, "microphone sample"]) -> Float[Array, " statistic"]:
    # A short clip is repeated over its padding, whose silence would pass for the noise floor.
    samples = waveform.shape[1]
    heard = samples - jnp.argmax((waveform[:, ::-1] != 0).any(0))
    waveform = lax.cond(
        heard < samples, lambda: waveform[:, jnp.arange(samples) % heard], lambda: waveform
    )
    spectra = frame_spectra(waveform[None], FFT_SIZE)[0]
    powers = spectra.real**2 + spectra.imag**2
    level = powers.mean() + FLOOR**2
    powers = powers / level + FLOOR
    phases = jnp.stack([spectra.real, spectra.imag]) * lax.rsqrt(powers * level)[None]
    # Without the barriers, XLA would compute these anew for each statistic.
    phases, powers = lax.optimization_barrier((phases, powers))
    turns = lax.optimization_barrier(_times_conjugate(phases[:, :, 1:], phases[:, :, :-1]))

    def in_bands(x: Array) -> Array:
        return jnp.matmul(x, _band_means().T, precision="highest")

    def log(x: Array) -> Array:
        return jnp.log(x + FLOOR)

    def agreement(a: Array, b: Array) -> Array:
        return (a[0] * b[0] + a[1] * b[1]).mean((0, 1))

    power = powers.mean(0)
    bands = in_bands(power)
    levels = jnp.log(bands)
    found = [
        levels.mean(0),
        jnp.log(bands.mean(0)),
        -jnp.log((1 / bands).mean(0)),  # The harmonic mean follows the noise floor.
        log(levels.std(0)),
        log(jnp.diff(levels, axis=0).std(0)),
        in_bands(jnp.log(power).mean(0)) - levels.mean(0),  # Spectral flatness.
        in_bands(abs(agreement(turns[:, :, 1:], turns[:, :, :-1]))),  # Tonality.
    ]
    if len(waveform) > 1:
        found += [
            log(in_bands(jnp.log(powers).std(0).mean(0))),
            # Whether the phases between microphones hold from frame to frame, and over the clip.
            in_bands(agreement(turns[:, 1:], turns[:, :-1])),
            in_bands(jnp.hypot(*_times_conjugate(phases[:, 0], phases[:, -1]).mean(1))),
        ]
    return jnp.concatenate(found)
