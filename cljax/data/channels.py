"""Random things that a channel does to speech. Each takes a waveform whose peak is 1."""

import io
from collections.abc import Callable

import numpy as np
import soundfile
from jaxtyping import Float
from scipy import fft, signal

from cljax.data.resampling import resample

Waveform = Float[np.ndarray, "microphone sample"]
Effect = Callable[[Waveform, int, np.random.Generator], Waveform]

# The container, the codec, its rate, and libsndfile's range of compression levels.
CODECS = (
    ("OGG", "OPUS", 16_000, (0.9, 1.0)),
    ("OGG", "VORBIS", 16_000, (0.7, 1.0)),
    ("MP3", "MPEG_LAYER_III", 16_000, (0.7, 0.99)),
    ("WAV", "GSM610", 8_000, None),
)


def _gain(decibels: float) -> float:
    return 10 ** (decibels / 20)


def room(waveform: Waveform, rate_hz: int, rng: np.random.Generator) -> Waveform:
    """Reverberation of 0.1 to 0.8 s, as decaying noise that is duller than the direct sound."""
    seconds, direct_db = rng.uniform(0.1, 0.8), rng.uniform(-6, 12)
    decay = np.logspace(0, -3, round(seconds * rate_hz))
    tail = signal.lfilter([1], [1, -rng.uniform(0, 0.7)], rng.standard_normal(len(decay))) * decay
    response = np.append(_gain(direct_db), tail / np.linalg.norm(tail))
    return signal.fftconvolve(waveform, response[None])[:, : waveform.shape[1]]


def noise(waveform: Waveform, rate_hz: int, rng: np.random.Generator) -> Waveform:
    """Steady noise of a colour from white to brown, 5 to 30 dB below the speech."""
    samples = waveform.shape[1]
    frequencies_hz = np.maximum(fft.rfftfreq(samples, 1 / rate_hz), 100)
    colour = frequencies_hz ** -rng.uniform(0, 1)
    added = fft.irfft(fft.rfft(rng.standard_normal(waveform.shape)) * colour[None], samples)
    return waveform + added * (waveform.std() / added.std() / _gain(rng.uniform(5, 30)))


def rawboost(waveform: Waveform, rate_hz: int, rng: np.random.Generator) -> Waveform:
    """The convolutive and then the impulsive noise of Tak et al., RawBoost, ICASSP 2022."""
    distorted = np.zeros(waveform.shape)
    for power in range(1, 6):
        taps = _notches(rate_hz, rng) * _gain(0 if power == 1 else rng.uniform(-20, -5))
        distorted += signal.fftconvolve(waveform**power, taps[None], "same", axes=1)
    distorted -= distorted.mean(1, keepdims=True)
    hit = rng.random(waveform.shape) < rng.uniform(0, 0.1)
    return distorted * (1 + 2 * hit * rng.uniform(-1, 1, (2, *waveform.shape)).prod(0))


def _notches(rate_hz: int, rng: np.random.Generator) -> np.ndarray:
    """Five random band-stop filters in series, with a peak gain of 1."""
    taps, top_hz = np.ones(1), rate_hz / 2
    for _ in range(5):
        edges_hz = rng.uniform(20, top_hz) + rng.uniform(100, 1000) * np.array([-0.5, 0.5])
        length = int(rng.integers(10, 100)) | 1
        taps = np.convolve(taps, signal.firwin(length, edges_hz.clip(1, top_hz - 1), fs=rate_hz))
    return taps / np.abs(fft.rfft(taps, 1024)).max()


def band(waveform: Waveform, rate_hz: int, rng: np.random.Generator) -> Waveform:
    """A pass band from 50 to 400 Hz up to, at 16 kHz, 3 to 7.6 kHz."""
    edges_hz = rng.uniform(50, 400), rng.uniform(0.375, 0.95) * rate_hz / 2
    sections = signal.butter(rng.integers(2, 13), edges_hz, "bandpass", fs=rate_hz, output="sos")
    return signal.sosfilt(sections, waveform)


def codec(waveform: Waveform, rate_hz: int, rng: np.random.Generator) -> Waveform:
    """Opus, Vorbis or MP3 at a low bit rate, or GSM, on each channel."""
    container, kind, own_hz, levels = CODECS[rng.integers(len(CODECS))]
    level = levels and rng.uniform(*levels)

    def coded(channel: np.ndarray) -> np.ndarray:
        file = io.BytesIO()
        soundfile.write(file, channel / 2, own_hz, kind, format=container, compression_level=level)
        return 2 * soundfile.read(io.BytesIO(file.getvalue()))[0]

    # Coders and resamplers round the length, so they get some to spare.
    longer = resample(np.pad(waveform, ((0, 0), (0, rate_hz // 10))), rate_hz, own_hz)
    return resample(np.stack([*map(coded, longer)]), own_hz, rate_hz)[:, : waveform.shape[1]]


EFFECTS: dict[str, Effect] = {x.__name__: x for x in (room, noise, rawboost, band, codec)}
"""In the order in which speech meets them."""
