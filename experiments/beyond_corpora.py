"""The simulated corpora on which `experiments/beyond.py` compares methods.

    python experiments/beyond_corpora.py --speech LIBRISPEECH_FOLDER --out corpora

Settings are chosen on `development`, and reported on `evaluation`. That has other talkers, rooms of
the same kinds in other sizes, and loudspeakers and recorders of other kinds.
"""

import dataclasses
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import tyro

from cljax.data.simulation import SimulationSettings, simulate
from cljax.data.simulation.environments import Environment

DEVELOPMENT_SHARE_OF_TALKERS = 0.4
SEEDS = {"development": 100, "evaluation": 200}
ROOM_VARIATION = 0.25
REPLAYS = SimulationSettings(eval_utterances=160, talkers=66, sample_rate_hz=16_000)
# By code, what stands in the evaluation corpus for each device of the development corpus.
OTHER_LOUDSPEAKERS = {1: 7, 2: 9, 3: 8, 4: 6, 5: 10}
OTHER_RECORDERS = {1: 4, 2: 5}


def find_talkers(speech: Path) -> list[tuple[str, list[Path]]]:
    """Each talker's files. LibriSpeech names them as in 19-198-0001.flac, with the talker first."""
    talkers = defaultdict(list)
    for file in sorted(speech.resolve().rglob("[0-9]*-*-*")):
        if file.suffix in (".flac", ".wav"):
            talkers[file.name.partition("-")[0]].append(file)
    if not talkers:
        raise SystemExit(f"{speech} has no files named as LibriSpeech's are. Give its folder.")
    return list(talkers.items())


def with_other_equipment(environment: Environment) -> Environment:
    return dataclasses.replace(
        environment,
        loudspeakers=tuple(OTHER_LOUDSPEAKERS[code] for code in environment.loudspeakers),
        recorders=tuple(OTHER_RECORDERS[code] for code in environment.recorders),
    )


def settings_of(stage: str, speech: Path | None) -> SimulationSettings:
    seed = SEEDS[stage]
    rooms = [
        room.varied(np.random.default_rng([seed, 0]), ROOM_VARIATION)
        for room in REPLAYS.environments
    ]
    rooms = rooms if stage == "development" else [*map(with_other_equipment, rooms)]
    return dataclasses.replace(REPLAYS, speech=speech, seed=seed, environments=tuple(rooms))


def main(speech: Path, out: Path) -> None:
    """Writes the two corpora.

    Args:
        speech: A folder of LibriSpeech with about a hundred talkers.
        out: A new folder.
    """
    talkers = find_talkers(speech)
    order = np.random.default_rng(0).permutation(len(talkers))
    casts = np.split(order, [round(DEVELOPMENT_SHARE_OF_TALKERS * len(talkers))])
    for stage, cast in zip(SEEDS, casts, strict=True):
        with tempfile.TemporaryDirectory() as links:
            for talker, files in (talkers[index] for index in cast):
                Path(links, talker).mkdir()
                for file in files:
                    Path(links, talker, file.name).symlink_to(file)
            simulate(settings_of(stage, Path(links)), out / stage)


if __name__ == "__main__":
    tyro.cli(main)
