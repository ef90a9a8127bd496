"""How much of the forgetting is the batch norms' running statistics alone."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

from cljax.diagnostics.cases import Case, Examined, mean_by
from cljax.metrics.detection import eer
from cljax.models.output import bonafide_score
from cljax.optim.paths import by_path, replace_paths
from cljax.runs.store import read_outcome
from cljax.strategies.base import State, Strategy

BOTH_OLD, BOTH_NEW = "Both old (% EER)", "Both new (% EER)"
NEW_STATISTICS = "Old weights, new stats (% EER)"
OLD_STATISTICS = "New weights, old stats (% EER)"
NOTE = (
    "On each earlier task's test set. Old is just after learning that task, and new is after the "
    "last. Weights and statistics adapt to each other, so the two mixtures need not add up."
)


def with_statistics(strategy: Strategy, state: State, donor: State) -> State:
    """A state with another's statistics, except in layers that each task has for itself."""
    shared = {p: x for p, x in by_path(donor.batch_stats).items() if not strategy.per_task(p)}
    return state._replace(batch_stats=replace_paths(state.batch_stats, shared))


def measure(run: Examined, case: Case) -> Iterator[dict[str, Any]]:
    """For each task but the last, the EER of the four pairings of weights and statistics."""
    method, new, nodes = case.method, case.states[-1], case.sequence.nodes()
    if method.fitted or not by_path(new.batch_stats):
        return
    strategy, size = jax.tree.map(np.float32, method.strategy), method.schedule.batch_size

    def stored_eer(step: int, task: str) -> float:
        return (read_outcome(run.paths, nodes[step]) or {})["eers"][task]

    def mixed_eer(weights: State, statistics: State, task: str) -> float:
        state = with_statistics(method.strategy, weights, statistics)
        feed = run.feeds.of(method, "test", (task,))
        logits = run.runner.evaluate([strategy], [state], feed, size)[0].logits
        scores = np.asarray(bonafide_score(logits))
        return eer(scores, feed.split.labels) if np.isfinite(scores).all() else np.nan

    for step, task in enumerate(case.sequence.ordering[:-1]):
        old = case.states[step]
        yield {
            BOTH_OLD: 100 * stored_eer(step, task),
            NEW_STATISTICS: 100 * mixed_eer(old, new, task),
            OLD_STATISTICS: 100 * mixed_eer(new, old, task),
            BOTH_NEW: 100 * stored_eer(-1, task),
        }


def summarise(rows: pd.DataFrame) -> pd.DataFrame:
    """Each method's means, and the forgetting that they imply."""
    means = mean_by(rows, [])
    forgetting = {
        "Forgetting (points)": means[BOTH_NEW] - means[BOTH_OLD],
        "From stats alone (points)": means[NEW_STATISTICS] - means[BOTH_OLD],
    }
    return means.assign(**forgetting)
