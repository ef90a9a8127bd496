"""One decision threshold for several tasks, from a small summary of each task's dev scores.

The summaries outlive the audio, so a detector that learns a new task can move its threshold
without the old recordings.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cljax.metrics.detection import eer, eer_threshold, error_counts

QUANTILES = 200
MAX_LOSS = 0.05
"""How far the mean of the last task's two error rates may lie above its EER."""
Summary = dict[str, list[float]]
"""Evenly spaced quantiles of the `genuine` and of the `spoofed` scores."""
_CLASSES = ("genuine", "spoofed")
# So that a rate which equals a share of the spoofs on paper does so after rounding too.
_SLACK = 1 + 1e-12


def summarise(scores: ArrayLike, labels: ArrayLike) -> Summary:
    """The same number of values, however many scores there are."""
    scores, labels = np.asarray(scores, np.float64), np.asarray(labels)
    shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return {
        name: np.quantile(scores[labels == label], shares, method="hazen").tolist()
        for label, name in enumerate(_CLASSES)
    }


def threshold(summaries: Sequence[Summary]) -> float:
    """The equal-error point of all tasks, each with the same weight. Accept `score >= it`.

    Only the last summary is of the present model, whose scores may have left the others behind.
    So the point moves, no further than it must, to where that task loses at most `MAX_LOSS`.
    """
    pooled, newest = eer_threshold(*_trials(summaries)), _trials(summaries[-1:])
    counts = error_counts(*newest)
    allowed = (counts.miss_rates + counts.false_alarm_rates) / 2 <= eer(*newest) + MAX_LOSS
    if allowed[np.searchsorted(counts.thresholds, pooled)]:
        return pooled
    candidates = counts.thresholds[allowed]
    return float(candidates[np.argmin(abs(candidates - pooled))])


def false_accept_threshold(scores: ArrayLike, labels: ArrayLike, rate: float) -> float:
    """The threshold with the fewest false rejects that accepts at most that share of spoofs.

    It lies midway between two scores, and decides float32 scores alike in either precision.

    Example:
        >>> false_accept_threshold([5.0, 2.0, 4.0, 1.0, 0.0], [0, 0, 1, 1, 1], 1 / 3)
        1.5
    """
    counts = error_counts(scores, labels)
    cut = int(np.argmax(counts.false_alarm_rates <= rate * _SLACK))
    rejected, accepted = counts.thresholds[[max(cut - 1, 0), cut]]
    above = np.nextafter(np.float32(rejected), np.float32(np.inf))
    if np.isinf(accepted):
        return float(above)
    middle = rejected / 2 + accepted / 2
    return float(middle if middle >= above else accepted)


def spoofs_needed(rate: float) -> float:
    """The fewest spoofs of which that false-accept rate is one or more."""
    return float(np.ceil(1 / (rate * _SLACK)))


def _trials(summaries: Sequence[Summary]) -> tuple[np.ndarray, np.ndarray]:
    scores = np.array([[summary[name] for summary in summaries] for name in _CLASSES])
    return scores.ravel(), np.repeat([0, 1], scores[0].size)
