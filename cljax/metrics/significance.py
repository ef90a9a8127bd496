"""Intervals and paired tests. A result that the sample cannot support is NaN."""

__lazy_modules__ = ["scipy.stats"]

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit
from scipy.stats import ttest_1samp, wilcoxon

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
    quantile = stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2)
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
    if len(nonzero) < 2:
        return 1.0
    # In a small sample zeros do not change the result, and would have SciPy try every sign.
    sample = differences if len(differences) > _MAX_ENUMERATED_PAIRS else nonzero
    return float(wilcoxon(sample).pvalue)


def paired_t_p(differences: ArrayLike) -> float:
    """The two-sided p-value of the paired t-test. It is 1 if every difference is zero."""
    differences = np.round(np.asarray(differences, np.float64), _DECIMALS)
    if len(differences) < 2:
        return np.nan
    if np.ptp(differences) == 0:
        return np.nan if differences.any() else 1.0
    return float(ttest_1samp(differences, 0).pvalue)


def holm(p_values: ArrayLike) -> np.ndarray:
    """Holm's step-down correction. NaNs stay NaN and do not count as tests."""
    p_values = np.asarray(p_values, np.float64)
    tests = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:tests]
    corrected = np.full_like(p_values, np.nan)
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(tests, 0, -1))
    return np.minimum(corrected, 1)
