import chex
import numpy as np
import pytest
from scipy import special, stats
from toy import live_task, toy, toy_data

import cljax
from cljax.strategies.lda import LDA, VARIANCE_FLOOR
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment
from cljax.train.problem import ArraySource


def mixture_scores(groups, utterances, blocks, points):
    """From SciPy's densities. `groups` holds each Gaussian's genuine and spoofed points."""
    logs = np.zeros((len(groups), 2, len(points)))
    for block in blocks:
        means = np.array([[x[:, block].mean(0) for x in pair] for pair in groups])
        within = np.mean([np.cov(x[:, block].T, bias=True) for pair in groups for x in pair], 0)
        variance = np.diag(within) + means.var((0, 1)) + VARIANCE_FLOOR
        shrunk = within + np.diag(LDA.ridge * len(block) / utterances * variance)
        for place in np.ndindex(len(groups), 2):
            logs[place] += stats.multivariate_normal.logpdf(points[:, block], means[place], shrunk)
    genuine, spoofed = special.logsumexp(logs / len(blocks), 0)
    return genuine - spoofed


@pytest.mark.parametrize(("block", "shape"), [(6, (1, 6)), (4, (2, 3))])
def test_every_ordering_gives_the_likelihood_ratio_of_all_tasks(block, shape, tmp_path):
    benchmark, method = toy(), f"lda(block={block})"
    run_experiment(Experiment(benchmark, method, "all", references=False), tmp_path)
    run, table, points = cljax.load_run(tmp_path), benchmark.corpus.table, benchmark.system.points
    train = table[table["split"] == "train"]
    groups = [
        [points[rows.index] for _, rows in task.groupby("label")]
        for _, task in train.groupby("task")
    ]
    blocks = np.random.default_rng(0).permutation(6).reshape(shape)
    expected = mixture_scores(groups, len(train), blocks, points[table["split"] == "test"])
    assert len(run.config["orderings"]) == 6
    for ordering in run.config["orderings"]:
        np.testing.assert_allclose(run.scores(method, ordering)["score"], expected, atol=1e-4)


def test_augmented_views_get_gaussians_of_their_own(tmp_path, monkeypatch):
    table, points = toy_data(tasks=1)
    views = np.concatenate([points, 2 * points[::-1] + 1])
    source = ArraySource(points, views.__getitem__, 2)
    benchmark = toy(table, points)
    monkeypatch.setattr(type(benchmark.system), "blank", lambda *_: source)
    run_experiment(Experiment(benchmark, "lda", references=False), tmp_path)
    rows = [np.flatnonzero((table["split"] == "train") & (table["label"] == y)) for y in (0, 1)]
    groups = [[views[x] for x in rows], [views[np.append(x, x + len(table))] for x in rows]]
    expected = mixture_scores(groups, 32, [np.arange(6)], points[table["split"] == "test"])
    scores = cljax.load_run(tmp_path).scores("lda", "1")["score"]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_it_keeps_spoofs_that_lie_on_both_sides_of_genuine_speech(tmp_path):
    table, points = toy_data(tasks=2, train=64)
    points = np.random.default_rng(0).normal(size=points.shape).astype(np.float32)
    points[:, 0] += 8 * table["label"] * np.where(table["task"] == "1", 1, -1)
    run_experiment(Experiment(toy(table, points), "lda", references=False), tmp_path)
    assert cljax.load_run(tmp_path).results.query("step == 1")["eer"].tolist() == [0, 0, 0]


def test_state_does_not_grow_with_utterances():
    def fitted(utterances):
        task = live_task(LDA(), benchmark=toy(*toy_data(train=utterances)))
        return LDA(block=4).finish_task(task.untrained, task).memory

    chex.assert_trees_all_equal_shapes(fitted(16), fitted(160))
