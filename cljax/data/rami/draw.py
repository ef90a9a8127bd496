"""Drawing a pool of our own from the four corpora as they are distributed."""

import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cljax.data.corpora.asvspoof import read_asvspoof5, read_asvspoof2019
from cljax.data.corpora.atadd import read_atadd
from cljax.data.corpora.codecfake import read_codecfake
from cljax.data.corpus import GENUINE, SPOOF
from cljax.data.output import new_folder
from cljax.data.rami.builder import write_protocols
from cljax.data.rami.manifests import TASK_COUNT
from cljax.data.rami.mechanisms import (
    MECHANISM_FOLDERS,
    PACKAGED_TABLE,
    SKIP,
    generator_keys,
    read_mechanisms,
)
from cljax.data.rami.pool import write_pool
from cljax.data.sampling import apportion, in_turns, shuffled
from cljax.errors import raise_problems

DATASET_FOLDERS = {
    "asv19_la": "a0_asv19",
    "asvspoof5_track1": "a1_asv5",
    "codecfake": "a2_codecfake",
    "atadd_track2_speech": "a3_atadd_t2_speech",
}
# Speakers who are in several splits are shared out in these proportions. Codecfake's dev and
# test lists are an eighth of its train list, and so need more of the speakers.
SPEAKER_SHARES = {"train": 2, "dev": 3, "eval": 5}
POOL_COLUMNS = ("utt_id", "audio_path", "label", "dataset", "split", "speaker", "recording")


@dataclass(frozen=True)
class DrawSettings:
    """The same settings and corpora give the same pool.

    Attributes:
        asvspoof2019: The folder of ASVspoof 2019 LA.
        asvspoof5: The folder of ASVspoof 5.
        codecfake: The folder of Codecfake.
        atadd: The folder of AT-ADD track 2.
        mechanisms: A table of `dataset`, `generator` and `mechanism`.
        seed: Decides which utterances are drawn.
        train_size: Training utterances of each real domain, and of each mechanism.
        dev_size: The same for dev.
        eval_size: The same for eval.
    """

    asvspoof2019: Path
    asvspoof5: Path
    codecfake: Path
    atadd: Path
    mechanisms: Path = PACKAGED_TABLE
    seed: int = 2026
    train_size: int = 2400
    dev_size: int = 2400
    eval_size: int = 5000

    def __post_init__(self) -> None:
        raise_problems(
            f"Each task takes real speech from all {TASK_COUNT} domains:",
            [
                f"`{split}_size=` is {size}: give {TASK_COUNT} or more"
                for split, size in self.sizes.items()
                if size < TASK_COUNT
            ],
        )

    @property
    def sizes(self) -> dict[str, int]:
        """The size of each split."""
        return {"train": self.train_size, "dev": self.dev_size, "eval": self.eval_size}


def draw_protocols(settings: DrawSettings, out: Path | str) -> dict[str, Any]:
    """Draws a pool into `out/pool`, builds its protocols in `out`, and returns their audit."""
    with new_folder(out) as folder:
        rows = draw_pool(settings)
        missing = rows[~rows["audio_path"].map(lambda path: Path(path).is_file())]
        raise_problems(
            f"{len(missing):,} of the drawn files are missing. Unpack the corpora completely:",
            in_turns(missing, ["dataset", "split"])["audio_path"].tolist(),
        )
        write_pool(
            rows,
            folder / "pool",
            dataset_folders=DATASET_FOLDERS,
            mechanism_folders=list(MECHANISM_FOLDERS.values()),
            origin="ours",
            details=dataclasses.asdict(settings),
        )
        shutil.copyfile(settings.mechanisms, folder / "pool" / PACKAGED_TABLE.name)
        return write_protocols(folder / "pool", folder)


def draw_pool(settings: DrawSettings) -> pd.DataFrame:
    """The drawn rows, as `write_pool` takes them.

    A mechanism's fakes are spread evenly over its datasets, then over each one's generators.
    """
    candidates = _candidates(settings)
    parts, shortfalls = [], []
    for split, size in settings.sizes.items():
        rows = candidates[candidates["split"] == split]
        reals, fakes = rows[rows["label"] == GENUINE], rows[rows["label"] == SPOOF]
        fakes = in_turns(in_turns(fakes, ["dataset", "generator"]), ["mechanism", "dataset"])
        for task, (dataset, mechanism) in enumerate(
            zip(DATASET_FOLDERS, MECHANISM_FOLDERS, strict=True)
        ):
            real = reals[reals["dataset"] == dataset].head(size)
            fake = fakes[fakes["mechanism"] == mechanism].head(size)
            # Each domain starts at another task, so that the remainders even out.
            parts.append(real.assign(group=(task + np.arange(len(real))) % TASK_COUNT))
            parts.append(fake.assign(group=task))
            shortfalls += [
                f"`{split}_size=` is {size:,}, and there are {len(found):,} {what}"
                for found, what in [
                    (real, f"real utterances of {dataset}"),
                    (fake, f"{mechanism} fakes"),
                ]
                if len(found) < size
            ]
    raise_problems(
        "Too few utterances are left once speakers are kept apart. Lower these:", shortfalls
    )
    return pd.concat(parts, ignore_index=True)


def _candidates(settings: DrawSettings) -> pd.DataFrame:
    """Every utterance that may be drawn, in seeded order."""
    mechanisms = read_mechanisms(settings.mechanisms)
    sources = [
        (read_asvspoof2019, settings.asvspoof2019),
        (read_asvspoof5, settings.asvspoof5),
        (read_codecfake, settings.codecfake),
        (read_atadd, settings.atadd),
    ]
    parts, unknown = [], []
    for dataset, (read, folder) in zip(DATASET_FOLDERS, sources, strict=True):
        rows = read(Path(folder)).drop_duplicates(["name", "split"]).assign(dataset=dataset)
        is_fake = rows["label"] == SPOOF
        rows = rows.assign(
            utt_id=f"{dataset}:" + rows["name"],
            generator=rows["generator"].where(is_fake, ""),
            mechanism=generator_keys(rows).map(mechanisms).where(is_fake, ""),
        )
        unlisted = sorted(rows.loc[rows["mechanism"].isna(), "generator"].unique())
        unknown += [f"{dataset},{name or '(the list names no generator)'}" for name in unlisted]
        rows = rows[rows["mechanism"] != SKIP]
        for column in ("speaker", "recording", "name"):
            rows = _one_split_each(rows, column, settings.seed)
        parts.append(rows[[*POOL_COLUMNS, "generator", "mechanism"]])
    raise_problems(
        f"{settings.mechanisms} lacks these generators. Add them to a copy of it, each with a "
        f"mechanism or '{SKIP}', and give that as `mechanisms=`:",
        unknown,
    )
    return shuffled(pd.concat(parts, ignore_index=True), "utt_id", str(settings.seed))


def _one_split_each(rows: pd.DataFrame, column: str, seed: int) -> pd.DataFrame:
    """Drops rows until no value of the column is in two splits. No row changes its split."""
    pairs = rows.loc[rows[column] != "", [column, "split"]].drop_duplicates()
    pairs = pairs[pairs[column].duplicated(keep=False)]
    if pairs.empty:
        return rows
    present = pairs.assign(there=True).pivot(index=column, columns="split", values="there").notna()
    homes: dict[str, str] = {}
    for pattern, values in present.reset_index().groupby(list(present.columns)):
        splits = present.columns[list(pattern)]
        counts = apportion(len(values), [SPEAKER_SHARES[split] for split in splits])
        order = shuffled(values, column, str(seed))[column]
        homes.update(zip(order, splits.repeat(counts), strict=True))
    home = rows[column].map(homes)
    return rows[home.isna() | (home == rows["split"])]
