"""Takes level, length, bandwidth and silence out of the open benchmark, and measures what is left.

    python experiments/open_benchmark.py LibriSpeech open --piper-python piper/bin/python

That command uses this module. Nothing that treats audio here is told a label.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import ndimage, optimize, signal, special

from cljax.metrics.bootstrap import resample_speakers, resampled_eers
from cljax.metrics.detection import eer

RATE_HZ = 16_000
FRAME = RATE_HZ // 50
MIN_CLIP_SAMPLES = RATE_HZ
STFT = {"nperseg": 512, "noverlap": 384}
HERTZ = np.fft.rfftfreq(STFT["nperseg"], 1 / RATE_HZ)
# Resamplers and the readers' microphones differ most outside this band.
IN_BAND = (HERTZ > 120) & (HERTZ < 7000)
PAUSE_BELOW_DB = 25
LEVELS_DB = (-34, -26)
FLOORS_DB = (-26, -16)
PEAKS_DB = (12, 15)
NOISE_BELOW_DB = (30, 40)
TILTS_DB_PER_OCTAVE = (-9, -5)
CUES = {
    "level": ["rms", "peak"],
    "length": ["seconds"],
    "bandwidth": ["roll_off", "low_band", "high_band"],
    "silence": ["leading", "trailing", "silent_share", "floor"],
}


def decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + 1e-12)


def at_level(waveform: np.ndarray, level_db: float) -> np.ndarray:
    return waveform * 10 ** ((level_db - decibels(np.mean(waveform**2))) / 20)


def frame_levels(waveform: np.ndarray) -> np.ndarray:
    frames = waveform[: len(waveform) // FRAME * FRAME].reshape(-1, FRAME)
    return decibels(np.mean(frames**2, axis=1))


def without_pauses(waveform: np.ndarray) -> np.ndarray:
    """Keeps the band, and joins what is loud enough with crossfades."""
    spectra = signal.stft(waveform, **STFT)[2] * IN_BAND[:, None]
    levels = decibels(np.sum(np.abs(spectra) ** 2, axis=0))
    loud = levels > np.percentile(levels, 90) - PAUSE_BELOW_DB
    # Only the briefest dips stay, since a synthesiser's gaps are deeper than a room's.
    return signal.istft(spectra[:, loud | ndimage.binary_closing(loud, np.ones(3))], **STFT)[1]


def with_tilt(clip: np.ndarray, db_per_octave: float) -> np.ndarray:
    """Gives the long-term spectrum a slope above 500 Hz, leaving its fine detail."""
    spectra = signal.stft(clip, **STFT)[2]
    found = ndimage.gaussian_filter1d(np.mean(np.abs(spectra) ** 2, axis=1), 6)
    wanted = db_per_octave * np.log2(np.maximum(HERTZ / 500, 1))
    gains = IN_BAND * 10 ** ((wanted - decibels(found)) / 20)
    return signal.istft(spectra * gains[:, None], **STFT)[1][: len(clip)]


def with_floor(clip: np.ndarray, floor_db: float) -> np.ndarray:
    """Stretches the levels below the mean, so that the quiet frames lie at `floor_db` from it."""
    levels = frame_levels(at_level(clip, 0))
    stretch = floor_db / min(np.percentile(levels, 5), -1)
    gains_db = (stretch - 1) * levels.clip(-40, 0)
    centres = FRAME * (np.arange(len(levels)) + 0.5)
    return clip * 10 ** (np.interp(np.arange(len(clip)), centres, gains_db) / 20)


def with_peak(clip: np.ndarray, peak_db: float) -> np.ndarray:
    """Limits the peaks to `peak_db` above the mean level, by a gain too slow to clip them."""
    # Each pass lowers the mean too, by less every time.
    for _ in range(4):
        clip = at_level(clip, -peak_db)
        excess = ndimage.maximum_filter1d(np.maximum(np.abs(clip), 1), FRAME + 1)
        clip = clip * ndimage.uniform_filter1d(1 / excess, FRAME + 1)
    return clip


def treat(clip: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws the clip's spectral slope, dynamics, noise and level."""
    clip = with_tilt(clip, rng.uniform(*TILTS_DB_PER_OCTAVE))
    clip = with_peak(with_floor(clip, rng.uniform(*FLOORS_DB)), rng.uniform(*PEAKS_DB))
    noise = at_level(rng.standard_normal(len(clip)), -rng.uniform(*NOISE_BELOW_DB))
    return at_level(at_level(clip, 0) + noise, rng.uniform(*LEVELS_DB))


def cut_alike(
    versions: dict[str, np.ndarray], seconds: float, draws: Callable[..., np.random.Generator]
) -> dict[str, list[np.ndarray]]:
    """Cuts each version of one utterance into the same number of treated clips, of one length.

    Args:
        versions: Waveforms by name. The shortest decides how much of each is used.
        seconds: The least length of a clip, unless there is only one.
        draws: Gives the random numbers for a version's name and a clip's number.
    """
    speech = {name: without_pauses(waveform) for name, waveform in versions.items()}
    samples = min(map(len, speech.values()))
    if samples < MIN_CLIP_SAMPLES:
        return {name: [] for name in versions}
    count = max(1, int(samples / (seconds * RATE_HZ)))
    return {
        name: [
            treat(clip, draws(name, number))
            for number, clip in enumerate(np.split(waveform[: samples // count * count], count))
        ]
        for name, waveform in speech.items()
    }


def measure(waveform: np.ndarray) -> dict[str, float]:
    """The features that `CUES` names."""
    levels = frame_levels(waveform)
    rms = decibels(np.mean(waveform**2))
    sounding = levels > rms - 20
    power = np.abs(np.fft.rfft(waveform * np.hanning(len(waveform)))) ** 2
    hertz = np.fft.rfftfreq(len(waveform), 1 / RATE_HZ)
    shares = power / power.sum()
    return {
        "rms": rms,
        "peak": decibels(np.max(waveform**2)),
        "seconds": len(waveform) / RATE_HZ,
        "roll_off": np.log1p(hertz[np.searchsorted(shares.cumsum(), 0.99)]),
        "low_band": decibels(shares[hertz < 80].sum()),
        "high_band": decibels(shares[hertz > 7100].sum()),
        "leading": np.log1p(sounding.argmax()),
        "trailing": np.log1p(sounding[::-1].argmax()),
        "silent_share": 1 - sounding.mean(),
        "floor": np.percentile(levels, 5) - rms,
    }


def genuine_scores(train: np.ndarray, spoofed: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Logistic regression on features and their squares, so that a narrow range is a cue too."""

    def expanded(features: np.ndarray) -> np.ndarray:
        standard = (features - train.mean(0)) / (train.std(0) + 1e-9)
        return np.column_stack([standard, standard**2, np.ones(len(features))])

    signed = expanded(train) * np.where(spoofed, -1, 1)[:, None]

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signed @ weights
        loss = weights @ weights / 2 - special.log_expit(margins).sum()
        return loss, weights - special.expit(-margins) @ signed

    fitted = optimize.minimize(loss_and_gradient, np.zeros(signed.shape[1]), jac=True)
    return expanded(unknown) @ fitted.x


def dev_eer(rows: pd.DataFrame, features: list[str]) -> tuple[float, float, float]:
    """The classifier's EER in percent, and its 95% interval over redrawn speakers."""
    train, dev = (rows[rows["split"] == split] for split in ("train", "dev"))
    spoofed, labels = ((each["label"] == "spoof").to_numpy(int) for each in (train, dev))
    scores = genuine_scores(train[features].to_numpy(), spoofed, dev[features].to_numpy())
    speakers, _ = pd.factorize(dev["speaker"])
    (resampling,) = resample_speakers(np.zeros_like(speakers), speakers, labels)
    low, high = np.percentile(resampled_eers(scores, resampling), [2.5, 97.5])
    return 100 * eer(scores, labels), 100 * low, 100 * high


def shortcut_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Each task's dev EER from all cues and from each alone. A guess scores 50.

    Args:
        rows: A manifest's columns, and those that `measure` gives. Test rows are not used.
    """
    everything = [feature for features in CUES.values() for feature in features]
    table = {
        task: dict(zip(("eer", "low", "high"), dev_eer(own, everything), strict=True))
        | {cue: dev_eer(own, features)[0] for cue, features in CUES.items()}
        for task, own in rows[rows["split"] != "test"].groupby("task", sort=False)
    }
    return pd.DataFrame.from_dict(table, orient="index").rename_axis("task")
