import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cljax.metrics.bootstrap import (
    MAX_CLUSTERS,
    MAX_CUTS,
    eer_interval,
    resample_speakers,
    resampled_eers,
)
from cljax.metrics.detection import det_curve, eer


def by_repeating(scores, resampling):
    rows, labels, clusters, picks = resampling
    repeats = picks.astype(int)[:, clusters]
    return [eer(scores[rows].repeat(each), labels.repeat(each)) for each in repeats]


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 30))
def test_a_draw_gives_the_eer_of_its_speakers_trials_repeated(seed, speakers, levels):
    rng, trials = np.random.default_rng(seed), np.arange(24)
    tasks, labels, who = trials // 12, trials % 2, rng.integers(speakers, size=24)
    scores = rng.integers(levels, size=24).astype(float)
    for task in resample_speakers(tasks, who, labels, draws=20, seed=seed):
        assert resampled_eers(scores, task).tolist() == by_repeating(scores, task)


def test_thinned_thresholds_and_merged_speakers_stay_within_their_bound():
    rng, size = np.random.default_rng(0), 3 * MAX_CUTS
    labels = (rng.random(size) < 0.9).astype(int)
    scores = np.minimum(rng.normal(size=size) - 3 * labels, -1)
    (task,) = resample_speakers(np.zeros(size, int), np.arange(size), labels, draws=10)
    assert task.picks.shape == (10, MAX_CLUSTERS)
    assert resampled_eers(scores, task) == pytest.approx(by_repeating(scores, task), abs=5e-4)


def test_a_speaker_is_drawn_with_their_trials_in_all_tasks():
    who = np.tile(np.arange(12).repeat(2), 2)
    one, other = resample_speakers(np.arange(48) // 24, who, np.arange(48) % 2)
    assert np.array_equal(one.picks, other.picks) and (one.picks.sum(1) == 12).all()


def test_the_spread_is_that_between_sets_of_speakers():
    rng, who, labels = np.random.default_rng(0), np.arange(2400) // 40, np.arange(2400) % 2

    def recorded():
        return rng.normal(size=60)[who] * labels + 0.3 * rng.normal(size=2400) - labels

    (task,) = resample_speakers(np.zeros(2400, int), who, labels, draws=200)
    estimated = np.mean([resampled_eers(recorded(), task).std() for _ in range(8)])
    assert estimated == pytest.approx(np.std([eer(recorded(), labels) for _ in range(200)]), 0.2)


def test_normal_scores_give_a_straight_det_curve():
    genuine = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    rates = det_curve([*genuine, *genuine - 2], np.arange(8000) // 4000, [-0.5, 0, 0.3])
    assert stats.norm.ppf(rates).sum(0) == pytest.approx(-2, abs=0.02)
    assert rates[1] - rates[0] == pytest.approx([-0.5, 0, 0.3])


def test_the_interval_over_trials_has_the_binomial_width():
    labels = np.arange(20_000) % 2
    scores = np.random.default_rng(0).normal(size=len(labels)) - 2 * labels
    low, high = eer_interval(scores, labels)
    rate = (low + high) / 2
    assert rate == pytest.approx(0.1587, abs=0.01)
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(rate * (1 - rate) / 20_000), rel=0.2)
