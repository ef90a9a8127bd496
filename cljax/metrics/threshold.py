"""One decision threshold for several tasks, from a small summary of each task's dev scores.

The summaries outlive the audio, so a detector that learns a new task can move its threshold
without the old recordings.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cljax.metrics.detection import eer_threshold

QUANTILES = 200
Summary = dict[str, list[float]]
"""Evenly spaced quantiles of the `genuine` and of the `spoofed` scores."""
_CLASSES = ("genuine", "spoofed")


def summarise(scores: ArrayLike, labels: ArrayLike) -> Summary:
    """The same number of values, however many scores there are."""
    scores, labels = np.asarray(scores, np.float64), np.asarray(labels)
    shares = (np.arange(QUANTILES) + 0.5) / QUANTILES
    return {
        name: np.quantile(scores[labels == label], shares, method="hazen").tolist()
        for label, name in enumerate(_CLASSES)
    }


def threshold(summaries: Sequence[Summary]) -> float:
    """The equal-error point of all tasks, each with the same weight. Accept `score >= it`."""
    scores = np.array([[summary[name] for summary in summaries] for name in _CLASSES])
    return eer_threshold(scores.ravel(), np.repeat([0, 1], scores[0].size))
