"""The EER under resampling of test speakers, whose utterances are not independent."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cljax.metrics.detection import error_counts

DRAWS = 1000
MAX_CLUSTERS = 500
"""More speakers are dealt into this many clusters, which are as independent as they are."""
MAX_CUTS = 4096
"""Beyond this many distinct scores thresholds are thinned, which moves an EER by under 0.0005."""


class Resampling(NamedTuple):
    """The draws for one task. Every model meets the same ones, so their EERs are paired.

    Attributes:
        rows: The task's trials, among all.
        labels: Of those trials.
        clusters: Each one's column in `picks`.
        picks: How often each draw holds each of the task's speakers.
    """

    rows: Int[np.ndarray, " trial"]
    labels: Int[np.ndarray, " trial"]
    clusters: Int[np.ndarray, " trial"]
    picks: Float[np.ndarray, "draw cluster"]


def resample_speakers(
    tasks: Int[np.ndarray, " trial"],
    speakers: Int[np.ndarray, " trial"],
    labels: Int[np.ndarray, " trial"],
    *,
    draws: int = DRAWS,
    seed: int = 0,
) -> list[Resampling]:
    """Draws as many speakers as there are, with replacement. Tasks and speakers count from 0.

    A speaker comes with their trials in all tasks. Where a draw leaves a task without one of its
    classes, that task alone gets a new draw.
    """
    rng, clusters = np.random.default_rng(seed), speakers % MAX_CLUSTERS
    count = int(clusters.max()) + 1

    def draw(size: int) -> np.ndarray:
        return rng.multinomial(count, np.full(count, 1 / count), size).astype(np.float64)

    shared, resamplings = draw(draws), []
    for task in range(tasks.max() + 1):
        rows = np.flatnonzero(tasks == task)
        present, own = np.unique(clusters[rows], return_inverse=True)
        classes = [np.unique(own[labels[rows] == label]) for label in np.unique(labels[rows])]
        picks = shared[:, present]
        while (lacking := np.any([~picks[:, each].any(1) for each in classes], axis=0)).any():
            picks[lacking] = draw(int(lacking.sum()))[:, present]
        resamplings.append(Resampling(rows, labels[rows], own, picks))
    return resamplings


def eer_interval(
    scores: Float[np.ndarray, " trial"], labels: Int[np.ndarray, " trial"]
) -> tuple[float, float]:
    """The EER's 95% percentile interval, taking the trials as independent."""
    dealt = np.random.default_rng(0).permutation(len(scores))
    (resampling,) = resample_speakers(np.zeros_like(dealt), dealt, labels)
    low, high = np.percentile(resampled_eers(scores, resampling), [2.5, 97.5])
    return float(low), float(high)


def resampled_eers(
    scores: Float[np.ndarray, " all_trials"], resampling: Resampling
) -> Float[np.ndarray, " draw"]:
    """For each draw, `detection.eer` of the task's trials, repeated as their speakers are."""
    rows, labels, clusters, picks = resampling
    counts = error_counts(scores[rows], labels)
    cuts = counts.thresholds
    if len(cuts) > MAX_CUTS:
        gaps = counts.miss_rates - counts.false_alarm_rates
        crossings = np.searchsorted(gaps, np.linspace(-1, 1, MAX_CUTS))
        # Both sides of each crossing, because a tie can make one step as large as it likes.
        cuts = cuts[np.union1d(crossings, (crossings - 1).clip(0))]

    # below[label, cut, cluster] counts the trials that the cut rejects.
    shape = 2, len(cuts), picks.shape[1]
    places = labels, np.searchsorted(cuts, scores[rows], side="right"), clusters
    entering = np.bincount(np.ravel_multi_index(places, shape), minlength=np.prod(shape))
    below = entering.reshape(shape).cumsum(1, dtype=np.float64)
    genuine, spoof = below[:, -1] @ picks.T

    def errors(cut: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both rates times `genuine * spoof`: whole numbers, so that rounding breaks no tie."""
        misses, rejected = np.einsum("ldc,dc->ld", below.take(cut, axis=1), picks)
        return misses * spoof, (spoof - rejected) * genuine

    # The miss rate overtakes the false-alarm rate once. All draws bisect for that point together.
    before, after = np.zeros(len(picks), int), np.full(len(picks), len(cuts) - 1)
    while (after - before > 1).any():
        middle = (before + after) // 2
        crossed = np.greater_equal(*errors(middle))
        before, after = np.where(crossed, before, middle), np.where(crossed, middle, after)
    low, high = errors(before), errors(after)
    closest = np.where(low[1] - low[0] <= high[0] - high[1], np.add(*low), np.add(*high))
    return closest / (2 * genuine * spoof)
