"""The fake-budget study: few distinct training fakes, at the same number of steps."""

import dataclasses

import numpy as np

from cljax.data.corpus import SPOOF, Corpus
from cljax.data.sampling import apportion, shuffled
from cljax.errors import InputError


def limit_fakes(corpus: Corpus, distinct: int, seed: int) -> Corpus:
    """Keeps `distinct` training fakes per task. With one seed, smaller budgets are subsets.

    The result has an integer `repeats` column: how often a row is to be used in an epoch.
    A task's fakes add up to their original count, and all other rows have 1.
    """
    table = corpus.table.assign(repeats=1)
    fakes = table[(table["split"] == "train") & (table["label"] == SPOOF)]
    for task, rows in shuffled(fakes, "id", str(seed)).groupby("task"):
        if not 1 <= distinct <= len(rows):
            raise InputError(
                f"Cannot keep {distinct} training fakes: task {task} of {corpus.source} has "
                f"{len(rows)}. Give a budget from 1 to {fakes.groupby('task').size().min()}."
            )
        counts = apportion(len(rows), [1] * distinct)
        table.loc[rows.index, "repeats"] = np.pad(counts, (0, len(rows) - distinct))
    return dataclasses.replace(corpus, table=table[table["repeats"] > 0].reset_index(drop=True))
