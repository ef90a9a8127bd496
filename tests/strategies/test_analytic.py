import chex
import numpy as np
import pytest
from toy import live_task, toy, toy_data

import cljax
from cljax.report import write_report
from cljax.strategies.analytic import VARIANCE_FLOOR, Analytic
from cljax.strategies.moments import labelled_features
from cljax.sweeps.estimate import estimate
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment
from cljax.train.devices import Hardware


def test_every_ordering_equals_ridge_regression_on_all_tasks_at_once(tmp_path):
    benchmark, method = toy(), "analytic(units=24)"
    run_experiment(Experiment(benchmark, method, "all", references=False), tmp_path)
    run, table = cljax.load_run(tmp_path), benchmark.corpus.table
    random = run.state(method, "1").memory["expansion"]
    dense = np.zeros((24, benchmark.system.points.shape[1]))
    np.add.at(dense, (np.arange(24)[:, None], random["inputs"]), random["factors"])
    units = np.cos(benchmark.system.points @ dense.T + random["phases"])

    train = table[table["split"] == "train"]
    shares = 1 / train.groupby(["task", "label"])["id"].transform("size").to_numpy() / 6
    centre = shares @ units[train.index]
    spread = np.sqrt(shares @ (units[train.index] - centre) ** 2 + VARIANCE_FLOOR)
    standard, roots = (units - centre) / spread, np.sqrt(shares)
    penalty = Analytic.ridge * 24 / len(train)
    design = np.vstack([standard[train.index] * roots[:, None], penalty**0.5 * np.eye(24)])
    targets = np.append((1 - 2 * train["label"]) * roots, np.zeros(24))
    expected = standard[table["split"] == "test"] @ np.linalg.lstsq(design, targets)[0]

    assert len(run.config["orderings"]) == 6
    for ordering in run.config["orderings"]:
        np.testing.assert_allclose(run.scores(method, ordering)["score"], expected, atol=1e-4)


def test_state_does_not_grow_with_utterances_or_tasks():
    def fitted(utterances, tasks):
        strategy, benchmark = Analytic(units=8), toy(*toy_data(train=utterances))
        state = live_task(strategy).untrained
        for index in range(tasks):
            state = strategy.finish_task(state, live_task(strategy, index, benchmark=benchmark))
        return state.memory

    chex.assert_trees_all_equal_shapes(fitted(16, 1), fitted(160, 3))


@pytest.mark.parametrize("pool_rows", [8, 64])
def test_a_pass_gives_each_utterance_once_however_it_streams(pool_rows):
    benchmark = toy(*toy_data(train=19))
    task = live_task(Analytic(), benchmark=benchmark, pool_rows=pool_rows)
    seen = np.concatenate([x for x, _ in task.each(labelled_features, task.untrained)])
    np.testing.assert_array_equal(np.sort(seen, 0), np.sort(benchmark.system.points[:19], 0))


def test_a_dry_run_counts_its_fits_and_no_steps(tmp_path):
    experiment = Experiment(toy(), "analytic(units=100)", references=False)
    cost = estimate(experiment, tmp_path, Hardware(lanes=2))
    assert (cost.trainings, cost.steps_left) == (3, 0)


@pytest.mark.slow
def test_it_is_not_compared_with_references_of_another_model(tmp_path):
    run_experiment(Experiment(toy(), "analytic(units=8),naive", "1-2,2-1"), tmp_path / "run")
    sequences = write_report([tmp_path / "run"], tmp_path / "report").sequences
    blank = sequences[["im", "fwt"]].isna().all(axis="columns")
    assert blank.equals(sequences["method"] != "naive")
