import chex
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from toy import ToyModel, live_task, toy, toy_data

import cljax
from cljax.errors import InputError
from cljax.metrics.detection import eer
from cljax.strategies.calibration import fit_calibration
from cljax.strategies.experts import compress, selector, snapshot
from cljax.strategies.routed import Routed
from cljax.strategies.router import VARIANCE_FLOOR, fit_router, log_likelihoods
from cljax.sweeps.experiment import Experiment, plan
from cljax.sweeps.folder import run_experiment
from cljax.train.task import Runner


def rooms(train=16):
    """The toy tasks, each moved far along the last axis, which says nothing of the class."""
    table, points = toy_data(train=train)
    points[:, -1] += 20 * (table["task"].astype(int).to_numpy() - 2)
    return toy(table, points, model=ToyModel())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    methods = "naive,routed,ewc+routed,adapt(part=output)+routed"
    run_experiment(Experiment(rooms(), methods, "2-1-3", references=False), folder)
    return cljax.load_run(folder)


@pytest.mark.slow
def test_each_task_is_scored_by_the_snapshot_that_had_just_learned_it(run):
    final = run.scores("routed", "2-1-3")
    lines = run.state("routed", "2-1-3").memory["calibration"]
    for step, prefix in enumerate(["2", "2-1", "2-1-3"]):
        own = final["task"] == prefix[-1]
        slope, offset = lines[step]
        expected = slope * run.scores("naive", prefix)["score"][own] + offset
        assert (final[f"routing_{step}"][own] == 1).all()
        np.testing.assert_allclose(final["score"][own], expected, atol=1e-4)


@pytest.mark.slow
def test_it_trains_nothing_that_naive_has_trained(run, tmp_path, monkeypatch):
    run_experiment(Experiment(rooms(), "naive", "2-1-3", references=False), tmp_path)
    monkeypatch.delattr(Runner, "train_task")
    run_experiment(Experiment(rooms(), "routed", "2-1-3", references=False), tmp_path)
    later = cljax.load_run(tmp_path)
    chex.assert_trees_all_equal(*(x.state("routed", "2-1-3") for x in (later, run)))


@pytest.mark.slow
def test_experts_are_those_of_the_method_it_is_combined_with(run, tmp_path):
    run_experiment(Experiment(rooms(), "ewc", "2-1-3", references=False), tmp_path)
    protected = cljax.load_run(tmp_path).state("ewc", "2-1-3")
    last = run.state("ewc+routed", "2-1-3").memory["experts"][-1]
    chex.assert_trees_all_equal(last, snapshot(protected, bool))
    assert not np.array_equal(
        last["params/output/kernel"], run.state("naive", "2-1-3").params["output"]["kernel"]
    )


@pytest.mark.slow
def test_a_later_expert_holds_only_the_part_that_trained(run):
    state = run.state("adapt(part=output)+routed", "2-1-3")
    first, second, _ = state.memory["experts"]
    assert set(second) == {"params/output/kernel", "params/output/bias"}
    frozen = {path: leaf for path, leaf in snapshot(state, bool).items() if path not in second}
    chex.assert_trees_all_equal(frozen, {path: first[path] for path in frozen})


def test_a_diverged_training_fails_the_nodes_fitted_on_it(tmp_path):
    experiment = Experiment(rooms(), "routed(learning_rate=1e38)", "1-2", references=False)
    run_experiment(experiment, tmp_path)
    assert pd.read_csv(tmp_path / "failures.csv")["prefix"].tolist() == [1]


def test_state_does_not_grow_with_the_utterances():
    def fitted(utterances):
        task = live_task(Routed(), benchmark=rooms(utterances))
        return Routed().finish_task(task.untrained, task)

    chex.assert_trees_all_equal_shapes(fitted(16), fitted(160))


@pytest.mark.slow
def test_the_accelerators_form_gives_the_same_scores(run, monkeypatch):
    benchmark, state = rooms(), run.state("routed", "2-1-3")
    network, points = benchmark.problem().network, benchmark.system.points[::9]
    looped = Routed().forward(network, state, points, None)[0]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    chex.assert_trees_all_close(
        Routed().forward(network, state, points, None)[0], looped, atol=1e-5
    )


def test_a_change_of_low_rank_survives_compression():
    rng, state = np.random.default_rng(0), live_task(Routed()).untrained
    first, path = snapshot(state, bool), "params/hidden/kernel"
    moved = first[path] + np.outer(rng.normal(size=12), rng.normal(size=8)).astype("f")
    small = compress({path: moved}, first, rank=1)
    assert sum(x.size for x in jax.tree.leaves(small)) == 12 + 8
    rebuilt = selector(state, [first, small])(1).params["hidden"]["kernel"]
    np.testing.assert_allclose(rebuilt, moved, atol=1e-5)


def test_the_router_is_a_mixture_of_two_gaussians_for_each_task():
    rng = np.random.default_rng(0)
    tasks = [
        {"means": rng.normal(size=(2, 3)), "covariance": np.cov(rng.normal(size=(3, 9)))}
        for _ in range(3)
    ]
    points = rng.normal(size=(5, 3))
    expected = [
        special.logsumexp(
            [
                stats.multivariate_normal(
                    mean, task["covariance"] + VARIANCE_FLOOR * np.eye(3)
                ).logpdf(points)
                for mean in task["means"]
            ],
            axis=0,
        )
        for task in tasks
    ]
    found = log_likelihoods(fit_router(tasks, own_share=1, shrinkage=0), points.astype("f"))
    np.testing.assert_allclose(found.T - 1.5 * np.log(2 * np.pi), expected, rtol=1e-4)


def test_calibration_recovers_the_likelihood_ratio_whatever_the_class_sizes():
    labels = np.repeat([0, 1], [4000, 20_000])
    scores = np.random.default_rng(0).normal(np.where(labels, 4.0, 6.0), 1)
    np.testing.assert_allclose(fit_calibration(scores, labels), (2, -10), rtol=0.05)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(-50, 50), min_size=4, max_size=12))
def test_calibration_changes_no_error_rate(values):
    scores, labels = np.array(values, float), np.arange(len(values)) % 2
    slope, offset = fit_calibration(scores, labels)
    assert eer(slope * scores + offset, labels) == eer(scores, labels)


@pytest.mark.parametrize("method", ["tsb+routed", "analytic+routed", "analytic+ewc"])
def test_a_combination_that_would_ignore_a_member_is_refused(method):
    with pytest.raises(InputError, match="cannot be combined"):
        plan(Experiment(rooms(), method))
