"""A corpus: a table of utterances, whatever format it came from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

GENUINE, SPOOF = 0, 1
CLASS_NAMES = {GENUINE: "genuine", SPOOF: "spoofed"}
SPLITS = ("train", "dev", "test")


@dataclass(frozen=True, eq=False)
class Corpus:
    """Utterances and the tasks they belong to.

    Attributes:
        source: The folder, archive or manifest that was read, for messages.
        table: One row per utterance, indexed from 0, with `id`, `path`, `task`, `split` and
            `speaker` as text and `label` (0 is genuine). Readers may add columns.
        tasks: The tasks that can be learned, in their usual order.
        simulated: Whether the audio is simulated, so that outputs can say so.
        archive: The zip file that holds the paths, if they are not on disk.
        about: What a run records of it, as JSON data.
        leave_out_hint: How to run without the tasks that lack a class, for messages.
        remarks: What the reader decided or noticed that its user should know.
        is_own: Whether a user listed it, so that its splits must be searched for copies.
        published_tasks: Those of a user's tasks that come from a public corpus's own lists.
        unseen_tasks: Further tasks, which have only test rows.
    """

    source: Path
    table: pd.DataFrame
    tasks: tuple[str, ...]
    simulated: bool = False
    archive: Path | None = None
    about: dict[str, Any] = field(default_factory=dict, kw_only=True)
    leave_out_hint: str = "add some, or leave this task out"
    remarks: tuple[str, ...] = ()
    is_own: bool = False
    published_tasks: tuple[str, ...] = ()
    unseen_tasks: tuple[str, ...] = ()

    @property
    def task_titles(self) -> dict[str, str]:
        """Each task's name as people read it, from the table's `task_title`."""
        return self.table.groupby("task")["task_title"].first().to_dict()

    @property
    def split_counts(self) -> dict[str, dict[str, list[int]]]:
        """By task and split, how many utterances are genuine and how many spoofed."""
        return count_splits(self.table)


def count_splits(table: pd.DataFrame) -> dict[str, dict[str, list[int]]]:
    """`Corpus.split_counts`, of any table with `task`, `split` and `label`."""
    sizes = table.groupby(["task", "split", "label"]).size()
    counts: dict[str, dict[str, list[int]]] = {}
    for task, split, label, size in sizes.reset_index().itertuples(index=False):
        counts.setdefault(task, {}).setdefault(split, [0, 0])[label] = int(size)
    return counts


def missing_classes(corpus: Corpus) -> list[tuple[str, str, int]]:
    """Each task, split and label without an utterance, among the splits that the corpus uses."""
    cells = corpus.table[["task", "split", "label"]].drop_duplicates()
    present = set(cells.itertuples(index=False, name=None))
    used_splits = set(cells["split"])
    return [
        (task, split, label)
        for task in (*corpus.tasks, *corpus.unseen_tasks)
        for split in (("test",) if task in corpus.unseen_tasks else SPLITS)
        for label in CLASS_NAMES
        if split in used_splits and (task, split, label) not in present
    ]


def split_problems(corpus: Corpus) -> list[str]:
    """Describes the splits that lack a class, and the utterances that are in two splits."""
    problems = [
        f"task {task} has no {CLASS_NAMES[label]} utterances in its {split} split: "
        + corpus.leave_out_hint
        for task, split, label in missing_classes(corpus)
    ]
    table = corpus.table
    for column in ("id", "path"):
        pairs = table.loc[table[column].duplicated(keep=False), [column, "split"]].drop_duplicates()
        leaked: dict[str, list[str]] = {}
        for name, split in pairs[pairs[column].duplicated(keep=False)].to_numpy():
            leaked.setdefault(name, []).append(split)
        problems += [
            f"{name} is in the {' and '.join(splits)} splits: keep it in one"
            for name, splits in sorted(leaked.items())
        ]
        table = table[~table[column].isin(leaked)] if leaked else table
    return problems
