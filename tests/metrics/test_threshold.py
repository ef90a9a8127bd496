import numpy as np
import pytest
from scipy import optimize, stats

from cljax.metrics.detection import eer, error_rates
from cljax.metrics.threshold import summarise, threshold


def test_tasks_weigh_the_same_whatever_their_size():
    rng, tasks = np.random.default_rng(0), [(1.0, -1.0, 40_000), (2.5, -1.0, 8000)]
    summaries = []
    for genuine, spoofed, count in tasks:
        labels = (np.arange(count) % 4 > 0).astype(int)
        summaries.append(summarise(rng.normal(np.where(labels, spoofed, genuine)), labels))

    def imbalance(at):
        return sum(stats.norm.cdf(at, g) - stats.norm.sf(at, s) for g, s, _ in tasks)

    assert abs(threshold(summaries) - optimize.brentq(imbalance, -5, 5)) < 0.05


def test_separate_classes_are_split_in_the_middle():
    assert threshold([summarise([3.0, 4.0, 0.0, 1.0], [0, 0, 1, 1])]) == 2.0


@pytest.mark.parametrize("shift", [-30, -3, 3, 30])
def test_it_follows_a_model_whose_scores_have_moved_away(shift):
    labels = np.arange(4000) % 2
    scores = np.random.default_rng(0).normal(1 - 2 * labels)
    found = threshold([summarise(scores, labels)] * 3 + [summarise(scores + shift, labels)])
    loss = np.mean(error_rates(scores + shift, labels, found)) - eer(scores, labels)
    assert 0.04 < loss < 0.06 and abs(found) < abs(shift)
