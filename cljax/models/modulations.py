"""How a spectrum ripples in time and in frequency, which generators get subtly wrong."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cljax.models.beamformer import frame_spectra
from cljax.models.compute import map_rows

# At 16 kHz, short frames resolve the pitch pulses and long ones the harmonics.
HOPS_OF_FFT_SIZES = {64: 4, 256: 4, 1024: 8}
BANDS, RATES, SCALES = 4, 13, 11
STATISTICS = len(HOPS_OF_FFT_SIZES) * BANDS * RATES * SCALES
FLOOR = 1e-5


def modulation_statistics(
    waveforms: Float[Array, "batch sample"],
) -> Float[Array, "batch statistic"]:
    """The log power of the log spectrogram's two-dimensional transform, in each of a few bands.

    Each bin's mean over time is taken out, so that gain and a fixed colouring barely count.
    """

    def of_one(waveform: Array) -> Array:
        return jnp.concatenate(
            [_at_one_size(waveform, *each) for each in HOPS_OF_FFT_SIZES.items()]
        )

    return map_rows(of_one, waveforms)


def _means(length: int, groups: int) -> Float[np.ndarray, "group bin"]:
    """Groups that widen geometrically. Where bins are too few, neighbours share one."""
    edges = np.geomspace(2, length + 2, groups + 1).round() - 2
    starts = np.minimum(edges[:-1], length - 1)[:, None]
    inside = (np.arange(length) >= starts) & (
        np.arange(length) < np.maximum(edges[1:, None], starts + 1)
    )
    return (inside / inside.sum(1, keepdims=True)).astype(np.float32)


def _at_one_size(
    waveform: Float[Array, " sample"], fft_size: int, hops: int
) -> Float[Array, " statistic"]:
    spectra = frame_spectra(waveform[None, None], fft_size, hops)[0, 0, :, :-1]
    power = spectra.real**2 + spectra.imag**2
    levels = jnp.log(power / (power.mean() + FLOOR) + FLOOR).reshape(len(power), BANDS, -1)
    bins = levels.shape[2]
    cosines = np.cos(np.pi * np.outer(np.arange(bins) + 0.5, np.arange(bins)) / bins)
    ripples = jnp.fft.rfft(jnp.matmul(levels, np.float32(cosines), precision="highest"), axis=0)[1:]
    strengths = (ripples.real**2 + ripples.imag**2) / (len(power) * bins)
    rates, scales = _means(len(strengths), RATES), _means(bins, SCALES)
    pooled = jnp.einsum("rt,tbf,sf->brs", rates, strengths, scales, precision="highest")
    return jnp.log(pooled + FLOOR).ravel()
