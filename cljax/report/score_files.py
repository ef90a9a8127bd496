"""Finding and reading the final models' score files.

A large run has too many to read for each report, so a seeded sample stands for them.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cljax.errors import InputError
from cljax.report.merged import Merged
from cljax.runs.layout import SCORES_FILE, RunPaths
from cljax.runs.results import UTTERANCES_FILE, read_written
from cljax.train.plan import START

WORK_LIMIT = 8_000_000
"""For all models together, in units of what it takes to read and sort one score."""
WORK_PER_TASK = 1500


def score_files(merged: Merged, keys: pd.DataFrame) -> pd.DataFrame:
    """The sequences whose final scores are in one of the runs, with their `path`."""
    paths = {}
    for folder, spec in merged.runs.items():
        for sequence in spec.sequences:
            path = RunPaths(folder).result(sequence.nodes()[-1]) / SCORES_FILE
            if path.exists():
                heard = [task for task in sequence.ordering if task != START or START in spec.tasks]
                paths[sequence.name, "-".join(heard), sequence.seed] = path
    found = [paths.get(key) for key in keys.itertuples(index=False, name=None)]
    return keys.assign(path=found).dropna()


def sampled(models: pd.DataFrame, work: int) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each method with as many of its models as `WORK_LIMIT` allows, and one at least."""
    allowed = max(1, WORK_LIMIT // (work * models["method"].nunique()))
    for method, shuffled in _shuffled(models).groupby("method", sort=False):
        yield method, shuffled[:allowed]


def _shuffled(models: pd.DataFrame) -> pd.DataFrame:
    """Method by method, all in one random order of orderings and seeds, so samples stay paired."""
    cases = models.groupby(["ordering", "seed"]).ngroup().to_numpy()
    turns = np.random.default_rng(0).permutation(cases.max() + 1)[cases]
    return models.iloc[np.lexsort([turns, pd.factorize(models["method"])[0]])]


def read_trials(merged: Merged, tasks: Sequence[str], any_scores: Path, also: str) -> pd.DataFrame:
    """The `task`, `label` and one more column of each score. Merged runs share them."""
    path = next(iter(merged.files(UTTERANCES_FILE)), any_scores)
    trials = read_written(path, ("task", "label"), also=lambda name: name == also)
    if (trials.groupby("task")["label"].nunique().reindex(tasks) != 2).any():
        raise InputError(f"{path} does not list both classes of every task. Restore the file.")
    return trials.reindex(columns=["task", "label", also])


def read_scores(path: Path, count: int) -> np.ndarray:
    """The scores of a file that must hold so many."""
    scores = read_written(path, ["score"])["score"].to_numpy()
    if len(scores) != count or not np.isfinite(scores).all():
        raise InputError(
            f"{path} does not hold a finite score for each of the {count:,} test utterances. "
            "Delete its folder to train it again."
        )
    return scores
