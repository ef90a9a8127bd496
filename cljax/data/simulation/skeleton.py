"""The `meta.csv` rows of a simulated corpus: invented, or taken from real metadata."""

from pathlib import Path

import numpy as np
import pandas as pd

from cljax.data.remasc import (
    GENUINE_TYPE,
    META_COLUMNS,
    REPLAYED_TYPE,
    TEXT_TO_SPEECH,
    read_metadata,
)
from cljax.data.sampling import in_turns
from cljax.data.simulation.equipment import REMASC_LOUDSPEAKERS, REMASC_RECORDERS
from cljax.data.simulation.settings import SimulationSettings
from cljax.errors import raise_problems

FIRST_ID = 1_000_001
NOT_APPLICABLE = -1
EVAL_SHARE_OF_TALKERS = 0.3


def invented_rows(
    settings: SimulationSettings, talkers: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Rows in which each talker is genuine as often as replayed, in every environment.

    All devices record the same utterances, whose rows share an index.
    """
    speakers = np.arange(1, talkers + 1)
    eval_speakers, core_speakers = np.split(speakers, [round(talkers * EVAL_SHARE_OF_TALKERS)])
    rows: list[tuple[object, ...]] = []
    for part, part_speakers, utterances in [
        ("core", core_speakers, settings.core_utterances),
        ("eval", eval_speakers, settings.eval_utterances),
    ]:
        for number, environment in enumerate(settings.environments, start=1):
            for index in range(utterances):
                kind, recorder, playback = GENUINE_TYPE, NOT_APPLICABLE, NOT_APPLICABLE
                if index % 2:
                    kind = REPLAYED_TYPE
                    recorder = rng.choice(environment.recorders)
                    playback = rng.choice(environment.loudspeakers)
                speaker = part_speakers[index // 2 % len(part_speakers)]
                codes = (kind, speaker, number, NOT_APPLICABLE, recorder, playback)
                rows.append((*codes, settings.clip_seconds, part))
    columns = [name for name in META_COLUMNS if name not in ("id", "device")]
    spoken = pd.DataFrame(rows, columns=[*columns, "part"])
    recorded = pd.concat([spoken.assign(device=device) for device in settings.devices])
    return recorded.assign(id=[str(FIRST_ID + place) for place in range(len(recorded))])


def skeleton_rows(
    skeleton: Path, settings: SimulationSettings, rng: np.random.Generator
) -> pd.DataFrame:
    """A skeleton's rows for the devices. Lengths are replaced, as they could reveal the class."""
    rows = read_metadata(skeleton, settings.devices).rows.assign(seconds=settings.clip_seconds)
    replays = rows[rows["type"] == REPLAYED_TYPE]
    raise_problems(
        f"{skeleton} has codes that the simulator does not know. Delete their rows:",
        [
            f"{column} {code}"
            for table, column, known in [
                (rows, "environment", range(1, len(settings.environments) + 1)),
                (replays, "source_recorder", [*REMASC_RECORDERS, TEXT_TO_SPEECH]),
                (replays, "playback", REMASC_LOUDSPEAKERS),
            ]
            for code in sorted(set(table[column]) - set(known))
        ],
    )
    if settings.skeleton_cap is None:
        return rows
    # Speakers take turns, so that a small cap still leaves enough of them for a dev set.
    cell = ["part", "device", "environment", "type"]
    shuffled = in_turns(rows.sample(frac=1, random_state=rng), [*cell, "speaker"])
    return shuffled.groupby(cell).head(settings.skeleton_cap).sort_index()
