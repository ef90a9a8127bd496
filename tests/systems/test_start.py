"""A published detector as a run's first task."""

import dataclasses

import chex
import pytest
from toy import toy, toy_data

import cljax
from cljax.errors import InputError
from cljax.report import write_report
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """An ordinary run, whose first task stands for what someone has published."""
    folder = tmp_path_factory.mktemp("whole")
    run_experiment(Experiment(toy(), "lwf,ewc", references=False), folder)
    return cljax.load_run(folder)


def starting_from(state, heard):
    table, points = toy_data()
    table = table.replace({"task": {"1": "published"}})
    kept = heard | (table["task"] != "published").to_numpy()
    return dataclasses.replace(toy(table[kept].reset_index(drop=True), points[kept]), start=state)


@pytest.mark.slow
def test_with_its_recordings_it_is_protected_as_if_it_had_been_trained(whole, tmp_path):
    setup = starting_from(whole.state("ewc", "1"), heard=True)
    run_experiment(Experiment(setup, "ewc", "all"), tmp_path)
    run = cljax.load_run(tmp_path)
    assert run.spec.orderings == ["published-2-3", "published-3-2"]
    assert run.threshold("ewc", "published") == whole.threshold("ewc", "1")
    chex.assert_trees_all_close(
        run.params("ewc", "published-2-3"), whole.params("ewc", "1-2-3"), atol=1e-4
    )
    assert write_report([tmp_path], tmp_path / "report").data["sequences"]["im"].notna().all()


@pytest.mark.slow
def test_without_them_lwf_still_has_it_for_a_teacher(whole, tmp_path):
    setup = starting_from(whole.state("lwf", "1"), heard=False)
    run_experiment(Experiment(setup, "lwf,lwf(weight=2),naive"), tmp_path)
    run = cljax.load_run(tmp_path)
    chex.assert_trees_all_equal(run.params("lwf", "published-2-3"), whole.params("lwf", "1-2-3"))
    assert "threshold" not in run.find("lwf", "published").outcome
    assert "threshold" in run.find("lwf").outcome

    report = write_report([tmp_path], tmp_path / "report")
    eers = whole.results.query("method == 'lwf' and task in ['2', '3']").groupby("step")["eer"]
    sequences = report.data["sequences"].set_index("method")
    assert sequences.loc["lwf", "ae"] == pytest.approx(eers.mean()[2])
    assert sequences["im"].notna().all() and report.data["choices"]["chosen"].sum() == 1
    (final,) = (table for table in report.tables if table.name == "final_eer")
    (before,) = (row for row in final.rows if row[0] == "published")
    assert float(before[3]) == pytest.approx(100 * eers.mean()[0], abs=0.01)


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        *((name, "needs recordings") for name in ("ewc", "gpm", "owm", "routed", "rego")),
        ("analytic", "own way of learning a first task"),
    ],
)
def test_a_method_that_could_not_protect_it_is_refused(whole, method, cause, tmp_path):
    setup = starting_from(whole.state("ewc", "1"), heard=False)
    with pytest.raises(InputError, match=cause):
        run_experiment(Experiment(setup, method), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_other_weights_do_not_go_on_with_the_run(whole, tmp_path):
    first, other = (starting_from(whole.state("ewc", x), heard=False) for x in ("1", "1-2"))
    run_experiment(Experiment(first, references=False), tmp_path)
    with pytest.raises(InputError, match="started from other weights"):
        run_experiment(Experiment(other, references=False), tmp_path)
