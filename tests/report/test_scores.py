"""Costs, histograms, worst files and counts, recomputed from the score files."""

import html
import json

import numpy as np
import pandas as pd
import pytest
from made_up_runs import made_up_utterances, write_scored_run

from cljax.report import write_report
from cljax.runs.results import read_written

AWKWARD = r"=<b>50%_&\input{x}"
UTTERANCES = made_up_utterances(["a", "b", "wild"], per_task=40)
UTTERANCES["id"] = AWKWARD + UTTERANCES["id"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = {"tasks": ["a", "b"], "unseen_tasks": ["wild"], "task_titles": {"wild": "<i>_#"}}
    folder, methods = tmp_path_factory.mktemp("run"), ["naive", "joint"]
    return write_scored_run(folder, methods, UTTERANCES, ["b-a", "a-b"], own_data=True, **config)


@pytest.fixture(scope="module", autouse=True)
def no_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cljax.report.folder.draw_figures", lambda *_: {})
        yield


@pytest.fixture(scope="module")
def report(run, tmp_path_factory):
    return write_report([run], tmp_path_factory.mktemp("report"))


def scores_of(run, model="naive/b-a", seed=0):
    return read_written(run / f"trainings/{model}/seed_{seed}/scores.csv")


def costs_of(rows):
    genuine, spoofs = (rows.score[rows.label == label].to_numpy() for label in (0, 1))
    cuts = [*rows.score, np.inf]
    least = min(1.9 * np.mean(genuine < cut) + np.mean(spoofs >= cut) for cut in cuts)
    return least, (np.log2(1 + np.exp(-genuine)).mean() + np.log2(1 + np.exp(spoofs)).mean()) / 2


def test_costs_are_means_over_the_final_models(run, report):
    costs = report.data["detection_costs"].set_index(["method", "task"])
    for method, orderings in {"naive": ["a-b", "b-a"], "joint": ["a+b"]}.items():
        finals = [scores_of(run, f"{method}/{x}", seed) for x in orderings for seed in (0, 1)]
        for task, held in {"a": ["a"], "wild": ["wild"], "pooled": ["a", "b"]}.items():
            expected = np.mean([costs_of(x[x.task.isin(held)]) for x in finals], axis=0)
            found = costs.loc[(method, task), ["models", "min_dcf", "cllr"]].tolist()
            assert found == pytest.approx([len(finals), *expected])
    table = next(table for table in report.tables if table.name == "detection_costs")
    cells = dict(zip(table.header, table.rows[0], strict=True))
    assert cells["Mean"] == f"{costs.min_dcf['naive'][['a', 'b']].mean():.3f}"
    assert cells["<i>_# (unseen)"] == f"{costs.min_dcf['naive', 'wild']:.3f}"


def test_histograms_count_every_score_of_the_first_model(run, report):
    bins, scores = report.data["score_histograms"].query("method == 'naive'"), scores_of(run)
    assert bins[["ordering", "seed", "threshold"]].drop_duplicates().values.tolist() == [
        ["b-a", 0, 0.2]
    ]
    for row in bins.itertuples():
        own = scores[(scores.task == "wild") == (row.tasks == "unseen")]
        inside = own.label[own.score.between(row.low, row.high)]
        assert [row.genuine, row.spoofed] == np.bincount(inside, minlength=2).tolist()
    assert bins.genuine.sum() + bins.spoofed.sum() == len(scores)


def test_the_worst_files_are_listed_and_their_names_stay_text(run, report):
    ranked = scores_of(run).sort_values("score")
    listed = read_written(report.folder / "worst_files.csv", others="str")
    listed = listed.query("method == 'naive' and task == 'wild'")
    genuine, spoofs = (ranked.query(f"task == 'wild' and label == {x}").id for x in (0, 1))
    assert listed.id.tolist() == [*genuine[:10], *spoofs[::-1][:10]]
    worst = ranked.query("task != 'wild' and label == 0").iloc[0]
    table = next(table for table in report.tables if table.name == "worst_files")
    assert table.rows[0][2:] == [worst.task, worst.id, "genuine", "wrong", f"{worst.score:.3f}"]
    assert f",'{AWKWARD}" in (report.folder / "worst_files.csv").read_text()
    page = (report.folder / "report.html").read_text()
    assert html.escape(worst.id) in page and "<b>" not in page and "<i>" not in page
    latex = (report.folder / "worst_files.tex").read_text()
    assert r"50\%\_\&\textbackslash{}input\{x\}" in latex and r"\_\# (unseen)" in latex


def test_counts_come_from_the_configuration_or_else_the_test_rows(run, report, tmp_path):
    assert report.data["split_counts"].iloc[:, :4].values.tolist() == [
        [task, "test", 20, 20] for task in ("a", "b", "wild")
    ]
    config = json.loads((run / "config.json").read_text())
    counts = {"a": {"test": [20, 20], "train": [1500, 7]}, "wild": {"test": [20, 20]}}
    (run / "config.json").write_text(json.dumps(config | {"split_counts": counts}))
    table = next(x for x in write_report([run], tmp_path).tables if x.name == "split_counts")
    assert table.rows == [["a", "1,500 + 7", "", "20 + 20"], ["<i>_# (unseen)", "", "", "20 + 20"]]
    assert pd.read_csv(tmp_path / "split_counts.csv").split.tolist() == ["train", "test", "test"]
