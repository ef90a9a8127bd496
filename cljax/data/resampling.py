"""Changing a waveform's sample rate, whole or a block at a time."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
import soxr
from jaxtyping import Float

Resampler = Literal["soxr", "sinc"]
"""`sinc` is a short Hann-windowed sinc, as torchaudio uses by default. It lets some aliasing
through, and so a model that was trained on its output needs it."""

SINC_ZERO_CROSSINGS = 6
SINC_CUT_OFF = 0.99


def resample(
    waveform: Float[np.ndarray, "microphone sample"],
    from_hz: int,
    to_hz: int,
    resampler: Resampler = "soxr",
) -> Float[np.ndarray, "microphone new_sample"]:
    """The waveform at another rate."""
    if from_hz == to_hz:
        return waveform
    if resampler == "soxr":
        return soxr.resample(waveform.T, from_hz, to_hz).T
    return _sinc(waveform.T, *_ratio(from_hz, to_hz)).T


def resample_blocks(
    blocks: Iterable[Float[np.ndarray, "sample microphone"]],
    from_hz: int,
    to_hz: int,
    resampler: Resampler = "soxr",
) -> Iterator[Float[np.ndarray, "new_sample microphone"]]:
    """Yields what `resample` gives for the blocks joined, in blocks of any size, 0 included."""
    if from_hz == to_hz:
        return iter(blocks)
    if resampler == "soxr":
        return _soxr_blocks(blocks, from_hz, to_hz)
    return _sinc_blocks(blocks, *_ratio(from_hz, to_hz))


def _soxr_blocks(blocks: Iterable[np.ndarray], from_hz: int, to_hz: int) -> Iterator[np.ndarray]:
    stream = None
    for block in blocks:
        stream = stream or soxr.ResampleStream(from_hz, to_hz, block.shape[1])
        yield stream.resample_chunk(block)
    if stream:
        yield stream.resample_chunk(block[:0], last=True)


def _ratio(from_hz: int, to_hz: int) -> tuple[int, int]:
    """The factors to go up and then down by."""
    common = math.gcd(from_hz, to_hz)
    return to_hz // common, from_hz // common


@functools.lru_cache(maxsize=8)
def _sinc_taps(up: int, down: int) -> np.ndarray:
    """The low-pass filter at `up` times the input's rate."""
    crossings_per_tap = SINC_CUT_OFF / max(up, down)
    reach = math.floor(SINC_ZERO_CROSSINGS / crossings_per_tap)
    crossings = np.arange(-reach, reach + 1) * crossings_per_tap
    hann = np.cos(crossings * np.pi / (2 * SINC_ZERO_CROSSINGS)) ** 2
    return np.sinc(crossings) * hann * crossings_per_tap


def _sinc(samples: np.ndarray, up: int, down: int) -> np.ndarray:
    from scipy.signal import resample_poly  # It takes a second to import.

    return resample_poly(samples, up, down, window=_sinc_taps(up, down)).astype(samples.dtype)


def _sinc_blocks(blocks: Iterable[np.ndarray], up: int, down: int) -> Iterator[np.ndarray]:
    # Every `down` inputs give `up` outputs. Whole periods of context keep the filter's phase.
    context = math.ceil(len(_sinc_taps(up, down)) / (2 * up * down))
    held = None
    for block in blocks:
        if held is None:
            held = np.zeros((context * down, block.shape[1]), block.dtype)
        held = np.concatenate([held, block])
        if (periods := len(held) // down - 2 * context) > 0:
            yield _sinc(held, up, down)[context * up :][: periods * up]
            held = held[periods * down :]
    if held is not None:
        yield _sinc(held, up, down)[context * up :]
