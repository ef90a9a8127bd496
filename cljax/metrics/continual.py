"""Continual-learning metrics of EER matrices.

`eers[..., k, j]` is the test EER on the j-th task of an ordering after learning tasks 0..k.
Only `unseen_task_error` reads entries with j > k. A metric of earlier or later tasks is NaN for
one task.
"""

import numpy as np
from jaxtyping import Float

EerMatrices = Float[np.ndarray, "*sequence step task"]
PerTask = Float[np.ndarray, "*sequence task"]
PerSequence = Float[np.ndarray, "*sequence"]


def when_learned(eers: EerMatrices) -> PerTask:
    """Each task's EER just after it was learned."""
    return np.diagonal(eers, axis1=-2, axis2=-1)


def seen_task_error(eers: EerMatrices) -> Float[np.ndarray, "*sequence step"]:
    """After each step, the mean EER on the tasks learned so far."""
    return eers.mean(axis=-1, where=_seen(eers))


def average_error(eers: EerMatrices) -> PerSequence:
    """AE: the mean EER after the last task."""
    return eers[..., -1, :].mean(axis=-1)


def average_incremental_error(eers: EerMatrices) -> PerSequence:
    """AIE: the mean over steps of `seen_task_error`."""
    return seen_task_error(eers).mean(axis=-1)


def forgetting_measure(eers: EerMatrices) -> PerSequence:
    """FM: the mean rise of earlier tasks' EERs, from their best before the last step."""
    return _mean(_rise_from_best(eers))


def average_forgetting(eers: EerMatrices) -> PerSequence:
    """AF: as FM, but the best includes the last step, so a task that improved counts as 0."""
    return _mean(np.maximum(_rise_from_best(eers), 0))


def backward_transfer(eers: EerMatrices) -> PerSequence:
    """BWT: the mean fall of earlier tasks' EERs, from when they were learned."""
    return _mean((when_learned(eers) - eers[..., -1, :])[..., :-1])


def intransigence(eers: EerMatrices, joint: PerTask) -> PerSequence:
    """IM: the last task's EER, less that of the model trained on all tasks at once."""
    return eers[..., -1, -1] - joint[..., -1]


def forward_transfer(eers: EerMatrices, single: PerTask) -> PerSequence:
    """FWT: the mean lead of later tasks, when learned, over models trained on them alone."""
    return _mean((single - when_learned(eers))[..., 1:])


def unseen_task_error(eers: EerMatrices) -> PerSequence:
    """The mean EER on tasks not yet learned, over all steps."""
    return _mean(eers[..., ~_seen(eers)])


def _seen(eers: EerMatrices) -> np.ndarray:
    return np.tri(eers.shape[-1], dtype=bool)


def _rise_from_best(eers: EerMatrices) -> np.ndarray:
    earlier = eers[..., :-1, :-1]
    return eers[..., -1, :-1] - earlier.min(axis=-2, where=_seen(earlier), initial=np.inf)


def _mean(per_task: np.ndarray) -> np.ndarray:
    return per_task.mean(axis=-1) if per_task.shape[-1] else np.full(per_task.shape[:-1], np.nan)
