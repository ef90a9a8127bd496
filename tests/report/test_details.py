"""What per-task EER hides, recomputed from the score files of whole runs."""

import shutil

import numpy as np
import pandas as pd
import pytest
from made_up_runs import made_up_utterances, write_scored_run
from toy import toy

import cljax
from cljax.errors import InputError
from cljax.metrics.bootstrap import resample_speakers
from cljax.metrics.detection import eer
from cljax.metrics.threshold import threshold
from cljax.report import score_files, write_report
from cljax.runs.layout import RunPaths
from cljax.runs.store import read_outcome
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment
from cljax.train.plan import Node

TASKS, ORDERINGS = ["1", "2", "3"], ["1-2-3", "3-1-2"]
UTTERANCES = made_up_utterances(TASKS)


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("cljax.report.folder.draw_figures", lambda *_: {})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    methods = ["naive", "routed", "joint"]
    return write_scored_run(tmp_path_factory.mktemp("run"), methods, UTTERANCES, ORDERINGS, 1)


@pytest.fixture(scope="module")
def report(run, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cljax.report.folder.draw_figures", lambda *_: {})
        return write_report([run], tmp_path_factory.mktemp("report"))


def scores_of(run, method, prefix):
    path = RunPaths(run).result(Node(method, tuple(prefix.split("-")), 0)) / "scores.csv"
    return UTTERANCES.join(pd.read_csv(path).drop(columns=["id", "task", "label"]))


def eer_of(rows):
    return eer(rows["score"], rows["label"])


def table_of(report, name):
    table = next(table for table in report.tables if table.name == name)
    cells = pd.DataFrame(table.rows, columns=table.header)
    return cells.set_index(list(table.header[: table.text_columns])).sort_index(), table.note


def test_errors_after_each_step_are_those_at_its_threshold(run, report):
    spoofs = [scores_of(run, "naive", prefix).query("label == 1") for prefix in ("1-2", "3-1")]
    accepted = [(rows["score"] >= 0.2).groupby(rows["task"]).mean() for rows in spoofs]
    rows = report.data["thresholds"].query("method == 'naive' and step == 1")
    rows = rows.set_index(["task", "learned"])
    assert rows["false_accept"]["1", True] == pytest.approx(np.mean([x["1"] for x in accepted]))
    assert rows["false_accept"]["3", False] == pytest.approx(accepted[0]["3"])
    assert list(rows["act_dcf"]) == pytest.approx(list(rows.eval("1.9*false_reject+false_accept")))
    cell = table_of(report, "false_accept_by_step")[0].loc[("naive", "2nd"), "1st"]
    assert cell == f"{50 * (accepted[0]['1'] + accepted[1]['3']):.2f}"


def test_final_figures_of_a_sequence(run, report):
    final = scores_of(run, "routed", "3-1-2")
    row = report.data["sequence_details"].set_index(["method", "ordering"]).loc["routed", "3-1-2"]
    assert row["pooled"] == pytest.approx(eer_of(final))
    assert row["false_reject"] == pytest.approx((final.query("label == 0")["score"] < 0.3).mean())
    early = [("3", "1"), ("3", "2"), ("3-1", "2")]
    unseen = [eer_of(scores_of(run, "routed", p).query(f"task == '{t}'")) for p, t in early]
    assert row["unseen"] == pytest.approx(np.mean(unseen))
    right = final.filter(like="routing_").to_numpy().argmax(1) == final["task"].map("312".index)
    assert row["routing"] == pytest.approx(right.mean())
    assert set(report.significance["metric"]) >= {"pooled", "act_dcf", "unseen"}


def test_eer_by_attack_is_against_the_same_tasks_genuine_speech(run, report):
    cells = table_of(report, "eer_by_attack")[0].loc["2", "synthetic"]
    for method, prefixes in (("routed", ORDERINGS), ("joint", ["1+2+3"])):
        trials = "task == '2' and attack != 'replay'"
        eers = [eer_of(scores_of(run, method, prefix).query(trials)) for prefix in prefixes]
        assert cells[method] == f"{100 * np.mean(eers):.2f}"
    assert cells["Spoofs"] == "6"


def test_the_oracle_needs_no_request_for_the_base(tmp_path):
    write_scored_run(tmp_path, ["routed"], UTTERANCES, ["3-1"], seeds=1)
    report = write_report([tmp_path], tmp_path / "report")
    experts = [scores_of(tmp_path, "naive", p).query(f"task == '{p[-1]}'") for p in ("3", "3-1")]
    cell = table_of(report, "oracle")[0].loc["routed", "Oracle AE"]
    assert cell == f"{100 * np.mean([*map(eer_of, experts)]):.2f}"
    spoofs = scores_of(tmp_path, "routed", "3-1").query("task == '1' and label == 1")
    cell = table_of(report, "routing")[0].loc[("routed", "spoofed"), "1"]
    assert cell == f"{100 * (spoofs['routing_1'] > 0.5).mean():.2f}"
    assert any("no ordering learns" in warning for warning in report.warnings)


def test_intervals_are_percentiles_of_the_ae_of_resampled_speakers(run, report):
    codes = [pd.factorize(UTTERANCES[name])[0] for name in ("task", "speaker")]
    tasks = resample_speakers(*codes, UTTERANCES["label"].to_numpy())

    def draws(method):
        models = [scores_of(run, method, prefix)["score"].to_numpy() for prefix in ORDERINGS]
        eers = [
            [eer(x[rows].repeat(n), labels.repeat(n)) for n in picks.astype(int)[:, clusters]]
            for x in models
            for rows, labels, clusters, picks in tasks
        ]
        return np.mean(eers, axis=0)

    routed, row = draws("routed"), report.data["bootstrap"].set_index("method").loc["routed"]
    assert [row["low"], row["high"]] == pytest.approx(np.percentile(routed, [2.5, 97.5]))
    paired = np.percentile(routed - draws("naive"), [2.5, 97.5])
    assert [row["difference_low"], row["difference_high"]] == pytest.approx(paired)
    assert "test set: 2. So few" in table_of(report, "bootstrap")[1]


def test_a_large_run_reads_a_sample_but_keeps_the_ae_of_all(run, report, tmp_path, monkeypatch):
    monkeypatch.setattr(score_files, "WORK_LIMIT", 1)
    sampled = write_report([run], tmp_path)
    rows = sampled.data["bootstrap"]
    assert rows[["n", "resampled"]].to_numpy().tolist() == [[2, 1], [2, 1]]
    assert list(rows["ae"]) == list(report.data["bootstrap"]["ae"])
    assert "fewer than n" in table_of(sampled, "bootstrap")[1]


def test_overlapping_runs_count_each_sequence_once(run, report, tmp_path):
    merged = write_report([run, shutil.copytree(run, tmp_path / "copy")], tmp_path / "out")
    for name, table in report.data.items():
        pd.testing.assert_frame_equal(merged.data[name], table)


def test_what_a_run_lacks_is_left_out_and_what_is_damaged_is_named(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    (copy / "utterances.csv").unlink()
    decisions = pd.read_csv(copy / "decisions.csv").query("ordering != '1-2-3'")
    decisions.to_csv(copy / "decisions.csv", index=False)
    report = write_report([copy], tmp_path / "out")
    assert "bootstrap" not in report.data and "det_curves" in report.data
    assert "cover 2 of 4 sequences" in report.warnings[0]
    (copy / "trainings/naive/1-2-3/seed_0/scores.csv").write_text("id,task,label,score\n")
    with pytest.raises(InputError, match=r"scores\.csv"):
        write_report([copy], tmp_path / "out")
    (copy / "decisions.csv").write_text("method;ordering\n")
    with pytest.raises(InputError, match=r"decisions\.csv has no 'method'.*again"):
        write_report([copy], tmp_path / "out")


def test_a_trained_run_is_judged_at_the_threshold_of_its_dev_scores(tmp_path):
    run_experiment(Experiment(toy(), "naive", "2-1", references=False), tmp_path)
    outcomes = [read_outcome(RunPaths(tmp_path), Node("naive", p, 0)) for p in [("2",), ("2", "1")]]
    fixed = threshold([outcome["dev_summary"] for outcome in outcomes])
    scores = cljax.load_run(tmp_path).scores("naive", "2-1").query("task == '2'")
    accepted = (scores["score"] >= fixed).groupby(scores["label"]).mean()
    rows = write_report([tmp_path], tmp_path / "report").data["thresholds"]
    row = rows.set_index(["step", "task"]).loc[1, "2"]
    assert [1 - row["false_reject"], row["false_accept"]] == pytest.approx(list(accepted))
