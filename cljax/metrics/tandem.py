"""The tandem detection cost (t-DCF) of a detector in front of a speaker verifier.

References:
    Kinnunen et al., Tandem Assessment of Spoofing Countermeasures and Automatic Speaker
    Verification: Fundamentals, 2020.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from cljax.errors import InputError
from cljax.metrics.detection import eer_threshold, error_counts

# ASVspoof's prior of each kind of trial, times the cost of deciding it wrongly.
TARGET_WEIGHT, NONTARGET_WEIGHT, SPOOF_WEIGHT = 0.9405, 0.095, 0.5


class Verifier(NamedTuple):
    """A speaker verifier's scores. Higher means the claimed speaker."""

    target: Float[np.ndarray, " target"]
    nontarget: Float[np.ndarray, " nontarget"]
    spoof: Float[np.ndarray, " spoof"]

    @property
    def threshold(self) -> float:
        """The highest score that its equal error rate rejects, as ASVspoof takes it."""
        scores = np.concatenate([self.target, self.nontarget])
        balanced = eer_threshold(scores, np.arange(len(scores)) >= len(self.target))
        return float(scores.max(where=scores < balanced, initial=scores.min()))


def min_tdcf(scores: ArrayLike, labels: ArrayLike, verifier: Verifier) -> tuple[float, float]:
    """The least normalised cost over the detector's thresholds, in the forms of 2019 and 2021."""
    threshold = verifier.threshold
    target, nontarget, spoof = (np.mean(kind >= threshold) for kind in verifier)
    own = TARGET_WEIGHT * (1 - target) + NONTARGET_WEIGHT * nontarget
    of_miss, of_false_alarm = TARGET_WEIGHT - own, SPOOF_WEIGHT * spoof
    if (default := min(of_miss, of_false_alarm)) <= 0:
        raise InputError(
            "The verifier accepts no spoof or no target, so the t-DCF is undefined. Check that its "
            "higher scores mean the claimed speaker."
        )
    counts = error_counts(scores, labels)
    least = np.min(of_miss * counts.miss_rates + of_false_alarm * counts.false_alarm_rates)
    return float(least / default), float((own + least) / (own + default))
