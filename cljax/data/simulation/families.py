"""Four ways to fake speech by signal processing, at 16 kHz.

They stand in for RAMI's four mechanisms, loosely and with far cruder artefacts.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view
from scipy import linalg

RATE_HZ = 16_000
HOP, FRAME = 256, 512
# A sine window overlap-adds to one when it is applied twice, for the STFT and the MDCT alike.
WINDOW = np.sin(np.pi * (np.arange(FRAME) + 0.5) / FRAME)
PITCH_RANGE_HZ = (80, 260)
UNIT_SAMPLES = 320
TINY = 1e-12

Waveform = Float[np.ndarray, " _sample"]


class Fidelity(NamedTuple):
    """How much of the speech each family keeps. More makes the fakes harder to tell."""

    predictor_order: int
    mel_bands: int
    phase_iterations: int
    kept_coefficients: int
    unit_count: int


COARSE, FINE = Fidelity(8, 20, 4, 10, 4), Fidelity(16, 80, 32, 48, 32)


def pulse_vocoder(
    speech: Waveform, rng: np.random.Generator, fidelity: Fidelity = COARSE
) -> Waveform:
    """Linear prediction, excited throughout by pulses at one pitch."""
    power = np.abs(_stft(speech)) ** 2
    lags = np.fft.irfft(power)
    shortest, longest = (RATE_HZ // pitch_hz for pitch_hz in reversed(PITCH_RANGE_HZ))
    period = shortest + lags[:, shortest:longest].sum(axis=0).argmax()
    pulses = (np.arange(len(speech)) + rng.integers(period)) % period == 0
    lags[:, 0] = lags[:, 0] * (1 + 1e-6) + TINY
    predictors = [
        np.append(1, -linalg.solve_toeplitz(lag[:-1], lag[1:]))
        for lag in lags[:, : fidelity.predictor_order + 1]
    ]
    spectra = _stft(pulses - pulses.mean()) / np.fft.rfft(predictors, FRAME)
    gains = np.sqrt(power.sum(axis=1) / ((np.abs(spectra) ** 2).sum(axis=1) + TINY))
    return _inverse_stft(spectra * gains[:, None], len(speech))


def griffin_lim(
    speech: Waveform, rng: np.random.Generator, fidelity: Fidelity = COARSE
) -> Waveform:
    """A coarse mel spectrogram, with phases estimated by Griffin and Lim's iteration."""
    filters = _mel_filters(fidelity.mel_bands)
    bands = np.abs(_stft(speech)) ** 2 @ (filters / filters.sum(axis=0))
    magnitudes = np.sqrt(bands @ filters.T)
    waveform = rng.standard_normal(len(speech))
    for _ in range(fidelity.phase_iterations):
        spectra = _stft(waveform)
        waveform = _inverse_stft(magnitudes * spectra / (np.abs(spectra) + TINY), len(speech))
    return waveform


def transform_codec(
    speech: Waveform, rng: np.random.Generator, fidelity: Fidelity = COARSE
) -> Waveform:
    """An MDCT codec that keeps only the largest coefficients of each frame."""
    basis = _mdct_basis()
    coefficients = _frames(speech) @ basis
    sizes = np.abs(coefficients)
    threshold = np.sort(sizes, axis=1)[:, [-fidelity.kept_coefficients]]
    return _overlap_add(np.where(sizes >= threshold, coefficients, 0) @ basis.T, len(speech))


def unit_resynthesis(
    speech: Waveform, rng: np.random.Generator, fidelity: Fidelity = COARSE
) -> Waveform:
    """Each 20 ms becomes the nearest of a few stored units, at its own loudness."""
    pieces = np.pad(speech, (0, -len(speech) % UNIT_SAMPLES)).reshape(-1, UNIT_SAMPLES)
    loudness = np.linalg.norm(pieces, axis=1) + TINY
    shapes = pieces / loudness[:, None]
    units = rng.choice(len(pieces), fidelity.unit_count, p=loudness / loudness.sum())
    spectra = np.abs(np.fft.rfft(shapes))
    tokens = (spectra @ spectra[units].T).argmax(axis=1)
    return (shapes[units[tokens]] * loudness[:, None]).ravel()[: len(speech)]


FAMILIES: dict[str, Callable[[Waveform, np.random.Generator, Fidelity], Waveform]] = {
    family.__name__: family
    for family in (pulse_vocoder, griffin_lim, transform_codec, unit_resynthesis)
}


def _frames(waveform: np.ndarray) -> np.ndarray:
    padded = np.pad(waveform, (HOP, HOP + -len(waveform) % HOP))
    return sliding_window_view(padded, FRAME)[::HOP] * WINDOW


def _overlap_add(frames: np.ndarray, samples: int) -> np.ndarray:
    frames = frames * WINDOW
    return (frames[:-1, HOP:] + frames[1:, :HOP]).ravel()[:samples]


def _stft(waveform: np.ndarray) -> np.ndarray:
    return np.fft.rfft(_frames(waveform))


def _inverse_stft(spectra: np.ndarray, samples: int) -> np.ndarray:
    return _overlap_add(np.fft.irfft(spectra), samples)


@functools.cache
def _mel_filters(bands: int) -> Float[np.ndarray, "frequency band"]:
    mels = np.log1p(np.fft.rfftfreq(FRAME, 1 / RATE_HZ) / 700)
    centres = np.linspace(0, mels[-1], bands)
    return np.stack([np.interp(mels, centres, peak) for peak in np.eye(bands)], axis=1)


@functools.cache
def _mdct_basis() -> Float[np.ndarray, "sample coefficient"]:
    phases = np.outer(np.arange(FRAME) + (HOP + 1) / 2, np.arange(HOP) + 0.5)
    return np.sqrt(2 / HOP) * np.cos(np.pi / HOP * phases)
