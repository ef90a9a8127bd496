"""Making the splits that a manifest's tasks lack."""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from cljax.data.corpus import CLASS_NAMES, GENUINE, SPLITS, SPOOF
from cljax.data.splits import HELD_OUT_BANDS, split_by_hash
from cljax.data.tables import NOTHING, is_among

MAX_DRAWS = 32


class Filled(NamedTuple):
    """Each row's split, and by title what kept a task from getting its splits."""

    splits: np.ndarray
    problems: dict[str, str]
    remarks: list[str]


class _Draw(NamedTuple):
    """The rows of one task that are shared among `train` and the splits that it lacks."""

    rows: np.ndarray
    groups: list[str]
    lacking: tuple[str, ...]


def fill_splits(table: pd.DataFrame) -> Filled:
    """Takes each task's missing splits from its training rows, or from all if it names none.

    A task with only test rows stays as it is.
    """
    splits, labels = table["split"].to_numpy(object, copy=True), table["label"].to_numpy()
    speakers = speaker_names(table).to_numpy(object)
    paths = table["path"].to_numpy(object)
    draws, problems, remarks, learned = [], {}, [], np.ones(len(table), bool)
    for task, rows in table.groupby("task_title", sort=False).indices.items():
        given = splits[rows]
        if (given == "test").all():
            learned[rows] = False
            continue
        lacking = tuple(split for split in HELD_OUT_BANDS if split not in given)
        rows = rows[(given == "train") | (given == "")]
        if not len(rows):
            problems[task] = (
                f"task {task!r} has no training rows: add some, empty its split cells to have "
                "them drawn, or make all of them test rows to keep it unseen"
            )
        elif lacking:
            own = table[["id", "path", "label"]].iloc[rows].assign(speaker=speakers[rows])
            for groups in _groupings(own, len(lacking) + 1):
                if (made := split_by_hash(groups, labels[rows], lacking)) is not None:
                    splits[rows] = made
                    draws.append(_Draw(rows, groups, lacking))
                    break
            else:
                problems[task] = _too_few(task, own, lacking)

    if not _agree(draws, paths, splits):
        for attempt in range(1, MAX_DRAWS):
            for rows, groups, lacking in draws:
                splits[rows] = split_by_hash(groups, labels[rows], lacking, f"{attempt} ")
            if _agree(draws, paths, splits):
                remarks.append(
                    "Small tasks share files, so their splits were drawn together. "
                    "A task alone would get other splits: for `cljax update`, write a split column."
                )
                break
        else:
            problems[""] = (
                "the tasks share files, and no draw gave each task both classes in every split "
                "with each file in one: write the splits yourself, or merge the smallest tasks"
            )
    if not speakers.any() and any("test" in draw.lacking for draw in draws):
        remarks.append(
            "No speakers are named, so test files are drawn by file name. If a speaker has "
            "several files, test EERs may be too low: add a speaker column."
        )
    return Filled(splits, problems, remarks + _speaker_remarks(speakers[learned], splits[learned]))


def speaker_names(table: pd.DataFrame) -> pd.Series:
    """Each row's speaker in lower case, or an empty text if it is not known.

    A fake often has its source's file name, so a spoof without a speaker takes that of the genuine
    files of its name, if they agree.
    """
    speakers = table["speaker"].mask(is_among(table["speaker"], NOTHING), "")
    speakers = speakers.map({name: name.lower() for name in speakers.unique()})
    genuine = table["label"] == GENUINE
    lacking, named = (speakers == "") & ~genuine, (speakers != "") & genuine
    if not (lacking.any() and named.any()):
        return speakers
    stems = table["path"].map(_stem)
    sources = pd.DataFrame({"stem": stems, "speaker": speakers})[named].drop_duplicates()
    sole = sources.drop_duplicates("stem", keep=False).set_index("stem")["speaker"]
    return speakers.mask(lacking, stems.map(sole).fillna(""))


def _stem(path: str) -> str:
    return path.rpartition(os.sep)[2].rsplit(".", 1)[0]


def _groupings(rows: pd.DataFrame, splits: int) -> Iterator[list[str]]:
    """Ways to say which rows stay together, from the strictest."""
    spoofed, choices = rows["label"] == SPOOF, [rows["speaker"]]
    if 0 < len(set(rows["speaker"][spoofed]) - {""}) < splits:
        # A synthesiser may have a single voice, which every split then needs.
        choices.append(speaker_names(rows.assign(speaker=rows["speaker"].mask(spoofed, ""))))
    for speakers in choices:
        # Without a speaker, files of one name stay together.
        for files in ((path.rpartition(os.sep)[2] for path in rows["path"].tolist()), rows["id"]):
            yield [who or f"/{file}" for who, file in zip(speakers.tolist(), files, strict=True)]


def _agree(draws: list[_Draw], paths: np.ndarray, splits: np.ndarray) -> bool:
    """Whether tasks that lack the same splits have drawn the same one for each shared file."""
    for lacking in {draw.lacking for draw in draws}:
        rows = np.concatenate([draw.rows for draw in draws if draw.lacking == lacking])
        if len(set(zip(paths[rows], splits[rows], strict=True))) > len(set(paths[rows])):
            return False
    return True


def _too_few(task: str, rows: pd.DataFrame, lacking: tuple[str, ...]) -> str:
    named = rows["speaker"] != ""
    groups = rows["speaker"].where(named, rows["id"])
    counts = " and ".join(
        f"{groups[rows['label'] == label].nunique()} {name}" for label, name in CLASS_NAMES.items()
    )
    splits = [split for split in SPLITS if split == "train" or split in lacking]
    unit, remedy = "files", "add some, or leave this task out"
    if named.any():
        unit = "speakers"
        remedy = "add some, write the splits yourself, or drop the speaker column to split by file"
    return (
        f"task {task!r} has {counts} {unit} to share among {', '.join(splits)}, and needs "
        f"{len(splits)} of each: {remedy}"
    )


def _speaker_remarks(speakers: np.ndarray, splits: np.ndarray) -> list[str]:
    trained, tested = (set(speakers[splits == split]) - {""} for split in ("train", "test"))
    remarks = []
    if both := trained & tested:
        remarks.append(
            f"Test EERs may be too low: {len(both)} of {len(tested)} test speakers, such as "
            f"{min(both)!r}, are also trained on."
        )
    unnamed = speakers[np.isin(splits, ["train", "test"])] == ""
    if unnamed.any() and speakers.any():
        remarks.append(
            f"{unnamed.sum():,} of {len(unnamed):,} training and test rows name no speaker. If one "
            "speaker is behind rows of both splits, test EERs may be too low: name them all."
        )
    return remarks
