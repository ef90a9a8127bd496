"""How many utterances a report's figures rest on."""

import pandas as pd

from cljax.data.corpus import CLASS_NAMES, SPLITS, count_splits
from cljax.report.formats import Table
from cljax.report.merged import Merged
from cljax.runs.results import UTTERANCES_FILE, read_written


def collect_counts(merged: Merged) -> pd.DataFrame:
    """The `genuine` and `spoofed` utterances by `task` and `split`."""
    counts = next((run.split_counts for run in merged.runs.values() if run.split_counts), {})
    if not counts and (listed := merged.files(UTTERANCES_FILE)):
        # A run of an earlier release tells only of its test sets.
        counts = count_splits(read_written(listed[0], ("task", "label")).assign(split="test"))
    rows = [
        (task, split, *counts[task][split])
        for task in (*merged.spec.tasks, *merged.spec.unseen_tasks)
        for split in SPLITS
        if split in counts.get(task, {})
    ]
    return pd.DataFrame(rows, columns=["task", "split", *CLASS_NAMES.values()])


def counts_table(merged: Merged, counts: pd.DataFrame) -> Table:
    """A row for each task, and a column for each split."""
    rows = []
    for task, own in counts.groupby("task", sort=False):
        cells = {row.split: f"{row.genuine:,} + {row.spoofed:,}" for row in own.itertuples()}
        rows.append([merged.marked_title(task), *(cells.get(split, "") for split in SPLITS)])
    header = [merged.task_word.capitalize(), *map(str.capitalize, SPLITS)]
    note = "Blank: the run has no such split, or did not record its size."
    note *= not all(map(all, rows))
    return Table("split_counts", "Utterances, genuine + spoofed", header, rows, note, is_main=False)
