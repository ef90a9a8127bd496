"""The final models' scores themselves: their costs, their spread, and the worst files."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cljax.data.corpus import CLASS_NAMES, GENUINE, SPOOF
from cljax.metrics.detection import cllr, min_dcf
from cljax.report.merged import Merged
from cljax.report.score_files import WORK_PER_TASK, read_scores, read_trials, sampled, score_files
from cljax.report.sequences import SEQUENCE_KEY, Sequences
from cljax.runs.results import DECISIONS_FILE, POOLED

BINS = 30
WORST_FILES = 10
LEARNED, UNSEEN = "learned", "unseen"
_COSTS = ("method", "task", "n", "models", "min_dcf", "cllr")
_HISTOGRAMS = (*SEQUENCE_KEY, "threshold", "tasks", "low", "high", *CLASS_NAMES.values())
_WORST = (*SEQUENCE_KEY, "threshold", "task", "label", "id", "score")


@dataclass(frozen=True, eq=False)
class Scores:
    """Tables that are empty without score files.

    Models score on scales of their own, so the last two are of one model of each method: that of
    its first ordering and lowest seed.

    Attributes:
        costs: By `method` and `task`, the mean `min_dcf` and `cllr` of `models` of its `n`.
        histograms: How many scores of each class lie from `low` to `high`, in the `tasks` that
            are `LEARNED` and in those that are `UNSEEN`.
        worst: Each task's lowest genuine scores and highest spoofed ones, the worst first.
    """

    costs: pd.DataFrame
    histograms: pd.DataFrame
    worst: pd.DataFrame


def collect_scores(merged: Merged, sequences: Sequences) -> Scores:
    """Reads the scores of a sample of each method's final models, and of the joint ones."""
    keys = pd.concat([sequences.metrics, sequences.joint_metrics], ignore_index=True)[SEQUENCE_KEY]
    models = score_files(merged, keys)
    if models.empty:
        return Scores(*(pd.DataFrame(columns=names) for names in (_COSTS, _HISTOGRAMS, _WORST)))
    tested = [*sequences.tasks, *merged.spec.unseen_tasks]
    trials = read_trials(merged, tested, models["path"].iloc[0], "id")
    labels, of_task = trials["label"].to_numpy(), trials.groupby("task").indices
    scopes = {LEARNED: sequences.tasks, UNSEEN: merged.spec.unseen_tasks}
    tasks = {task: of_task[task] for task in tested}
    scopes_rows = {
        scope: np.concatenate([tasks[task] for task in names])
        for scope, names in scopes.items()
        if names
    }
    panels = tasks | ({POOLED: scopes_rows[LEARNED]} if len(sequences.tasks) > 1 else {})

    costs, counts = [], keys["method"].value_counts()
    for method, chosen in sampled(models, len(trials) + WORK_PER_TASK * len(panels)):
        found = [
            [
                (min_dcf(x[rows], labels[rows]), cllr(x[rows], labels[rows]))
                for rows in panels.values()
            ]
            for x in (read_scores(path, len(trials)) for path in chosen["path"])
        ]
        for task, means in zip(panels, np.mean(found, axis=0), strict=True):
            costs.append((method, task, counts[method], len(chosen), *means))

    histograms, worst = [], []
    for *model, path, threshold in _first_models(merged, models).itertuples(index=False):
        scored = trials.assign(score=read_scores(path, len(trials)))
        low, high = scored["score"].agg(["min", "max"])
        edges = np.linspace(low, high if high > low else low + max(1, abs(low)), BINS + 1)
        for scope, rows in scopes_rows.items():
            histograms += [(*model, threshold, scope, *x) for x in _bins(scored.iloc[rows], edges)]
        for task, rows in tasks.items():
            own = worst_of(scored.iloc[rows], WORST_FILES)[["label", "id", "score"]]
            worst += [(*model, threshold, task, *row) for row in own.itertuples(index=False)]
    return Scores(
        pd.DataFrame(costs, columns=_COSTS),
        pd.DataFrame(histograms, columns=_HISTOGRAMS),
        pd.DataFrame(worst, columns=_WORST),
    )


def worst_of(scored: pd.DataFrame, count: int) -> pd.DataFrame:
    """So many of the lowest genuine scores, and then of the highest spoofed ones."""
    files = scored.drop_duplicates("id")  # Tasks may share them.
    genuine, spoofed = (files[files["label"] == label] for label in (GENUINE, SPOOF))
    return pd.concat([genuine.nsmallest(count, "score"), spoofed.nlargest(count, "score")])


def _first_models(merged: Merged, models: pd.DataFrame) -> pd.DataFrame:
    """One row of `models` for each method, with its `threshold` if it has one."""
    asked = pd.Index(merged.results["ordering"].unique()).get_indexer(models["ordering"])
    order = np.lexsort([models["seed"], asked, pd.factorize(models["method"])[0]])
    decided = merged.read_details(DECISIONS_FILE, [*SEQUENCE_KEY, "step", "task"])
    final = decided[decided["step"] == decided["ordering"].str.count("-")]
    thresholds = final.groupby(SEQUENCE_KEY)["threshold"].first()
    return models.iloc[order].drop_duplicates("method").join(thresholds, on=SEQUENCE_KEY)


def _bins(scored: pd.DataFrame, edges: np.ndarray) -> Iterator[tuple[Any, ...]]:
    files = scored.drop_duplicates("id")
    counts = (np.histogram(files["score"][files["label"] == x], edges)[0] for x in CLASS_NAMES)
    return zip(edges[:-1], edges[1:], *counts, strict=True)
