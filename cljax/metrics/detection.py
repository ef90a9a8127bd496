"""Detection metrics in float64. Label 0 is genuine, and a higher score means genuine.

A threshold can only fall between distinct scores, so tied trials are decided together and
no metric depends on the order of the trials.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from cljax.errors import InputError

MISS_COST_RATIO = 1.9
"""ASVspoof 5's weight of a miss over a false alarm: costs 1 and 10, spoof prior 0.05."""


class ErrorCounts(NamedTuple):
    """Errors when trials scoring at least `thresholds[cut]` are accepted as genuine.

    The first cut accepts every trial and the last rejects every trial.
    """

    thresholds: Float[np.ndarray, " cut"]
    misses: Int[np.ndarray, " cut"]
    false_alarms: Int[np.ndarray, " cut"]

    @property
    def miss_rates(self) -> Float[np.ndarray, " cut"]:
        return self.misses / self.misses[-1]

    @property
    def false_alarm_rates(self) -> Float[np.ndarray, " cut"]:
        return self.false_alarms / self.false_alarms[0]


def error_counts(scores: ArrayLike, labels: ArrayLike) -> ErrorCounts:
    """The points of the detection error trade-off curve."""
    genuine, spoof = map(np.sort, _by_class(scores, labels))
    thresholds = np.append(np.union1d(genuine, spoof), np.inf)
    return ErrorCounts(
        thresholds,
        misses=np.searchsorted(genuine, thresholds),
        false_alarms=len(spoof) - np.searchsorted(spoof, thresholds),
    )


def eer(scores: ArrayLike, labels: ArrayLike) -> float:
    """The equal error rate, as a fraction.

    This is the mean of the miss and false-alarm rates at the lowest threshold where they are
    closest, without interpolation.

    Example:
        >>> eer([3.0, 1.0, 2.0, 0.0], [0, 0, 1, 1])
        0.5
    """
    counts = error_counts(scores, labels)
    _, numerator = _equal_error_cut(counts)
    return numerator / int(2 * counts.misses[-1] * counts.false_alarms[0])


def eer_threshold(scores: ArrayLike, labels: ArrayLike) -> float:
    """The threshold of `eer`, midway between two scores. Accept `score >= threshold`."""
    counts = error_counts(scores, labels)
    cut, _ = _equal_error_cut(counts)
    rejected, accepted = counts.thresholds[[max(cut - 1, 0), cut]]
    middle = rejected / 2 + accepted / 2
    return float(middle if middle > rejected else accepted)


def error_rates(scores: ArrayLike, labels: ArrayLike, threshold: float) -> tuple[float, float]:
    """The miss and false-alarm rates when `score >= threshold` is accepted as genuine."""
    genuine, spoof = _by_class(scores, labels)
    return float(np.mean(genuine < threshold)), float(np.mean(spoof >= threshold))


def detection_cost[Rate: (float, np.ndarray)](miss_rate: Rate, false_alarm_rate: Rate) -> Rate:
    """ASVspoof 5's normalised detection cost. Accepting everything costs 1."""
    return MISS_COST_RATIO * miss_rate + false_alarm_rate


def det_curve(scores: ArrayLike, labels: ArrayLike, gaps: ArrayLike) -> Float[np.ndarray, "2 gap"]:
    """The false-alarm and miss rates where the miss rate leads by each gap, from -1 to 1.

    Curves that are sampled at the same gaps can be averaged, and their mean crosses the diagonal
    at their mean EER, here with interpolation.
    """
    counts = error_counts(scores, labels)
    misses, alarms = counts.miss_rates, counts.false_alarm_rates
    at = np.asarray(gaps, np.float64)
    return np.stack([np.interp(at, misses - alarms, rates) for rates in (alarms, misses)])


def min_dcf(scores: ArrayLike, labels: ArrayLike) -> float:
    """ASVspoof 5's normalised detection cost at the best threshold."""
    counts = error_counts(scores, labels)
    return float(np.min(detection_cost(counts.miss_rates, counts.false_alarm_rates)))


def act_dcf(scores: ArrayLike, labels: ArrayLike) -> float:
    """The same cost at the Bayes threshold, for natural-log likelihood ratios."""
    return detection_cost(*error_rates(scores, labels, -np.log(MISS_COST_RATIO)))


def cllr(scores: ArrayLike, labels: ArrayLike) -> float:
    """The log-likelihood-ratio cost in bits, for natural-log likelihood ratios."""
    genuine, spoof = _by_class(scores, labels)
    nats = np.logaddexp(0, -genuine).mean() + np.logaddexp(0, spoof).mean()
    return float(nats / (2 * np.log(2)))


def auc(scores: ArrayLike, labels: ArrayLike) -> float:
    """The chance that a genuine trial outscores a spoofed one, counting a tie as half."""
    counts = error_counts(scores, labels)
    return float(np.trapezoid(counts.false_alarm_rates, -counts.miss_rates) + 1)


def _equal_error_cut(counts: ErrorCounts) -> tuple[int, int]:
    """The cut and its two rates' sum, in integers so that rounding breaks no tie."""
    misses = counts.misses * counts.false_alarms[0]
    false_alarms = counts.false_alarms * counts.misses[-1]
    cut = int(np.argmin(np.abs(misses - false_alarms)))
    return cut, int(misses[cut] + false_alarms[cut])


def _by_class(scores: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    scores, labels = np.asarray(scores, np.float64), np.asarray(labels)
    if scores.ndim != 1 or scores.shape != labels.shape:
        raise InputError(
            f"Got scores of shape {scores.shape} and labels of shape {labels.shape}. "
            "Give one score and one label per trial."
        )
    if non_finite := np.count_nonzero(~np.isfinite(scores)):
        raise InputError(
            f"{non_finite} of {len(scores)} scores are not finite. "
            "Check the model and the audio that gave them."
        )
    genuine, spoof = scores[labels == 0], scores[labels == 1]
    if len(genuine) + len(spoof) != len(scores):
        raise InputError("Some labels are neither 0 nor 1. Use 0 for genuine and 1 for spoof.")
    if not len(genuine) or not len(spoof):
        raise InputError(
            f"Got {len(genuine)} genuine and {len(spoof)} spoofed trials. Give both classes."
        )
    return genuine, spoof
