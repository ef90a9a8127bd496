"""Tasks with only test rows, which are scored after every step and change nothing else."""

import shutil

import numpy as np
import pandas as pd
import pytest
from own_recordings import manifest_rows, write_manifest
from tiny_recordings import manifest, train, use_cheap_model, write_recordings

from cljax import load_run
from cljax.cli import main
from cljax.data.manifest import read_manifest
from cljax.errors import InputError
from cljax.metrics.detection import eer
from cljax.report import write_report
from cljax.sweeps.leaks import check_leaks

METHODS = "ewc(strength=1|100)"


@pytest.fixture(scope="module", autouse=True)
def cheap():
    with pytest.MonkeyPatch.context() as patch:
        use_cheap_model(patch)
        patch.setattr("cljax.report.folder.draw_figures", lambda *_: {})
        yield


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("unseen")


@pytest.fixture(scope="module")
def rows(home):
    """Task 3 has only test rows, of which a third have the wrong label."""
    rows = write_recordings(home)
    rows.loc[(rows.task == 3) & (rows.split == "dev"), "label"] ^= 1
    return rows.assign(split=rows.split.mask(rows.task == 3, "test"), attack="tone")


@pytest.fixture(scope="module")
def run(home, rows):
    return train(manifest(rows, home / "all.csv"), home / "run", METHODS, "all", references=True)


@pytest.mark.slow
def test_an_unseen_task_changes_no_other_figure(home, rows, run):
    listed = manifest(rows[rows.task < 3], home / "two.csv")
    without = train(listed, home / "without", METHODS, "all", references=True)
    assert load_run(run).spec.orderings == ["1-2", "2-1"]
    for name in ("results", "decisions", "dev_results"):
        ours = pd.read_csv(run / f"{name}.csv", dtype=str).query("task != '3'")
        assert ours.reset_index(drop=True).equals(pd.read_csv(without / f"{name}.csv", dtype=str))
    ours, theirs = (write_report([x], home / f"of_{x.name}").data for x in (run, without))
    for name in ("sequences", "sequence_details", "summary", "choices", "unseen", "det_curves"):
        pd.testing.assert_frame_equal(ours[name], theirs[name])
    assert "unseen_tasks" not in theirs


def test_it_is_reported_after_every_step(home, run):
    report, opened, method = write_report([run], home / "report"), load_run(run), "ewc(strength=1)"
    means = report.data["unseen_tasks"].query("method == @method").set_index("step")
    for step, prefixes in enumerate([("1", "2"), ("1-2", "2-1")]):
        scored = {x: opened.scores(method, x).query("task == '3'") for x in prefixes}
        expected = np.mean([eer(x.score, x.label) for x in scored.values()])
        assert means.eer[step] == pytest.approx(expected) and expected > 0
        accepted = [x.score[x.label == 1] >= opened.threshold(method, p) for p, x in scored.items()]
        assert means.false_accept[step] == pytest.approx(np.mean(accepted))
    tables = {table.name: table for table in report.tables}
    final = tables["unseen_tasks"]
    assert final.is_main and [row[1] for row in final.rows][::2] == [method, "joint"]
    assert final.rows[0][3].startswith(f"{100 * expected:.2f}")
    assert tables["eer_by_attack"].rows[-1][:3] == ["3 (unseen)", "tone", "12"]


def test_it_is_in_no_ordering_and_cannot_leave_a_run(home, rows, run):
    with pytest.raises(InputError, match="Arrange the tasks 1, 2,"):
        train(home / "all.csv", home / "new", "naive", "1-2-3")
    with pytest.raises(InputError, match=r"unseen_tasks was \['3'\], and is now \[\]"):
        train(manifest(rows[rows.task < 3], home / "two.csv"), run, METHODS)


def test_a_copy_of_a_training_file_in_it_is_refused(home, rows):
    shutil.copy(home / rows.path[0], home / "copy.wav")
    leaky = rows.assign(path=rows.path.mask(rows.id == "3_00", "copy.wav"))
    with pytest.raises(InputError, match=r"\(train\) is .*copy.wav \(test\)"):
        train(manifest(leaky, home / "leaky.csv"), home / "leaky", "naive")


@pytest.mark.slow
def test_an_update_scores_it_after_the_earlier_steps_too(home, rows, run, capsys):
    method = "ewc(strength=1)"
    new = manifest(rows[rows.task == 2], home / "2.csv")
    wild = manifest(rows[rows.task == 3].drop(columns="split"), home / "wild.csv")
    choice = ["--method", method, "--ordering", "1", "--test-on", str(wild)]
    main(["update", str(run), str(new), "--out", str(home / "updated"), *choice])
    ours, theirs = (
        load_run(x).results.query(f"task == '3' and ordering == '1-2' and method == '{method}'")
        for x in (home / "updated", run)
    )
    assert ours.eer.tolist() == theirs.eer.tolist() and len(ours) == 2
    assert f"unseen task 3: {ours.eer.iloc[1]:.2%}" in capsys.readouterr().out
    report = write_report([home / "updated"], home / "of_update")
    assert report.data["unseen_tasks"].eer.tolist() == ours.eer.tolist()
    assert load_run(home / "updated").spec.split_counts == {
        "1": {"train": [4, 4], "dev": [4, 4]},
        "2": {"train": [4, 4], "dev": [4, 4], "test": [4, 4]},
        "3": {"test": [12, 12]},
    }


def test_a_corpus_to_test_on_leaves_the_training_rows_as_they_are(tmp_path):
    rows = manifest_rows("a").drop(columns="task")
    own = write_manifest(tmp_path, rows)
    wild = rows.rename(columns={"path": "file"}).replace("bonafide", "bona-fide")
    folder = write_manifest(tmp_path / "release_in_the_wild", wild, "meta.csv").parent
    parted = rows.assign(split=np.repeat(["train", "dev", "eval"], 4))
    others = [folder, write_manifest(tmp_path / "more", parted, "parted.csv")]
    alone, corpus = read_manifest(own), read_manifest(own, test_on=others)
    assert (corpus.tasks, corpus.unseen_tasks) == (("1",), ("release_in_the_wild", "parted"))
    pd.testing.assert_frame_equal(corpus.table[: len(rows)], alone.table)
    assert corpus.split_counts["release_in_the_wild"] == {"test": [6, 6]}
    assert corpus.split_counts["parted"] == {"test": [2, 2]}
    assert "8 files outside the test split" in corpus.remarks[0]


def test_an_attack_with_only_test_rows_meets_the_genuine_test_rows(tmp_path):
    rows = manifest_rows("a").assign(split=np.repeat(["train", "dev", "test"], 4))
    rows["task"] = np.where(rows.label == "spoof", "old", "-")
    rows.loc[11, "task"] = "new"
    corpus = read_manifest(write_manifest(tmp_path, rows))
    assert (corpus.tasks, corpus.unseen_tasks) == (("old",), ("new",))
    assert corpus.split_counts["new"] == {"test": [2, 1]}


def test_what_cannot_be_unseen_is_refused(tmp_path):
    rows = manifest_rows("ab").assign(split=np.repeat(["", "test"], 12))
    unseen = write_manifest(tmp_path, rows[12:], "unseen.csv")
    for cause, (listed, test_on) in {
        "only test rows, so there is nothing to learn": (rows[12:], ()),
        "task b has no genuine utterances in its test": (rows.drop(range(12, 24, 2)), ()),
        "its task 'b' is also in a manifest to train on": (rows[:12].assign(task="b"), unseen),
    }.items():
        with pytest.raises(InputError, match=cause):
            read_manifest(write_manifest(tmp_path, listed), test_on=test_on)


def test_an_unseen_tasks_known_speakers_are_no_caveat_on_the_learned_ones(tmp_path):
    rows = write_recordings(tmp_path, (1, 2))
    rows["speaker"] = rows["split"].where(rows["task"] == 1, "train")
    rows = rows[(rows["task"] == 1) | (rows["split"] == "test")]
    checked = check_leaks(read_manifest(manifest(rows, tmp_path / "all.csv")), tmp_path / "run")
    assert checked.shared_speakers == 0
    assert [remark[:32] for remark in checked.remarks] == ["The unseen task 2 has 1 speakers"]


def test_a_corpus_to_test_on_renames_no_learned_task(tmp_path):
    rows = write_recordings(tmp_path, (1, 2, 3))
    rows["path"] = "../" + rows["path"]
    *learned, tested = (
        manifest(rows[rows["task"] == task].drop(columns="task"), tmp_path / f"task_{task}" / name)
        for task, name in ((1, "meta.csv"), (2, "car.csv"), (3, "meta.csv"))
    )
    assert read_manifest(learned, test_on=tested).tasks == ("meta", "car")
