"""Small manifests, and recordings of a simulated voice for them in which a spoof is muffled."""

import itertools

import numpy as np
import pandas as pd
import soundfile
import soxr

from cljax.data.simulation.voice import synthetic_voice
from cljax.data.speech import mark


def voice(seed, seconds=0.6, channels=1, rate_hz=16_000, muffled=False):
    """`[sample, channel]` that counts as speech. Each channel has a little noise of its own.

    The simulated voice does not always pass for speech, so it is given further tries.
    """
    for attempt in itertools.count():
        said = synthetic_voice(seed, attempt, seconds, rate_hz)[:, None] / 2
        sound = said + np.random.default_rng(seed).normal(0, 0.002, (len(said), channels))
        if muffled:
            sound = sum(np.roll(sound, shift, axis=0) for shift in range(8)) / 8
        sound = sound.astype(np.float32)
        if seconds < 0.5 or spoken_share(soxr.resample(sound, rate_hz, 16_000)) > 0.85:
            return sound


def spoken_share(samples):
    return np.concatenate([sound.spoken for sound in mark([samples])]).mean()


def manifest_rows(tasks=("a", "b"), speakers=6, takes=1):
    """Every speaker gives `takes` files of each class in every task."""
    return pd.DataFrame(
        {"path": f"audio/{number}_{speaker}_{label}_{take}.wav", "label": label}
        | {"task": task, "speaker": f"s{speaker}"}
        for number, task in enumerate(tasks)
        for speaker in range(speakers)
        for label in ("bonafide", "spoof")
        for take in range(takes)
    )


def write_manifest(folder, rows, name="manifest.csv"):
    folder.mkdir(parents=True, exist_ok=True)
    rows.to_csv(folder / name, index=False)
    return folder / name


def write_recordings(folder, rows, formats=((1, 16_000),), seconds=0.6):
    """Tasks take their channel count and rate from `formats` in turn."""
    tasks = list(rows["task"].unique())
    for number, row in enumerate(rows.itertuples()):
        channels, rate_hz = formats[tasks.index(row.task) % len(formats)]
        sound = voice(number, seconds, channels, rate_hz, muffled=row.label == "spoof")
        (folder / row.path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / row.path, sound, rate_hz)
    return write_manifest(folder, rows)
