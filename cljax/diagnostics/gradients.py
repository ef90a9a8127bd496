"""Whether different tasks pull a model's parameters the same way."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cljax.data.corpus import CLASS_NAMES
from cljax.diagnostics.cases import Case, Examined, mean_by
from cljax.optim.paths import Tree
from cljax.strategies.base import Batch, Probe
from cljax.strategies.gradients import gradient
from cljax.train.problem import Problem, Rows

UTTERANCES_PER_TASK = 256
ALL_LAYERS = "all layers"
LAYERS, FIRST, SECOND = "Layers", "Task", "Other task"
BETWEEN, WITHIN = "Cosine between tasks", "Cosine within a task"
NOTE = (
    "Of the cross-entropy's gradients at the final weights, in inference mode, on up to "
    f"{UTTERANCES_PER_TASK} training utterances a task, half of each class. Below 0, a step for "
    "one task harms the other. Within a task compares two halves of its sample: if that is near "
    "0, the gradients are mostly noise."
)


def _summed_gradient(probe: Probe, batch: Batch) -> Tree:
    count = batch.weights.sum()
    return {path: count * mean for path, mean in gradient(probe, batch, train=False).items()}


def halves(problem: Problem, task: str) -> tuple[Rows, Rows]:
    """Two disjoint samples of a task's training rows, each with both classes alike."""
    rows, rng = np.unique(problem.rows("train", [task])), np.random.default_rng(0)
    labels = problem.table["label"].to_numpy()[rows]
    classes = [rng.permutation(rows[labels == label]) for label in CLASS_NAMES]
    each = min(*map(len, classes), UTTERANCES_PER_TASK // 2)
    first, second = (np.concatenate([own[start:each:2] for own in classes]) for start in (0, 1))
    return first, second


def _cosine(one: np.ndarray, other: np.ndarray) -> float:
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float(one @ other / lengths) if lengths > 0 else np.nan


def _by_group(gradients: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    groups: dict[str, list[np.ndarray]] = {}
    for path, values in gradients.items():
        for group in (ALL_LAYERS, path.partition("/")[0]):
            groups.setdefault(group, []).append(values.ravel())
    return {group: np.concatenate(parts, dtype=np.float64) for group, parts in groups.items()}


def measure(run: Examined, case: Case) -> Iterator[dict[str, Any]]:
    """The cosines for each pair of tasks and each top-level group of shared parameters."""
    method, state = case.method, case.states[-1]
    samples = {
        task: halves(run.problem, task)
        for task in run.plan.spec.tasks
        if task in case.sequence.ordering
    }
    samples = {task: both for task, both in samples.items() if len(both[1])}
    if method.fitted or len(samples) < 2 or not case.last_task.shared(state):
        return

    def summed(rows: Rows) -> dict[str, np.ndarray]:
        size = method.schedule.batch_size
        feed = run.feed(rows, method.strategy.inputs, size, UTTERANCES_PER_TASK // 2)
        return _by_group(
            dataclasses.replace(case.last_task, feed=feed).total(_summed_gradient, state)
        )

    sums = {task: [summed(rows) for rows in both] for task, both in samples.items()}
    titles = run.plan.spec.task_titles
    for group in next(iter(sums.values()))[0]:
        whole = {task: first[group] + second[group] for task, (first, second) in sums.items()}
        within = {task: _cosine(one[group], other[group]) for task, (one, other) in sums.items()}
        for one, other in itertools.combinations(sums, 2):
            # A layer that inference does not use has no gradient.
            if np.isfinite(between := _cosine(whole[one], whole[other])):
                yield {
                    LAYERS: group,
                    FIRST: titles.get(one, one),
                    SECOND: titles.get(other, other),
                    BETWEEN: between,
                    WITHIN: (within[one] + within[other]) / 2,
                }


def by_layers(rows: pd.DataFrame) -> pd.DataFrame:
    """Means over the pairs of tasks, and how many of the pairs conflict."""
    conflicts = {"Pairs below 0 (%)": 100.0 * (rows[BETWEEN] < 0)}
    return mean_by(rows.assign(**conflicts), [LAYERS])


def by_tasks(rows: pd.DataFrame) -> pd.DataFrame:
    """Each pair of tasks, over all layers."""
    return mean_by(rows[rows[LAYERS] == ALL_LAYERS], [FIRST, SECOND])
