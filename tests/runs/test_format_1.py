"""A run of format version 1, which every later version must open. Never write it anew.

It is `ewc` with a tiny M-ALRAD, on tasks 1 and 2 of `tiny_recordings.write_recordings`.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tiny_recordings import (
    RATE_HZ,
    SAMPLES,
    SCHEDULE,
    SIZES,
    clip,
    content,
    exported_scores,
    manifest,
    write_recordings,
)

from cljax import Detector, load_run
from cljax.cli import main
from cljax.data.audio import Preprocessing
from cljax.data.manifest import read_manifest
from cljax.optim.paths import by_path
from cljax.runs.spec import RunSpec
from cljax.sweeps.experiment import Experiment, Setup
from cljax.sweeps.folder import run_experiment
from cljax.systems.malrad import MAlradSystem

STORED = Path(__file__).parents[1] / "fixtures" / "run-format-1"
THRESHOLD = -0.6215598165988923


@pytest.fixture
def folder(tmp_path):
    copy = shutil.copytree(STORED, tmp_path / "run")
    before = content(copy)
    yield copy
    assert content(copy) == before


def test_its_tables_states_and_notes_open(folder):
    run = load_run(folder)
    assert json.loads((folder / "config.json").read_text())["format_version"] == 1
    assert (run.spec.system, run.config["benchmark"]) == ("malrad", "remasc")
    assert run.results.task.tolist() == ["1", "2", "pooled"] * 2 and not run.results.eer.any()
    assert (
        run.history.groupby("prefix").selected.agg(["size", "sum"]).to_numpy().tolist()
        == [[4, 1]] * 2
    )
    scores = run.scores("ewc", "1-2")
    assert scores.id.tolist() == run.utterances.id.tolist()
    assert scores.score[:2].tolist() == pytest.approx([-0.551587, -0.70900935])
    assert run.threshold("ewc", "1-2") == THRESHOLD
    first, anchor = by_path(run.state("ewc", "1").params), run.state("ewc", "1-2").memory["anchor"]
    np.testing.assert_equal(anchor, first)
    for prefix in ("1", "1-2"):
        fisher = run.note("ewc", prefix)["fisher"]
        assert {p: x.shape for p, x in fisher.items()} == {p: x.shape for p, x in first.items()}
        assert min(x.min() for x in fisher.values()) >= 0 < fisher["output/kernel"].sum()


def test_its_detector_gives_the_stored_scores(folder, tmp_path):
    rows = write_recordings(tmp_path, (1, 2))
    listed, out = manifest(rows[rows.split == "test"], tmp_path / "test.csv"), tmp_path / "out.csv"
    main(["score", str(folder), str(listed), "--out", str(out)])
    found, stored = pd.read_csv(out), load_run(folder).scores("ewc", "1-2")
    np.testing.assert_allclose(found.score, stored.score, atol=1e-4)
    assert found.decision.tolist() == ["genuine", "spoof"] * 8
    assert Detector.from_run(folder).threshold == THRESHOLD


def test_it_makes_a_report(folder, tmp_path):
    main(["report", str(folder), "--out", str(tmp_path / "report")])
    sequences = pd.read_csv(tmp_path / "report" / "sequences.csv")
    assert sequences[["method", "ordering", "ae"]].to_numpy().tolist() == [["ewc", "1-2", 0]]


@pytest.mark.slow
def test_the_same_experiment_goes_on_and_extends_it(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    corpus = read_manifest(manifest(write_recordings(tmp_path, (1, 2)), tmp_path / "all.csv"))
    setup = Setup(
        dataclasses.replace(corpus, simulated=True),
        MAlradSystem(
            SIZES,
            Preprocessing(RATE_HZ, SAMPLES, microphones=2),
            dataclasses.replace(SCHEDULE, epochs=4),
        ),
        RunSpec(benchmark="remasc", task_titles={"1": "outdoor", "2": "quiet room"}),
    )
    shutil.rmtree(folder / "trainings/ewc")
    before = content(folder / "trainings")
    run_experiment(Experiment(setup, "ewc", seeds=2, references=False), folder)
    assert content(folder / "trainings").items() > before.items()
    run, stored = load_run(folder), load_run(STORED).scores("ewc", "1-2")
    np.testing.assert_allclose(run.scores("ewc", "1-2").score, stored.score, atol=1e-3)
    assert run.results.groupby("seed").size().tolist() == [6, 6]


@pytest.mark.slow
def test_an_update_keeps_its_steps_and_is_anchored_to_its_weights(folder, tmp_path):
    table, out = manifest(write_recordings(tmp_path), tmp_path / "all.csv"), tmp_path / "new"
    main(["update", str(folder), str(table), "--out", str(out)])
    old, new = load_run(folder), load_run(out)
    np.testing.assert_equal(
        new.state("ewc", "1-2-3").memory["anchor"], by_path(old.params("ewc", "1-2"))
    )
    assert new.threshold("ewc", "1-2") == THRESHOLD
    rescored = new.scores("ewc", "1-2").query("task != '3'")
    np.testing.assert_allclose(rescored.score, old.scores("ewc", "1-2").score, atol=1e-4)


def test_its_exported_program_gives_the_stored_scores(folder, tmp_path):
    clips = [clip(1, number % 2, number).T for number in range(16, 24)]
    found = exported_scores(folder, tmp_path / "exported", clips)
    np.testing.assert_allclose(found, load_run(folder).scores("ewc", "1-2").score[:8], atol=1e-4)
