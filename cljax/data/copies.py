"""Finding recordings that are copies of each other, whatever their format.

A recording's *sketch* is 256 bits, each of which says whether the spectrum of the whole recording
is higher at one frequency than 6 Hz above it. That fine pattern comes from the waveform's phases.
Gain, delay, resampling and ordinary lossy coding keep it, while another take or a vocoder draws it
anew. It has no time axis and no spectral envelope, so it tells neither words nor voice.
"""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, UInt8

from cljax.data.cache import Progress, map_in_threads
from cljax.data.decoding import AudioError, read_recording
from cljax.data.speech import mix_down

SKETCH_BYTES = 32
SKETCHED_SECONDS = 20
_LOWER_HZ = 200 + 12 * np.arange(8 * SKETCH_BYTES)
_UPPER_HZ = _LOWER_HZ + 6
# Neighbouring bits of speech differ half of the time, and those of a tone or a click seldom.
_MIN_CHANGES = 96
# Of pairs that differ in 40 bits, the search misses under one in 100 among a million recordings.
_SEARCHES = 200
_MAX_KEY_BITS = 20

type Sketches = UInt8[np.ndarray, "recording 32"]


def sketch(
    waveform: Float[np.ndarray, "microphone sample"], sample_rate_hz: int
) -> UInt8[np.ndarray, " 32"]:
    """A recording's sketch. That of silence is all zeros, and is a copy of nothing."""
    if not np.isfinite(waveform).all() or (waveform == waveform[:, :1]).all():
        return np.zeros(SKETCH_BYTES, np.uint8)
    mono = mix_down(waveform.astype(np.float64))[0]
    # The sum of all seconds has the whole recording's spectrum at every whole frequency.
    seconds = np.pad(mono - mono.mean(), (0, -len(mono) % sample_rate_hz))
    spectrum = np.abs(np.fft.rfft(seconds.reshape(-1, sample_rate_hz).sum(axis=0)))
    bits = spectrum.take(_LOWER_HZ, mode="clip") > spectrum.take(_UPPER_HZ, mode="clip")
    if np.count_nonzero(np.diff(bits)) < _MIN_CHANGES:
        # Different sounds could share so plain a pattern, so only equal samples may match.
        return np.frombuffer(hashlib.sha256(waveform.tobytes()).digest(), np.uint8)
    return np.packbits(bits)


def sketch_files(paths: Sequence[str], on_progress: Progress | None = None) -> Sketches:
    """Each file's sketch. One that cannot be read counts as silence: decoding will report it."""

    def of_file(path: str) -> np.ndarray:
        try:
            recording = read_recording(Path(path), SKETCHED_SECONDS)
        except AudioError:
            return np.zeros(SKETCH_BYTES, np.uint8)
        return sketch(recording.waveform, recording.sample_rate_hz)

    distinct = list(dict.fromkeys(paths))
    found = dict(zip(distinct, map_in_threads(of_file, distinct, on_progress), strict=True))
    return np.array([found[path] for path in paths], np.uint8).reshape(-1, SKETCH_BYTES)


def close_pairs(
    sketches: Sketches, groups: Int[np.ndarray, " recording"], max_bits: int
) -> Int[np.ndarray, "pair 3"]:
    """Rows of two recordings in different groups, and the few bits in which they differ.

    Each search compares only sketches that agree in some randomly chosen bits, so the time grows
    about as the number of recordings does. Equal sketches are always found.
    """
    audible = np.flatnonzero(sketches.any(axis=1))
    words = np.ascontiguousarray(sketches).view(np.uint64)
    bits = np.unpackbits(np.ascontiguousarray(sketches[audible].T), axis=0)
    key_bits = min(len(audible).bit_length(), _MAX_KEY_BITS)
    random, found = np.random.RandomState(0), np.empty((0, 3), np.int64)
    for _ in range(_SEARCHES):
        keys = np.zeros(len(audible), np.uint32)
        for chosen in random.choice(len(bits), key_bits, replace=False):
            keys = keys << 1 | bits[chosen]
        close = [found]
        for places in _with_equal_keys(keys):
            pairs = np.sort(audible[places], axis=1)
            pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
            apart = np.bitwise_count(words[pairs[:, 0]] ^ words[pairs[:, 1]]).sum(1, np.int64)
            close.append(np.column_stack([pairs, apart])[apart <= max_bits])
        found = np.unique(np.concatenate(close), axis=0)
    return found


def _with_equal_keys(keys: np.ndarray) -> Iterator[Int[np.ndarray, "pair 2"]]:
    order = np.argsort(keys)
    ordered, starts, gap = keys[order], np.arange(len(keys) - 1), 1
    while len(starts := starts[ordered[starts] == ordered[starts + gap]]):
        yield np.column_stack([order[starts], order[starts + gap]])
        gap += 1
        starts = starts[starts + gap < len(keys)]
