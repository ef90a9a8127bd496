import dataclasses
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from toy import toy, toy_data

import cljax
from cljax.errors import InputError
from cljax.metrics.detection import eer
from cljax.report import write_report
from cljax.runs.results import read_eers
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment
from cljax.train.sweep import Sweep

GRID = Experiment(toy(), "naive,ewc(strength=0|30|3000)", "2-1-3", seeds=2, references=False)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    run_experiment(GRID, folder)
    return folder


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("cljax.report.folder.draw_figures", lambda *_: {})


def test_dev_results_are_the_final_models_on_every_task(grid):
    dev, run, problem = read_eers(grid / "dev_results.csv"), cljax.load_run(grid), toy().problem()
    assert len(dev) == 3 * 2 * 3 and set(dev["step"]) == {2} and "naive" not in set(dev["method"])
    for row in dev.itertuples():
        split = problem.split("dev", [row.task], ())
        state = run.state(row.method, "2-1-3", row.seed)
        logits = problem.network(state, split.read(np.arange(len(split))), None)[0].logits
        assert row.eer == pytest.approx(eer(logits[:, 0] - logits[:, 1], split.labels))


def test_test_audio_cannot_change_the_choice(grid, tmp_path):
    table, points = toy_data()
    points[table["split"] == "test"] *= -3
    run_experiment(dataclasses.replace(GRID, setup=toy(table, points)), tmp_path / "run")
    before = write_report([grid], tmp_path / "before")
    after = write_report([tmp_path / "run"], tmp_path / "after")
    assert before.choices["chosen"].sum() == 1 and before.choices["dev_eer"].nunique() > 1
    pd.testing.assert_frame_equal(before.choices, after.choices)
    best_on_test = [x.sequences.groupby("method")["ae"].mean().idxmin() for x in (before, after)]
    assert best_on_test[0] != best_on_test[1]


def test_a_grid_grown_by_later_commands_equals_one_run_at_once(grid, tmp_path, monkeypatch):
    run_experiment(dataclasses.replace(GRID, methods="naive,ewc(strength=0)"), tmp_path)
    assert not (tmp_path / "dev_results.csv").exists(), "without a grid, nothing more is scored"
    run_experiment(dataclasses.replace(GRID, methods="ewc(strength=30|3000)"), tmp_path)
    monkeypatch.delattr(Sweep, "score")
    run_experiment(GRID, tmp_path)
    for name in ("dev_results.csv", "results.csv"):
        assert (tmp_path / name).read_bytes() == (grid / name).read_bytes()


def test_a_grids_detector_is_the_setting_that_dev_data_chose(grid, tmp_path):
    def choose(folder, *choice):
        return cljax.load_run(folder).find(*choice)

    run = shutil.copytree(grid, tmp_path / "run")
    config = json.loads((run / "config.json").read_text())
    reverse = dict(reversed(config["method_definitions"].items()))
    (run / "config.json").write_text(json.dumps(config | {"method_definitions": reverse}))
    dev = read_eers(run / "dev_results.csv")
    for best in dev["method"].unique():
        dev.assign(eer=0.5 - 0.1 * (dev["method"] == best)).to_csv(run / "dev_results.csv")
        assert choose(run).sequence.name == choose(run, "ewc", "2", 1).sequence.name == best
        assert choose(run, "ewc(strength=30)").sequence.name == "ewc(strength=30)"
    assert choose(grid).sequence.name == "naive"
    (run / "dev_results.csv").unlink()
    with pytest.raises(InputError, match="no dev results by which to choose"):
        choose(run)
