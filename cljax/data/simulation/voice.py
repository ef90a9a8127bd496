"""A source-filter voice that babbles syllables, so that simulation needs no download."""

import numpy as np
import soxr
from jaxtyping import Float
from scipy import signal

VOICE_RATE_HZ = 16_000
# The first three formants of six vowels, for a long vocal tract; the higher ones hardly move.
VOWEL_FORMANTS_HZ = np.array(
    [
        [730, 1090, 2440],
        [530, 1840, 2480],
        [270, 2290, 3010],
        [570, 840, 2410],
        [300, 870, 2240],
        [500, 1500, 2500],
    ]
)
HIGHER_FORMANTS_HZ = np.array([3500, 4500, 5500, 6500, 7500])


def synthetic_voice(
    speaker_seed: int, utterance_seed: int, seconds: float, sample_rate_hz: int = VOICE_RATE_HZ
) -> Float[np.ndarray, " sample"]:
    """Speech-like sound with a peak of 1 and nothing above 8 kHz.

    Args:
        speaker_seed: Decides the pitch, vocal tract length, brightness and breathiness.
        utterance_seed: Decides the syllables, their timing and their melody.
        seconds: The length.
        sample_rate_hz: The rate of the result.
    """
    speaker = np.random.default_rng(speaker_seed)
    smallness = speaker.uniform()
    pitch_hz = 95 * 2.3**smallness * speaker.uniform(0.92, 1.08)
    formant_scale = 0.95 + 0.2 * smallness + speaker.uniform(-0.03, 0.03)
    glottal_pole = speaker.uniform(0.88, 0.96)
    breathiness = speaker.uniform(0.005, 0.02)

    rng = np.random.default_rng([speaker_seed, utterance_seed])
    # Delivery runs from drawled to clipped, which moves pauses and crest factor more than a
    # loudspeaker does.
    longest_pause_seconds, sharpness = rng.uniform(0, 0.12), 0.05 * 60 ** rng.uniform()
    syllables, length = [], 0
    while length < (seconds + 0.01) * VOICE_RATE_HZ:
        usual_hz = np.append(rng.choice(VOWEL_FORMANTS_HZ), HIGHER_FORMANTS_HZ)
        formants_hz = usual_hz * formant_scale * rng.uniform(0.96, 1.04, len(usual_hz))
        vowel = _vowel(rng, pitch_hz, formants_hz, glottal_pole, breathiness)
        vowel *= np.hanning(len(vowel)) ** sharpness
        pause = np.zeros(int(rng.uniform(0, longest_pause_seconds) * VOICE_RATE_HZ))
        syllables.append(np.concatenate([_fricative(rng), vowel, pause]) * rng.uniform(0.5, 1))
        length += len(syllables[-1])
    waveform = soxr.resample(np.concatenate(syllables), VOICE_RATE_HZ, sample_rate_hz)
    waveform = waveform[: round(seconds * sample_rate_hz)]
    return (waveform / np.abs(waveform).max()).astype(np.float32)


def _vowel(
    rng: np.random.Generator,
    pitch_hz: float,
    formants_hz: np.ndarray,
    glottal_pole: float,
    breathiness: float,
) -> np.ndarray:
    samples = int(rng.uniform(0.08, 0.2) * VOICE_RATE_HZ)
    melody_hz = pitch_hz * np.linspace(rng.uniform(0.87, 1.15), rng.uniform(0.87, 1.15), samples)
    pulses = np.diff(np.floor(np.cumsum(melody_hz / VOICE_RATE_HZ)), prepend=0)
    excitation = pulses - pulses.mean() + breathiness * rng.standard_normal(samples)
    source = signal.lfilter([1], [1, -glottal_pole], excitation)
    # A short tract has fewer resonances below the Nyquist frequency.
    formants_hz = formants_hz[formants_hz < 0.48 * VOICE_RATE_HZ]
    return _resonate(source, formants_hz, 60 + 0.06 * formants_hz)


def _fricative(rng: np.random.Generator) -> np.ndarray:
    hiss = rng.standard_normal(int(rng.uniform(0.015, 0.06) * VOICE_RATE_HZ))
    coloured = _resonate(np.diff(hiss), rng.uniform(2500, 6500, 1), np.array([2000]))
    return coloured * np.hanning(len(coloured)) * rng.uniform(0.02, 0.15)


def _resonate(source: np.ndarray, centres_hz: np.ndarray, widths_hz: np.ndarray) -> np.ndarray:
    poles = np.exp(np.pi * (2j * centres_hz - widths_hz) / VOICE_RATE_HZ)
    sound = signal.lfilter([1], np.poly(np.append(poles, poles.conj())).real, source)
    return sound / sound.std()
