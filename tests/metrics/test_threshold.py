import numpy as np
from scipy import optimize, stats

from cljax.metrics.threshold import summarise, threshold


def test_tasks_weigh_the_same_whatever_their_size():
    rng, tasks = np.random.default_rng(0), [(1.0, -1.0, 40_000), (5.0, 0.0, 8000)]
    summaries = []
    for genuine, spoofed, count in tasks:
        labels = (np.arange(count) % 4 > 0).astype(int)
        summaries.append(summarise(rng.normal(np.where(labels, spoofed, genuine)), labels))

    def imbalance(at):
        return sum(stats.norm.cdf(at, g) - stats.norm.sf(at, s) for g, s, _ in tasks)

    assert abs(threshold(summaries) - optimize.brentq(imbalance, -5, 5)) < 0.05


def test_separate_classes_are_split_in_the_middle():
    assert threshold([summarise([3.0, 4.0, 0.0, 1.0], [0, 0, 1, 1])]) == 2.0
