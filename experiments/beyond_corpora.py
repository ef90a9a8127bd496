"""The simulated corpora on which `experiments/beyond.py` compares methods.

    python experiments/beyond_corpora.py --speech LIBRISPEECH_FOLDER --out corpora

Methods and settings are chosen on the `development` corpora, and reported on the `evaluation`
ones. Those have other talkers and seeds, and rooms of the same kinds in other sizes. In `twins`,
two of the four environments are lounges with the same kinds of noise, and differ in their size and
their loudspeakers.
"""

import dataclasses
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import tyro

from cljax import cli
from cljax.data.simulation import SimulationSettings, simulate

DEVELOPMENT_SHARE_OF_TALKERS = 0.4
SEEDS = {"development": 100, "evaluation": 200}
ROOM_VARIATION = 0.25
_, STUDY, LOUNGE, CAR = ENVIRONMENTS = SimulationSettings().environments
TWIN = dataclasses.replace(LOUNGE, name="second lounge", loudspeakers=(2, 4, 4))
LAYOUTS = {"rooms": ENVIRONMENTS, "twins": (LOUNGE, STUDY, TWIN, CAR)}
REPLAYS = SimulationSettings(eval_utterances=160, talkers=66, sample_rate_hz=16_000)
FAKES = {"train_utterances": 128, "dev_utterances": 48, "eval_utterances": 150}


def find_talkers(speech: Path) -> list[tuple[str, list[Path]]]:
    """Each talker's files. LibriSpeech names them as in 19-198-0001.flac, with the talker first."""
    talkers = defaultdict(list)
    for file in sorted(speech.resolve().rglob("[0-9]*-*-*")):
        if file.suffix in (".flac", ".wav"):
            talkers[file.name.partition("-")[0]].append(file)
    if not talkers:
        raise SystemExit(f"{speech} has no files named as LibriSpeech's are. Give its folder.")
    return list(talkers.items())


def write_stage(speech: Path, seed: int, out: Path) -> None:
    for number, (name, environments) in enumerate(LAYOUTS.items()):
        # One generator for all environments, so that the twins change alike.
        rooms = tuple(
            e.varied(np.random.default_rng([seed, number]), ROOM_VARIATION) for e in environments
        )
        settings = dataclasses.replace(
            REPLAYS, speech=speech, seed=seed + number, environments=rooms
        )
        simulate(settings, out / name)
    options = FAKES | {"speech": speech, "seed": seed, "out": out / "fakes"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    cli.main(["simulate", "--corpus=deepfake", "--subtle", *flags])


def main(speech: Path, out: Path) -> None:
    """Writes the corpora.

    Args:
        speech: A folder of LibriSpeech with about a hundred talkers.
        out: A new folder.
    """
    talkers = find_talkers(speech)
    order = np.random.default_rng(0).permutation(len(talkers))
    casts = np.split(order, [round(DEVELOPMENT_SHARE_OF_TALKERS * len(talkers))])
    for (stage, seed), cast in zip(SEEDS.items(), casts, strict=True):
        with tempfile.TemporaryDirectory() as links:
            for talker, files in (talkers[index] for index in cast):
                Path(links, talker).mkdir()
                for file in files:
                    Path(links, talker, file.name).symlink_to(file)
            write_stage(Path(links), seed, out / stage)


if __name__ == "__main__":
    tyro.cli(main)
