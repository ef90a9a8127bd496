"""A corpus of noise in ReMASC's layout. Only its sizes matter."""

from pathlib import Path

import numpy as np

from cljax.data.remasc import GENUINE_TYPE, SIMULATION_MARKER
from cljax.data.simulation.writer import write_wav
from cljax.diagnostics.throughput import MICROPHONES

CORE_SPEAKERS = 5


def write_noise_corpus(
    folder: Path, tasks: int, train: int, seconds: float, sample_rate_hz: int = 44_100
) -> Path:
    """Gives each task `train` utterances (a multiple of 8), and a quarter as many dev and test."""
    rng, number = np.random.default_rng(0), 1_000_000
    shape = MICROPHONES, round(seconds * sample_rate_hz)
    for part, count in (("core", train + train // 4), ("eval", train // 4)):
        (folder / part / "data").mkdir(parents=True)
        lines = []
        for task, index in np.ndindex(tasks, count):
            number += 1
            speaker = 1 + (index // 2 % CORE_SPEAKERS if part == "core" else CORE_SPEAKERS)
            kind = GENUINE_TYPE + index % 2
            lines.append(f"{number},{kind},{speaker},{task + 1},-1,-1,-1,2,{seconds}\n")
            clip = rng.integers(-8000, 8000, shape, np.int16)
            write_wav(folder / part / "data" / f"{number}.wav", clip, sample_rate_hz)
        (folder / part / "meta.csv").write_text("".join(lines))
    (folder / SIMULATION_MARKER).write_text("{}")
    return folder
