import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cljax.metrics import significance

# Student's sleep data: the extra hours that one drug gave over the other.
SLEEP = [1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4]


def test_students_sleep_data():
    assert significance.paired_t_p(SLEEP) == pytest.approx(0.002833, abs=1e-6)
    assert significance.interval_half_width(SLEEP) == pytest.approx(0.879886, abs=1e-6)
    assert significance.wilcoxon_p(SLEEP) == pytest.approx(2 / 2**9)


@pytest.mark.parametrize("test", [significance.wilcoxon_p, significance.paired_t_p])
def test_rounding_noise_is_no_difference_and_one_pair_is_no_test(test):
    assert test([0.1 + 0.2 - 0.3] * 20) == 1
    assert np.isnan(test([0.5]))


@given(st.lists(st.integers(-4, 6), min_size=2, max_size=8).filter(any))
def test_small_samples_with_ties_get_scipys_wilcoxon_p(differences):
    assert significance.wilcoxon_p(differences) == pytest.approx(stats.wilcoxon(differences).pvalue)


def test_holm_steps_down_and_skips_missing_tests():
    corrected = significance.holm([0.04, np.nan, 0.01, 0.03, 0.6, 0.7])
    np.testing.assert_allclose(corrected, [0.12, np.nan, 0.05, 0.12, 1, 1])


def test_orderings_that_end_in_one_model_do_not_narrow_the_interval():
    seeds, by_seed = np.repeat([0, 1, 2], 24), np.array([0.02, 0.03, 0.05])
    narrow = significance.sequence_half_width(by_seed[seeds] + np.arange(72) % 2 / 100, seeds)
    wide = significance.sequence_half_width(by_seed[seeds], seeds)
    assert wide == significance.interval_half_width(by_seed) > 10 * narrow
    assert np.isnan(significance.sequence_half_width([0.02, 0.02], [0, 0]))
