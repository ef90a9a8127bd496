"""Keeping what a run trains on apart from what it is tested on, also after the audio is gone."""

import hashlib
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cljax.data.cache import Progress
from cljax.data.copies import SKETCH_BYTES, close_pairs, sketch_files
from cljax.data.corpus import GENUINE, SPLITS, Corpus
from cljax.data.manifest_splits import speaker_names
from cljax.errors import InputError, raise_problems
from cljax.files import atomic
from cljax.runs.store import writing_to

HEARD_FILE = "heard.npz"
# In how many of a sketch's 256 bits copies may differ. Unrelated recordings differ in 128 ± 8.
# A good neural codec keeps a waveform as well as MP3 does, and its output is a spoof in its own
# right. So a spoof is a copy of genuine speech only if their samples are the same, and it must be
# closer to another spoof than the outputs of two such codecs are.
MAX_BITS_GENUINE, MAX_BITS_SPOOFED, MAX_BITS_MIXED = 60, 38, 2


class Heard(NamedTuple):
    """What a run keeps of each recording, which holds no audio and no names.

    Attributes:
        sketch: From `cljax.data.copies`.
        task: A digest of its task's key.
        split: Its place in `SPLITS`.
        speaker: A digest of the speaker's name, or 0 without one.
    """

    sketch: np.ndarray
    task: np.ndarray
    split: np.ndarray
    label: np.ndarray
    speaker: np.ndarray

    def of_tasks(self, tasks: tuple[str, ...], *, invert: bool = False) -> "Heard":
        rows = np.isin(self.task, _digests(pd.Series(tasks)), invert=invert)
        return Heard(*(column[rows] for column in self))


NOTHING_HEARD = Heard(np.empty((0, SKETCH_BYTES), np.uint8), *[np.empty(0, np.int64)] * 4)


class Checked(NamedTuple):
    """A run's recordings, and what was found among them."""

    heard: Heard
    remarks: list[str]
    shared_speakers: int


def check_leaks(
    corpus: Corpus,
    folder: Path,
    earlier: Heard = NOTHING_HEARD,
    on_progress: Progress | None = None,
) -> Checked | None:
    """Refuses the same audio in two splits, and counts the test speakers who are trained on.

    Args:
        corpus: The recordings. A paper's benchmark is taken as published, and gives None.
        folder: The run. One that has been checked gives None, as its data cannot change.
        earlier: The recordings behind the model that is updated.
    """
    if not corpus.is_own or (folder / HEARD_FILE).exists():
        return None
    table = corpus.table
    now = Heard(
        sketch_files(table["path"].tolist(), on_progress),
        _digests(table["task"]),
        table["split"].map(SPLITS.index).to_numpy(np.int64),
        table["label"].to_numpy(np.int64),
        _digests(speaker_names(table)),
    )
    heard = Heard(*map(np.concatenate, zip(now, earlier, strict=True)))
    copies = _copies(heard)
    copies = copies[copies[:, 0] < len(table)]
    published = np.isin(heard.task, _digests(pd.Series(corpus.published_tasks)))[copies].all(axis=1)

    def named(row: int) -> str:
        name = table["path"].iloc[row] if row < len(table) else "a recording of an earlier task"
        return f"{name} ({SPLITS[heard.split[row]]})"

    raise_problems(
        f"{corpus.source} has the same audio in two splits, which would make error rates too low. "
        "Delete a row of each pair, or give both one split in a split column:",
        [f"{named(one)} is {named(other)}" for one, other in copies[~published]],
    )
    remarks, shared = list(corpus.remarks), _shared_speakers(heard, corpus.unseen_tasks)
    for task in corpus.unseen_tasks:
        if known := _speakers(heard, "train") & _speakers(heard.of_tasks((task,)), "test"):
            remarks.append(
                f"The unseen task {corpus.task_titles[task]} has {len(known):,} speakers who are "
                "trained on, so its EER may be too low."
            )
    if len(copies):
        remarks.append(
            f"The corpus's own lists, which are kept, have {len(copies):,} pairs of recordings "
            f"with the same audio in two splits, such as {table['id'].iloc[copies[0, 0]]}."
        )
    if across := shared - _shared_speakers(now, corpus.unseen_tasks):
        remarks.append(
            f"Test EERs may be too low: with the earlier tasks, {len(across):,} more test speakers "
            "are also trained on."
        )
    return Checked(heard, remarks, len(shared))


def read_heard(folder: Path) -> Heard:
    """A run's recordings, or none if it has kept no record of them."""
    path = folder / HEARD_FILE
    if not path.exists():
        return NOTHING_HEARD
    try:
        with np.load(path) as stored:
            return Heard(*(stored[name] for name in Heard._fields))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged ({error}). Restore it, or delete it and repeat the run's command."
        ) from error


def write_heard(folder: Path, heard: Heard) -> None:
    """Marks a run as checked. Its configuration must hold the findings by now."""
    with writing_to(folder), atomic(folder / HEARD_FILE) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **heard._asdict())


def _digests(names: pd.Series) -> np.ndarray:
    def of(name: str) -> int:
        return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7]) if name else 0

    return names.map({name: of(name) for name in names.unique()}).to_numpy(np.int64)


def _copies(heard: Heard) -> np.ndarray:
    """Pairs of rows with the same audio in two splits. The first of equal rows stands for all."""
    alike = pd.DataFrame(heard.sketch.view(np.int64)).assign(split=heard.split, label=heard.label)
    rows = np.flatnonzero(~alike.duplicated())
    found = close_pairs(heard.sketch[rows], heard.split[rows], MAX_BITS_GENUINE)
    pairs, bits = rows[found[:, :2]], found[:, 2]
    genuine = (heard.label[pairs] == GENUINE).sum(axis=1)
    return pairs[bits <= np.choose(genuine, [MAX_BITS_SPOOFED, MAX_BITS_MIXED, MAX_BITS_GENUINE])]


def _speakers(heard: Heard, split: str) -> set[int]:
    return set(np.unique(heard.speaker[heard.split == SPLITS.index(split)]).tolist()) - {0}


def _shared_speakers(heard: Heard, unseen: tuple[str, ...]) -> set[int]:
    """Those in both the training and the test sets of the tasks that are learned."""
    learned = heard.of_tasks(unseen, invert=True)
    return _speakers(learned, "train") & _speakers(learned, "test")
