"""Intervals and paired tests. A result that the sample cannot support is NaN."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

CONFIDENCE = 0.95
# Differences of EERs that are equal on paper must stay zeros and ties after float arithmetic.
_DECIMALS = 12
_MAX_ENUMERATED_PAIRS = 13
# Rounding can swap two scores of a model that is otherwise the same in every ordering.
_SAME_MODEL = 5e-4


def interval_half_width(values: ArrayLike) -> float:
    """Half the width of the 95% t interval of the mean."""
    values = np.asarray(values, np.float64)
    if len(values) < 2:
        return np.nan
    quantile = special.stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2)
    return float(quantile * values.std(ddof=1) / np.sqrt(len(values)))


def sequence_half_width(values: ArrayLike, seeds: ArrayLike) -> float:
    """The same over sequences, or over seeds if each seed's orderings only repeat one value."""
    values, seeds = np.asarray(values, np.float64), np.asarray(seeds)
    _, firsts, seed_of = np.unique(seeds, return_index=True, return_inverse=True)
    repeats = np.allclose(values, values[firsts][seed_of], rtol=0, atol=_SAME_MODEL)
    return interval_half_width(values[firsts] if repeats else values)


def wilcoxon_p(differences: ArrayLike) -> float:
    """The two-sided p-value of the signed-rank test. Zero differences are dropped."""
    differences = np.round(np.asarray(differences, np.float64), _DECIMALS)
    if len(differences) < 2:
        return np.nan
    nonzero = differences[differences != 0]
    if len(differences) > _MAX_ENUMERATED_PAIRS and len(nonzero) > 1:
        return float(stats.wilcoxon(differences).pvalue)
    # SciPy tries every assignment of signs at these sizes too, but with ties takes half a second.
    ranks = stats.rankdata(np.abs(nonzero))
    sums = np.zeros(1)
    for rank in ranks:
        sums = np.concatenate([sums - rank, sums + rank])
    return float(np.mean(np.abs(sums) >= abs(ranks @ np.sign(nonzero))))


def paired_t_p(differences: ArrayLike) -> float:
    """The two-sided p-value of the paired t-test. It is 1 if every difference is zero."""
    differences = np.round(np.asarray(differences, np.float64), _DECIMALS)
    if len(differences) < 2:
        return np.nan
    if np.ptp(differences) == 0:
        return np.nan if differences.any() else 1.0
    # SciPy's own test spends a millisecond on its arguments, and a grid asks thousands of times.
    t = differences.mean() / differences.std(ddof=1) * np.sqrt(len(differences))
    return float(2 * special.stdtr(len(differences) - 1, -abs(t)))


def holm(p_values: ArrayLike) -> np.ndarray:
    """Holm's step-down correction. NaNs stay NaN and do not count as tests."""
    p_values = np.asarray(p_values, np.float64)
    tests = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:tests]
    corrected = np.full_like(p_values, np.nan)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(tests, 0, -1))
    return np.minimum(corrected, 1)
