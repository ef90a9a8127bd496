import json
import shutil

import chex
import numpy as np
import pandas as pd
import pytest
from tiny_recordings import (
    RATE_HZ,
    SAMPLES,
    clip,
    content,
    exported_scores,
    manifest,
    train,
    use_cheap_model,
    write_recordings,
)

from cljax import Detector, load_run
from cljax.cli import main
from cljax.data.audio import Preprocessing
from cljax.data.listings import Reading
from cljax.runs.store import RunStore
from cljax.sweeps.leaks import HEARD_FILE
from cljax.sweeps.update import read_new_task

METHODS = [
    "naive",
    "ewc(decay=1)",
    "gpm",
    "tsb",
    "ewc+routed",
    "routed",
    "analytic(units=16)",
    "lda",
]
SLOW = [pytest.param(method, marks=pytest.mark.slow) for method in METHODS[2:]]


@pytest.fixture(autouse=True)
def cheap_model(monkeypatch):
    use_cheap_model(monkeypatch)


@pytest.fixture
def rows(tmp_path):
    return write_recordings(tmp_path)


def update(run, table, out, *options):
    main(["update", str(run), str(table), "--out", str(out), *options])
    return out


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        update(*arguments)
    assert stopped.value.code == 2
    return capsys.readouterr().err


def assert_same_detector(ours, theirs):
    chex.assert_trees_all_equal(ours.state, theirs.state)
    assert ours.threshold == theirs.threshold is not None


@pytest.mark.parametrize("method", METHODS[:2] + SLOW)
@pytest.mark.slow
def test_two_updates_without_old_audio_equal_training_in_one_go(method, rows, tmp_path):
    whole = train(manifest(rows, tmp_path / "all.csv"), tmp_path / "whole", method, seeds=2)
    first = manifest(rows[rows.task == 1], tmp_path / "1.csv")
    run = train(first, tmp_path / "after_1", method, seeds=2)
    for task in (2, 3):
        shutil.rmtree(tmp_path / f"task_{task - 1}")
        table = manifest(rows[rows.task == task].drop(columns="task"), tmp_path / "new.csv")
        choice = ["--seed", "1"] * (task == 2)
        before, new = content(run), update(run, table, tmp_path / f"after_{task}", *choice)
        assert content(run) == before
        shutil.rmtree(run)
        run = new
    assert_same_detector(Detector.from_run(run), Detector.from_run(whole, seed=1))
    clips = np.array([clip(task, 1, 0).T for task in (1, 2, 3)])
    exported = exported_scores(run, tmp_path / "exported", clips)
    np.testing.assert_allclose(exported, Detector.from_run(run).scores(clips), atol=1e-4)
    ours, theirs = (load_run(folder).results.query("task != 'pooled'") for folder in (run, whole))
    assert ours.merge(theirs).equals(ours.reset_index(drop=True))
    measured = {(0, "1"), (0, "2"), (1, "2"), (0, "3"), (1, "3"), (2, "3")}
    assert set(zip(ours.step, ours.task, strict=True)) == measured


@pytest.mark.parametrize("listed", ["all rows", "test rows"])
@pytest.mark.slow
def test_with_the_old_test_sets_the_tables_are_those_of_one_go(listed, rows, tmp_path, monkeypatch):
    monkeypatch.setattr("cljax.report.folder.draw_figures", lambda *_, **__: {})
    whole = train(manifest(rows, tmp_path / "all.csv"), tmp_path / "whole", "ewc")
    old = train(manifest(rows[rows.task < 3], tmp_path / "old.csv"), tmp_path / "old", "ewc")
    gone = (rows.task < 3) & (rows.split != "test")
    for path in rows.path[gone]:
        (tmp_path / path).unlink()
    table = manifest(rows if listed == "all rows" else rows[~gone], tmp_path / "new.csv")
    new = update(old, table, tmp_path / "new")
    for name in ("results.csv", "history.csv", "utterances.csv", "decisions.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(new / name), pd.read_csv(whole / name))
    pd.testing.assert_frame_equal(*(load_run(x).scores("ewc", "1-2") for x in (new, whole)))
    main(["report", str(new), "--out", str(tmp_path / "report")])
    assert pd.read_csv(tmp_path / "report" / "sequences.csv").ordering.tolist() == ["1-2-3"]


def test_a_stopped_update_resumes_with_the_runs_own_settings(rows, tmp_path, monkeypatch, capsys):
    defaults = {"ewc": {"strength": 3.0}}
    with monkeypatch.context() as patch:
        patch.setattr("cljax.systems.System.method_defaults", defaults)
        whole = train(manifest(rows, tmp_path / "all.csv"), tmp_path / "whole", "ewc", "2-1")
    with monkeypatch.context() as patch:
        patch.setattr(RunStore, "flush", lambda _: (_ for _ in ()).throw(KeyboardInterrupt))
        arguments = whole, tmp_path / "all.csv", tmp_path / "new", "--ordering", "2", "--task", "1"
        with pytest.raises(SystemExit):
            update(*arguments)
    assert_same_detector(Detector.from_run(update(*arguments)), Detector.from_run(whole))
    assert "other settings" in refusal(capsys, *arguments[:-1], "3")
    assert json.loads((tmp_path / "new" / "config.json").read_text())["orderings"] == ["2-1"]


def test_what_cannot_be_updated_is_refused_before_anything_is_written(rows, tmp_path, capsys):
    everything, new = manifest(rows, tmp_path / "all.csv"), tmp_path / "new"
    run = train(everything, tmp_path / "run", "ewc", "1-2,2-1", references=True)
    known = manifest(rows[rows.task == 2], tmp_path / "2.csv")
    small = manifest(rows[rows.task == 3].iloc[6:], tmp_path / "3.csv")
    before = content(run)
    for cause, arguments in {
        "--keep-notes": (everything, new, "--ordering", "2-1"),
        "Give --task one of '2', '3'": (everything, new, "--ordering", "1"),
        "its own name": (known, new),
        "is a reference": (known, new, "--method", "single"),
        "less than a batch": (small, new, "--ordering", "1"),
        "outside it": (known, run / "inside", "--ordering", "1"),
    }.items():
        assert cause in refusal(capsys, run, *arguments)
    assert content(run) == before and not new.exists()


def test_an_update_without_old_test_sets_makes_a_report(rows, tmp_path, capsys):
    old = train(manifest(rows[rows.task == 1], tmp_path / "1.csv"), tmp_path / "old", "ewc")
    new = update(old, manifest(rows[rows.task == 2], tmp_path / "2.csv"), tmp_path / "new")
    main(["report", str(new), "--out", str(tmp_path / "report")])
    assert "Incomplete sequences left out: 1" in capsys.readouterr().out
    learned = load_run(new).results.query("step == 1 and task == '2'").eer.item()
    assert f"| ewc | 2 |  | {100 * learned:.2f} |" in (tmp_path / "report/report.md").read_text()


def test_old_test_rows_that_are_gone_or_may_have_been_trained_on_are_left_out(rows, tmp_path):
    first = manifest(rows[rows.task == 1], tmp_path / "1.csv")
    fitting = Preprocessing(RATE_HZ, SAMPLES, microphones=3, fit_channels=True)
    saved = load_run(train(first, tmp_path / "old", "naive", preprocessing=fitting)).find()
    (saved.folder / HEARD_FILE).unlink()  # As in a run of format 1.
    (tmp_path / rows.path[23]).unlink()
    rows.loc[0, "split"] = "test"
    corpus = read_new_task(
        saved, manifest(rows[rows.task < 3], tmp_path / "new.csv"), None, Reading()
    )
    assert corpus.table.query("task == '1'").id.tolist() == rows.id[16:23].tolist()
    gone, trained_on, unchecked, channels = corpus.remarks
    assert gone.startswith("1 test recordings") and "some files have 2" in channels
    assert "'1_00', are left out" in trained_on and "cannot be found" in unchecked
