"""The authors' CSV manifests, their rule for relative paths, and views: folders of them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cljax.data.tables import parse_labels, read_table
from cljax.errors import InputError, raise_problems

TASK_COUNT = 4
# The authors' name for each split, and ours.
SPLIT_OF_MANIFEST = {"train": "train", "dev": "dev", "eval": "test"}
REQUIRED_COLUMNS = ("utt_id", "audio_path", "label")
DATA_ROOT_VARIABLE = "RFPROMPT_DATA_ROOT"
PROTOCOL_FOLDERS = {
    1: "protocol_1_dataset_real_dataset_fake",
    2: "protocol_2_dataset_real_mechanism_fake",
    3: "protocol_3_source_matched_real_mechanism_fake",
    4: "protocol_4_mixed_real_dataset_fake",
    5: "protocol_5_rami",
}


def read_manifest(path: Path, also_required: Sequence[str] = ()) -> pd.DataFrame:
    """A manifest's rows in their order, indexed by line, with `label` as 0 or 1."""
    rows = read_table(path, (*REQUIRED_COLUMNS, *also_required), optional=("speaker",))
    if rows.empty:
        raise InputError(f"{path} has a header and no rows. List its utterances.")
    return rows.assign(label=parse_labels(path, rows["label"]))


def write_manifest(rows: pd.DataFrame, path: Path) -> None:
    """Writes the dialect of the authors' program, so that checksums can be compared."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(path, index=False, lineterminator="\r\n")


def task_folders(folder: Path) -> list[Path]:
    """The four task folders of a protocol or layout, in the order of their names."""
    files = [f"{name}.csv" for name in SPLIT_OF_MANIFEST]
    tasks = sorted({path.parent for file in files for path in folder.glob(f"[!.]*/{file}")})
    if len(tasks) != TASK_COUNT:
        names = ", ".join(task.name for task in tasks)
        found = f"has {len(tasks)} task folders ({names or 'none'})"
        raise InputError(
            f"{folder} {found if folder.is_dir() else 'is not a folder'}. Give an unzipped folder "
            f"with {TASK_COUNT} task folders, each holding {', '.join(files)}."
        )
    raise_problems(
        f"{folder} is incomplete. Restore these manifests:",
        [f"{task.name}/{file}" for task in tasks for file in files if not (task / file).is_file()],
    )
    return tasks


def choose_data_root(given: Path | str | None, *, use_variable: bool = True) -> Path | None:
    """The folder at which relative paths start, or None if they start at each manifest's."""
    chosen = given or (os.environ.get(DATA_ROOT_VARIABLE) if use_variable else None)
    if not chosen:
        return None
    root = Path(chosen).expanduser().resolve()
    if not root.is_dir():
        setting = "`data_root=`" if given else DATA_ROOT_VARIABLE
        raise InputError(f"{setting} is {chosen}, which is not a folder. Give the audio's folder.")
    return root


def absolute_paths(paths: pd.Series, manifest: Path, data_root: Path | None) -> pd.Series:
    """Where a manifest's audio is. Absolute paths stay as they are."""
    start = str(data_root or manifest.resolve().parent)
    # Not pathlib, which is ten times slower and keeps "..", so one file could have two names.
    return paths.map(lambda path: os.path.normpath(os.path.join(start, path)))  # noqa: PTH118


def repeats(values: pd.Series, places: pd.Series) -> list[str]:
    """Describes each value that is listed more than once."""
    repeated = values.duplicated(keep=False).to_numpy()
    found: dict[str, list[str]] = {}
    for value, place in zip(values[repeated], places[repeated], strict=True):
        found.setdefault(value, []).append(place)
    return [f"{value} is in {' and '.join(where[:3])}" for value, where in found.items()]


class Manifest(NamedTuple):
    """One file of a view."""

    path: Path
    task: int
    split: str
    rows: pd.DataFrame

    @property
    def places(self) -> list[str]:
        """How messages refer to each row."""
        name = f"{self.path.parent.name}/{self.path.name}"
        return [f"{name} line {line}" for line in self.rows.index]


def read_view(folders: list[Path], also_required: tuple[str, ...] = ()) -> list[Manifest]:
    """The manifests of each folder in turn."""
    return [
        Manifest(path, task, split, read_manifest(path, also_required))
        for task, folder in enumerate(folders)
        for split in SPLIT_OF_MANIFEST
        for path in [folder / f"{split}.csv"]
    ]


def identities(view: list[Manifest], data_root: Path | None) -> pd.DataFrame:
    """What defines each utterance, indexed by id. Refuses ids and files that occur twice."""
    table = pd.concat(
        file.rows[list(REQUIRED_COLUMNS)].assign(
            split=file.split,
            file=absolute_paths(file.rows["audio_path"], file.path, data_root),
            place=file.places,
        )
        for file in view
    )
    raise_problems(
        f"{view[0].path.parents[1]} lists utterances more than once. Keep each in one split "
        "of one task:",
        repeats(table["utt_id"], table["place"]) or repeats(table["file"], table["place"]),
    )
    return table.set_index("utt_id")


def differences(first: pd.DataFrame, second: pd.DataFrame, names: tuple[str, str]) -> list[str]:
    """Describes where two results of `identities` disagree."""
    problems = [
        f"{name} ({place}) is not in {other_name}"
        for one, other, other_name in [(first, second, names[1]), (second, first, names[0])]
        for name, place in one.loc[one.index.difference(other.index), "place"].items()
    ]
    first, second = first.align(second, join="inner", axis="index")
    unequal = first != second
    # One file has one spelling under a data root, and one per folder without.
    unequal["audio_path"] &= unequal["file"]
    for column in ("label", "split", "audio_path"):
        places = zip(*(view["place"][unequal[column]] for view in (first, second)), strict=True)
        problems += [f"{one} and {other} differ in {column}" for one, other in places]
    return problems
