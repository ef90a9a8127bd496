"""Small manifests, and noise recordings for them in which a spoof is muffled."""

import numpy as np
import pandas as pd
import soundfile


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
    rng, tasks = np.random.default_rng(0), list(rows["task"].unique())
    for row in rows.itertuples():
        channels, rate_hz = formats[tasks.index(row.task) % len(formats)]
        noise = rng.normal(0, 0.1, (int(seconds * rate_hz), channels))
        if row.label == "spoof":
            noise = sum(np.roll(noise, shift, axis=0) for shift in range(8)) / 8
        (folder / row.path).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / row.path, noise, rate_hz)
    return write_manifest(folder, rows)
