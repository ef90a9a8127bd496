import dataclasses
import errno
import logging
import shutil
import threading

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from toy import SCHEDULE, toy, toy_data

import cljax
from cljax.errors import InputError
from cljax.metrics.detection import eer
from cljax.report import write_report
from cljax.runs import store
from cljax.sweeps.estimate import estimate
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import locked, run_experiment
from cljax.train import devices
from cljax.train.devices import Hardware
from cljax.train.store import Hosts
from cljax.train.sweep import Keeping
from cljax.train.task import Runner

ORDERINGS = "1-2-3,1-3-2"
STUDY = Experiment(toy(), "naive,gpm,tsb+ewc", ORDERINGS, seeds=2)
SMALL = Experiment(toy(), "gpm", ORDERINGS, references=False)


def run(experiment, folder, **options):
    run_experiment(experiment, folder, **options)
    return cljax.load_run(folder)


def contents(folder):
    """Every score and every epoch's figures, as bytes."""
    files = [*folder.glob("*.csv"), *folder.glob("trainings/*/*/*/*.*")]
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return run(STUDY, tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return run(SMALL, tmp_path_factory.mktemp("small"))


def test_results_come_from_the_stored_weights(study):
    rows = study.results.query(
        "method == 'naive' and ordering == '1-3-2' and seed == 1 and step == 1"
    )
    problem = toy().problem()
    for task in "123":
        test = problem.split("test", [task], ())
        output, _ = problem.network(study.state("naive", "1-3", 1), test.read(np.arange(14)), None)
        scores = output.logits[:, 0] - output.logits[:, 1]
        stored = study.scores("naive", "1-3", 1).query("task == @task")["score"]
        np.testing.assert_allclose(stored, scores, atol=1e-5)
        assert rows.query("task == @task")["eer"].item() == pytest.approx(eer(scores, test.labels))


def test_tables_hold_every_method_and_reference(study, tmp_path):
    orderings = study.results.groupby("method")["ordering"].agg(set)
    assert orderings["single"] == {"1", "2", "3"} and orderings["joint"] == {"1+2", "1+3", "1+2+3"}
    assert len(study.results.query("method == 'gpm'")) == 2 * 2 * 3 * 4
    assert list(study.history)[:5] == ["method", "prefix", "seed", "epoch", "dev_eer"]
    assert (study.history.groupby(["method", "prefix", "seed"])["selected"].sum() == 1).all()
    write_report([study.folder], tmp_path)
    sequences = pd.read_csv(tmp_path / "sequences.csv")
    assert len(sequences) == 12 and sequences.notna().all(axis=None)


def test_a_result_does_not_depend_on_what_else_is_trained(study, small):
    pd.testing.assert_frame_equal(
        study.scores("gpm", "1-3-2"), small.scores("gpm", "1-3-2"), check_exact=True
    )


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU's lanes are threads")
def test_trainings_side_by_side_give_the_same_bits_as_in_turn(study, tmp_path, monkeypatch):
    threads, train_task = set(), Runner.train_task

    def noting_the_thread(*arguments):
        threads.add(threading.current_thread())
        return train_task(*arguments)

    monkeypatch.setattr(Runner, "train_task", noting_the_thread)
    run(STUDY, tmp_path / "in turn", hardware=Hardware(lanes=1))
    assert threads == {threading.current_thread()}
    run(STUDY, tmp_path / "side by side", hardware=Hardware(lanes=3))
    assert len(threads) > 2
    assert contents(tmp_path / "side by side") == contents(tmp_path / "in turn")


def test_stored_dev_scores_are_those_of_the_chosen_epoch(small):
    dev = toy().problem().split("dev", ["2"], ())
    inputs = dev.read(np.arange(len(dev)))
    output, _ = toy().problem().network(small.state("gpm", "1-2"), inputs, None)
    (path,) = small.folder.glob("trainings/gpm/1-2/*/dev_scores.csv")
    expected = output.logits[:, 0] - output.logits[:, 1]
    np.testing.assert_allclose(pd.read_csv(path)["score"], expected, atol=1e-5)


def test_test_audio_changes_nothing_that_is_trained_or_selected(small, tmp_path):
    table, points = toy_data()
    points[table["split"] == "test"] *= -3
    other = run(dataclasses.replace(SMALL, setup=toy(table, points)), tmp_path)
    chex.assert_trees_all_equal(other.state("gpm", "1-2-3"), small.state("gpm", "1-2-3"))
    assert other.history.equals(small.history) and not other.results.equals(small.results)


def test_nothing_recompiles_for_other_seeds_orderings_or_settings(tmp_path, caplog):
    run(Experiment(toy(), "gpm,tsb+ewc", "3-2-1"), tmp_path / "first")
    # Not `jax.log_compiles`, which covers one thread.
    with caplog.at_level(logging.DEBUG, "jax"):
        run(Experiment(toy(), "gpm,tsb+ewc(strength=3)", ORDERINGS, seeds=2), tmp_path / "second")
        assert [r.message for r in caplog.records if "Compiling" in r.message] == []
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


@pytest.mark.slow
def test_planning_memory_compiles_the_program_that_then_trains(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(devices, "usable_cores", lambda: 2)
    experiment = Experiment(toy(), "naive", "1", seeds=2, references=False)
    jax.clear_caches()
    with caplog.at_level(logging.DEBUG, "jax"):
        run(experiment, tmp_path)
    # To begin, to train, to score, and to keep the best epoch.
    assert caplog.text.count("Compiling jit(on_each_device)") == 4


class Stop(Exception):
    pass


@pytest.mark.parametrize("updates", [3, 8, 15])
def test_an_interrupted_run_resumes_within_its_task_to_the_same_bits(small, tmp_path, updates):
    seen = []

    def stop(label, done, total):
        seen.append(done)
        if len(seen) == updates:
            raise Stop

    with pytest.raises(Stop):
        run(SMALL, tmp_path, keeping=Keeping(snapshot_seconds=0), show=stop)
    before = len(seen)
    run(SMALL, tmp_path, show=lambda label, done, total: seen.append(done))
    assert contents(tmp_path) == contents(small.folder)
    # One update to begin each command, then one for each epoch and each training: none twice.
    assert len(seen) == 2 + 5 * (SCHEDULE.epochs + 1) > before


@pytest.mark.parametrize("writes", [0, 1, 4])
def test_a_full_disk_is_reported_and_loses_nothing(small, tmp_path, monkeypatch, writes):
    save, budget = store.save_tree, iter(range(writes))

    def save_until_full(path, tree):
        if next(budget, None) is None:
            path.mkdir(parents=True)
            raise OSError(errno.ENOSPC, "No space left on device")
        save(path, tree)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"No space left.*again"):
        patch.setattr(store, "save_tree", save_until_full)
        run(SMALL, tmp_path)
    run(SMALL, tmp_path)
    assert contents(tmp_path) == contents(small.folder)


def test_more_seeds_orderings_and_methods_extend_a_run(study, small, tmp_path):
    shutil.copytree(small.folder, tmp_path, dirs_exist_ok=True)
    run(Experiment(toy(), "gpm", "1-2-3", seeds=2), tmp_path)
    cost, totals = estimate(STUDY, tmp_path, Hardware()), set()
    extended = run(STUDY, tmp_path, show=lambda label, done, total: totals.add(total))
    assert cost.trainings_left == 22 and totals == {cost.steps_left}
    ordered = [x.results.sort_values(list(x.results), ignore_index=True) for x in (extended, study)]
    pd.testing.assert_frame_equal(*ordered, check_exact=True)


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        (
            toy(schedule=dataclasses.replace(SCHEDULE, epochs=4)),
            "training/epochs was 3, and is now 4",
        ),
        (toy(*toy_data(seed=1)), "the data differs"),
        (toy(method_defaults={"gpm": {"share": 0.5}}), "gpm: share was 0.97, and is now 0.5"),
    ],
)
def test_other_changes_are_refused_by_name(small, setup, message):
    before = contents(small.folder)
    with pytest.raises(InputError, match=message):
        run(dataclasses.replace(SMALL, setup=setup), small.folder)
    assert contents(small.folder) == before


def test_a_busy_or_foreign_folder_is_refused(tmp_path):
    with locked(tmp_path, Hosts()), pytest.raises(InputError, match="Another process"):
        run(SMALL, tmp_path)
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(InputError, match="not a run's"):
        run(SMALL, tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_bases_are_dropped_when_unneeded_and_kept_on_request(study, small, tmp_path):
    kept = {path.parts[-2:] for path in study.folder.glob("notes/gpm/*/*")}
    assert kept == {(prefix, "seed_0") for prefix in ("1", "1-2", "1-2-3")}
    shutil.copytree(small.folder, tmp_path, dirs_exist_ok=True)
    unkept = small.config["orderings"][-1], 0
    with pytest.raises(InputError, match="`keep_notes=True`"):
        small.note("gpm", *unkept)
    kept = run(SMALL, tmp_path, keeping=Keeping(all_notes=True))
    assert kept.note("gpm", *unkept)["directions"]["hidden/kernel"].shape[1] == 96
    assert contents(tmp_path) == contents(small.folder)


def test_a_diverged_lane_is_reported_and_its_neighbour_is_unharmed(small, tmp_path):
    experiment = dataclasses.replace(SMALL, methods="gpm,gpm(learning_rate=1e38)")
    both = run(experiment, tmp_path, hardware=Hardware(lanes=2, vectorise=False))
    failures = pd.read_csv(tmp_path / "failures.csv", dtype=str)
    assert failures[["method", "prefix"]].to_numpy().tolist() == [["gpm(learning_rate=1e38)", "1"]]
    pd.testing.assert_frame_equal(both.results, small.results)


def test_out_of_memory_goes_on_with_fewer_lanes(study, tmp_path, monkeypatch):
    train_task, widths = Runner.train_task, []

    def with_little_memory(self, lanes, *arguments):
        widths.append(len(lanes))
        if len(lanes) > 1:
            jax.numpy.zeros(2**45).block_until_ready()
        return train_task(self, lanes, *arguments)

    monkeypatch.setattr(Runner, "train_task", with_little_memory)
    found = run(
        Experiment(toy(), "naive", "1", 5, references=False),
        tmp_path,
        hardware=Hardware(lanes=4, vectorise=False),
    )
    assert widths == [3, 1, 1, 1, 1, 1]
    assert found.scores("naive", "1", 1).equals(study.scores("naive", "1", 1))


def test_a_dry_run_counts_the_work_and_writes_nothing(study, tmp_path):
    cost = estimate(SMALL, tmp_path / "new", Hardware())
    assert (cost.trainings, cost.steps_left) == (5, 3 * (4 + 2 * 5 + 2 * 6))
    assert min(cost.lane_bytes, cost.result_bytes) > 0
    assert not (tmp_path / "new").exists()
    assert estimate(STUDY, study.folder, Hardware()).trainings_left == 0


def test_a_task_smaller_than_a_batch_is_refused_before_training(tmp_path):
    setup = toy(schedule=dataclasses.replace(SCHEDULE, batch_size=18))
    with pytest.raises(InputError, match="task 1 has 16 training utterances"):
        run(Experiment(setup), tmp_path / "new")


def test_references_are_not_set_against_a_method_trained_otherwise(tmp_path):
    run(Experiment(toy(), "naive,naive(learning_rate=0.01)", "1-2"), tmp_path / "run")
    write_report([tmp_path / "run"], tmp_path / "report")
    blank = pd.read_csv(tmp_path / "report" / "sequences.csv").set_index("method")["im"].isna()
    assert blank.to_dict() == {"naive": False, "naive(learning_rate=0.01)": True}


@pytest.mark.slow
def test_a_vectorised_sweep_matches_one_lane_at_a_time(study, tmp_path):
    experiment = Experiment(toy(), "gpm,tsb+ewc", "1-2-3", seeds=2, references=False)
    found = run(experiment, tmp_path, hardware=Hardware(lanes=2, vectorise=True))
    for method in ("gpm", "tsb+ewc"):
        scores = (each.scores(method, "1-2-3", 1) for each in (found, study))
        pd.testing.assert_frame_equal(*scores, atol=2e-3)


@pytest.mark.slow
def test_a_grid_is_vectorised_like_seeds(tmp_path, monkeypatch):
    experiment = Experiment(toy(), "ewc(strength=0|30|300),rawm(weight=0|1|2)", "1-2", 1, False)
    alone = run(experiment, tmp_path / "alone")
    train_task, widths = Runner.train_task, []

    def counted(self, lanes, *arguments):
        widths.append(len(lanes))
        return train_task(self, lanes, *arguments)

    monkeypatch.setattr(Runner, "train_task", counted)
    together = run(experiment, tmp_path / "lanes", hardware=Hardware(lanes=3, vectorise=True))
    assert widths == [1, 3, 3]
    scores = [together.scores(method, "1-2")["score"] for method in together.config["methods"]]
    expected = [alone.scores(method, "1-2")["score"] for method in alone.config["methods"]]
    np.testing.assert_allclose(scores, expected, atol=2e-3)
    assert len({tuple(each) for each in scores}) == 6
