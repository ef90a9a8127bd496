"""What is measured of a training's test scores as it is saved, so that reports can skip them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cljax.data.corpus import GENUINE, SPOOF
from cljax.metrics.detection import detection_cost, eer, error_rates
from cljax.runs.results import POOLED

GROUP_COLUMN = "common_group"
BREAKDOWNS = {
    "attack": ("attack", "generator"),
    "source": ("source",),
    "loudspeaker": ("loudspeaker",),
}
"""The ways to group spoofs, each with the columns that may give it, best first."""
MAX_GROUPS = 200
"""A column with more values names single recordings, not groups of them."""
UNKNOWN = ("", "-")
"""How corpora write a cell that has no value."""


def measure(
    scores: pd.DataFrame,
    utterances: pd.DataFrame,
    prefix: tuple[str, ...],
    threshold: float | None,
    unseen: Sequence[str] = (),
) -> dict[str, Any]:
    """A training's figures on the test set, as JSON data.

    Args:
        scores: Its `scores.csv`.
        utterances: The corpus's test rows, in the same order.
        prefix: What it has learned, in order.
        threshold: Fixed on dev data, if there are any.
        unseen: The tasks that are never learned, which pooled figures leave out.
    """
    learned = [task for entry in prefix for task in entry.split("+")]
    pooled = scores[~scores["task"].isin(unseen)]
    return {
        "eers": _eers_by(scores, "task") | {POOLED: eer(pooled["score"], pooled["label"])},
        "group_eers": _eers_by(scores, GROUP_COLUMN) if GROUP_COLUMN in scores else {},
        "decisions": [] if threshold is None else list(_decisions(scores, pooled, threshold)),
        "breakdown": list(_breakdown(scores, utterances, [*learned, *unseen])),
        **_routing(scores, prefix),
    }


def known_text(cells: pd.Series) -> pd.Series:
    """The cells as text, with NaN where there is no value."""
    text = cells.astype(str)
    return text.where(cells.notna() & ~text.isin(UNKNOWN))


def _eers_by(scores: pd.DataFrame, column: str) -> dict[str, float]:
    return {str(name): eer(rows["score"], rows["label"]) for name, rows in scores.groupby(column)}


def _decisions(
    scores: pd.DataFrame, pooled: pd.DataFrame, threshold: float
) -> Iterator[tuple[Any, ...]]:
    for task, rows in [*scores.groupby("task"), (POOLED, pooled)]:
        rejects, accepts = error_rates(rows["score"], rows["label"], threshold)
        yield task, threshold, accepts, rejects, detection_cost(rejects, accepts)


def _breakdown(
    scores: pd.DataFrame, utterances: pd.DataFrame, tasks: list[str]
) -> Iterator[tuple[str, str, str, int, float]]:
    """Each group's spoofs meet the genuine speech of their own task, and so of the same room."""
    values, labels = scores["score"].to_numpy(), scores["label"].to_numpy()
    of_task = scores.groupby("task").indices
    for by, columns in BREAKDOWNS.items():
        spoof_groups = (
            known_text(utterances[column]).where(labels == SPOOF)
            for column in columns
            if column in utterances
        )
        groups = next((x for x in spoof_groups if 0 < x.nunique() <= MAX_GROUPS), None)
        if groups is None:
            continue
        members = scores.groupby(["task", groups.to_numpy()]).indices
        for (task, group), spoofs in members.items():
            if task in tasks and not pd.isna(group):
                trials = np.append(of_task[task][labels[of_task[task]] == GENUINE], spoofs)
                yield by, task, group, len(spoofs), eer(values[trials], labels[trials])


def _routing(scores: pd.DataFrame, prefix: tuple[str, ...]) -> dict[str, Any]:
    """By task and class: each expert's mean weight, and how often the task's own has the most."""
    weights = scores.filter(regex=r"^routing_\d+$").to_numpy(np.float64)
    means, accuracies = [], []
    for (task, label), rows in scores.groupby(["task", "label"]).indices.items():
        own = weights[rows]
        means += [(task, int(label), *expert) for expert in enumerate(own.mean(0).tolist())]
        if weights.shape[1] == len(prefix) and task in prefix:
            leads = own == own.max(1, keepdims=True)
            # Experts that tie share the credit, so that uniform weights score as chance does.
            credit = leads[:, prefix.index(task)] / leads.sum(1).clip(1)
            accuracies.append((task, int(label), len(rows), float(credit.mean())))
    return {"routing": means, "routing_accuracy": accuracies}
