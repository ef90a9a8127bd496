"""Writing a simulated corpus to disk."""

import dataclasses
import functools
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile

from cljax.data.cache import Progress, build_once, map_in_threads
from cljax.data.output import new_folder
from cljax.data.remasc import CELL, META_COLUMNS, REPLAYED_TYPE, SIMULATION_MARKER, SPLIT_OF_PART
from cljax.data.simulation.scene import LEAD_IN_SECONDS, Scene
from cljax.data.simulation.settings import MIN_TALKERS, PRESET, SimulationSettings
from cljax.data.simulation.skeleton import invented_rows, skeleton_rows
from cljax.data.simulation.speech import Talker, choose_talkers, find_talkers

# Raise this when the same settings start to give other audio, so that the preset is rebuilt.
SIMULATOR_VERSION = 2
ROOM_SIZE_VARIATION = 0.1


def simulate(
    settings: SimulationSettings, folder: Path | str, on_progress: Progress | None = None
) -> None:
    """Writes a corpus that `read_remasc` reads. The folder appears whole or not at all.

    Args:
        settings: What to simulate.
        folder: Where to write. It must be new or empty.
        on_progress: Called with the number of utterances written and their total.
    """
    with new_folder(folder) as scratch:
        _write_corpus(settings, scratch, on_progress)


def write_wav(path: Path, clip: np.ndarray, sample_rate_hz: int) -> None:
    """Writes `[sample]` or `[microphone, sample]` as 16-bit PCM."""
    # Python's own write reports a full disk as such; libsndfile's does not.
    wav = io.BytesIO()
    soundfile.write(wav, clip.T, sample_rate_hz, "PCM_16", format="WAV")
    path.write_bytes(wav.getvalue())


def preset_corpus(on_progress: Progress | None = None, preset: SimulationSettings = PRESET) -> Path:
    """The folder of a small corpus for when no data is given, simulated on first use."""
    return build_once(
        "simulated", _describe(preset), lambda folder: _write_corpus(preset, folder, on_progress)
    )


def _describe(settings: SimulationSettings) -> str:
    description = {"simulator_version": SIMULATOR_VERSION, **dataclasses.asdict(settings)}
    return json.dumps(description, default=str, indent=1)


def _cast(settings: SimulationSettings) -> tuple[pd.DataFrame, dict[tuple[str, int], Talker]]:
    """The rows, and a different talker for each speaker of each part."""
    rng = np.random.default_rng(settings.seed)
    if settings.skeleton:
        rows = skeleton_rows(settings.skeleton, settings, rng)
    else:
        available = len(find_talkers(settings.speech)) if settings.speech else settings.talkers
        rows = invented_rows(settings, min(settings.talkers, max(available, MIN_TALKERS)), rng)
    roles = sorted(set(zip(rows["part"], rows["speaker"], strict=True)))
    talkers = choose_talkers(settings.speech, len(roles), len(roles), rng)
    return rows, dict(zip(roles, talkers, strict=True))


def _write_corpus(settings: SimulationSettings, folder: Path, on_progress: Progress | None) -> None:
    rows, talkers = _cast(settings)

    def write_clip(scene: Scene, row: Any) -> None:
        rate_hz = scene.sample_rate_hz
        rng = np.random.default_rng([settings.seed, row.environment, 0, row.Index + 1])
        speech = talkers[row.part, row.speaker](
            int(rng.integers(2**62)), settings.clip_seconds + LEAD_IN_SECONDS, rate_hz
        )
        replay = (row.source_recorder, row.playback) if row.type == REPLAYED_TYPE else None
        clip = scene.record(speech, round(settings.clip_seconds * rate_hz), rng, replay)
        write_wav(folder / row.part / "data" / f"{row.id}.wav", clip, rate_hz)

    written = 0
    for part_number, part in enumerate(SPLIT_OF_PART, start=1):
        (folder / part / "data").mkdir(parents=True)
        part_rows = rows[rows["part"] == part]
        lines = (
            "".join(f"{code:>10}," for code in codes) + f"{seconds:e}\n"
            for *codes, seconds in part_rows[list(META_COLUMNS)].itertuples(index=False)
        )
        (folder / part / "meta.csv").write_text("".join(lines), newline="\n")
        for (device, number), group in part_rows.groupby(CELL):
            # Both parts are recorded in the same room, from other spots and with other noise.
            room_rng = np.random.default_rng([settings.seed, number])
            environment = settings.environments[number - 1].varied(room_rng, ROOM_SIZE_VARIATION)
            scene_rng = np.random.default_rng([settings.seed, number, part_number])
            scene = Scene.build(
                environment, dataclasses.replace(settings, device=device), scene_rng
            )
            by_speaker = list(group.sort_values("speaker").itertuples())  # Reuses decoded speech.
            for _ in map_in_threads(functools.partial(write_clip, scene), by_speaker):
                written += 1
                if on_progress:
                    on_progress(written, len(rows))
    (folder / SIMULATION_MARKER).write_text(_describe(settings))
