import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from made_up_runs import made_up_results, write_run
from matplotlib.figure import Figure
from rich.console import Console
from scipy import stats

from cljax.cli.report import Options, run
from cljax.errors import InputError
from cljax.report import folder, print_report, write_report
from cljax.runs.former import FORMAT_VERSION
from cljax.runs.results import read_results, to_csv

RESULTS = made_up_results()
KEY = ["method", "ordering", "seed"]


@pytest.fixture
def report_of(tmp_path, monkeypatch):
    """Reports without figures, which take most of the time."""
    monkeypatch.setattr(folder, "draw_figures", lambda *_: {})
    return lambda *paths: write_report(paths, tmp_path / "out")


def printed(report, width=80):
    console = Console(file=io.StringIO(), width=width)
    print_report(report, console)
    return console.file.getvalue()


def eer_of(results, *key):
    return results.set_index([*KEY, "step", "task"])["eer"][key]


def test_metrics_follow_the_ordering_and_the_references_of_the_seed(tmp_path, report_of):
    shuffled = RESULTS.sample(frac=1, random_state=0).replace({"joint": "Joint", "naive": "NAIVE"})
    report = report_of(write_run(tmp_path, shuffled))
    table = pd.read_csv(report.folder / "sequences.csv")
    assert list(table) == [*KEY, "ae", "aie", "fm", "bwt", "im", "fwt"]
    assert len(table) == 24
    row = table.set_index(KEY).loc["ewc", "3-1-2", 1]
    e = np.array([[eer_of(RESULTS, "ewc", "3-1-2", 1, k, j) for j in "312"] for k in range(3)])
    single = [eer_of(RESULTS, "single", task, 1, 0, task) for task in "12"]
    assert row["ae"] == pytest.approx(e[2].mean())
    assert row["bwt"] == pytest.approx((e[0, 0] - e[2, 0] + e[1, 1] - e[2, 1]) / 2)
    assert row["im"] == pytest.approx(e[2, 2] - eer_of(RESULTS, "joint", "1+2+3", 1, 0, "2"))
    assert row["fwt"] == pytest.approx((sum(single) - e[1, 1] - e[2, 2]) / 2)

    final = next(table for table in report.tables if table.name == "final_eer")
    cell = next(row for row in final.rows if row[0] == "ewc")[final.header.index("3")]
    expected = RESULTS.query("method == 'ewc' and step == 2 and task == '3'")["eer"].mean()
    assert cell == f"{100 * expected:.2f}"
    by_seed = table.pivot_table("ae", "seed", "method")
    tests = report.significance.set_index("metric").loc["ae"]
    assert tests["seed_t_p"] == pytest.approx(stats.ttest_rel(by_seed.ewc, by_seed.naive).pvalue)


def test_caveats_and_odd_names_reach_every_output_as_text(tmp_path, monkeypatch):
    tasks = ("=SUM(A1)", r"[red]$\bad{_$|<b>&")
    write_run(tmp_path, made_up_results(("naive", "_ewc(a=1,b=2)"), tasks), selection="test")
    titles, savefig = [], Figure.savefig

    def record_title(figure, *args, **options):
        titles.append(figure.get_suptitle().replace("\n", " "))
        savefig(figure, *args, **options)

    monkeypatch.setattr(Figure, "savefig", record_title)
    report = write_report([tmp_path / "results.csv"], tmp_path / "out")
    caveat = "simulated data; epoch selection saw the test set"
    latex = [path.read_text() for path in report.folder.glob("*.tex")]
    markdown = (report.folder / "report.md").read_text()
    assert (len(titles), len(latex)) == (6, 10)
    assert all(caveat in text for text in titles + latex)
    assert (printed(report, 200).count(caveat), markdown.count(caveat)) == (4, 1 + len(latex))
    assert tasks[1] in printed(report, 200)
    assert r"\[red\]\$\\bad{\_\$\|&lt;b&gt;&amp;" in markdown
    assert r"{[}red{]}\$\textbackslash{}bad\{\_\$\textbar{}\textless{}b" in "".join(latex)
    assert ",'=SUM(A1)-" in (report.folder / "sequences.csv").read_text()
    assert (report.folder / "eer_matrices.pdf").read_bytes().startswith(b"%PDF")
    assert (report.folder / "eer_matrices.png").read_bytes().startswith(b"\x89PNG")


def test_failed_and_incomplete_sequences_are_named_and_left_out(tmp_path, report_of):
    lost = RESULTS.query("method == 'ewc' and ordering == '1-2-3' and seed == 0 and step > 0")
    write_run(tmp_path, RESULTS.drop(lost.index))
    (tmp_path / "failures.csv").write_text("method,prefix,seed,cause\newc,1-2,0,loss is NaN\n")
    report = report_of(tmp_path)
    assert len(report.sequences) == 23
    assert set(report.significance["pairs"]) == {11}
    for text in (printed(report, 200), (report.folder / "report.md").read_text()):
        assert "loss is NaN" in text
        assert "ewc 1-2-3 seed 0" in text
        assert "different orderings or seeds" in text


@pytest.mark.parametrize("benchmark", ["remasc", "rami"])
@pytest.mark.parametrize(
    ("kept", "tables"),
    [
        ("method == 'joint'", {"final_eer"}),
        ("seed < 0", set()),
        ("method == 'ewc' and step == 0", set()),
    ],
)
def test_a_run_without_sequences_still_reports(tmp_path, kept, tables, benchmark):
    write_run(tmp_path, RESULTS.query(kept), benchmark=benchmark, tasks=["1", "2", "3"])
    (tmp_path / "failures.csv").write_text("method,prefix,seed,cause\newc,1,0,loss is NaN\n")
    report = write_report([tmp_path], tmp_path / "out")
    usual = {"summary", "settings", "versions"}
    assert {table.name for table in report.tables} - usual == tables | {"failures"}
    assert report.sequences.empty


def test_rami_reports_pooled_and_common_eers_and_the_joint_model(tmp_path, report_of):
    results = made_up_results(("sequential", "rfprompt"), seeds=1, orderings=["1-2-3"])
    write_run(tmp_path, results, benchmark="rami")
    groups = results.assign(eer=results["eer"] / 2)
    (tmp_path / "groups.csv").write_text(to_csv(groups))
    report = report_of(tmp_path)
    means = report.summary.set_index(["method", "metric"])["mean"]
    for method, ordering, step in (("rfprompt", "1-2-3", 2), ("joint", "1+2+3", 0)):
        average = np.mean([eer_of(results, method, ordering, 0, step, task) for task in "123"])
        assert means[method, "ae"] == pytest.approx(average)
        assert means[method, "common"] == pytest.approx(average / 2)
        assert means[method, "pooled"] == eer_of(results, method, ordering, 0, step, "pooled")
    assert means["rfprompt", "af"] >= max(means["rfprompt", "fm"], 0)
    assert set(report.significance["baseline"]) == {"sequential"}
    page = (report.folder / "report.md").read_text()
    assert "Retention" in page and "Retention" not in printed(report)
    assert "environment" not in page


def test_the_command_reports_one_task_from_a_bare_file(tmp_path, capsys):
    (tmp_path / "mine.csv").write_text("method;ordering;seed;step;task;EER\ngpm;01;0;0;01;0,125\n")
    run(Options((tmp_path / "mine.csv",), tmp_path / "out"))
    output = capsys.readouterr().out
    assert "12.50" in output
    assert "simulated" not in output
    assert (tmp_path / "out/sequences.csv").read_text().endswith("gpm,01,0,0.125,0.125,,,,\n")


def test_overlapping_runs_merge_into_the_whole(tmp_path, report_of):
    parts = [write_run(tmp_path / m, RESULTS[RESULTS["method"] != m]) for m in ("ewc", "naive")]
    whole = report_of(write_run(tmp_path / "whole", RESULTS))
    pd.testing.assert_frame_equal(report_of(*parts).sequences, whole.sequences)


@pytest.mark.parametrize(
    ("results", "config", "cause"),
    [
        (RESULTS, {"recipe": "published"}, "recipe: default and published"),
        (RESULTS, {"own_data": True}, "own_data: False and True"),
        (RESULTS, {"data_fingerprint": "xyz"}, "data_fingerprint"),
        (RESULTS, {"settings": {"training": {"epochs": 4}}}, "settings.training.epochs: 3 and 4"),
        (RESULTS, {"format_version": FORMAT_VERSION + 1}, "Upgrade cljax"),
        (RESULTS.assign(eer=0.5), {}, "Conflicting EERs for method ewc"),
        (RESULTS.assign(eer=12.5), {}, "line 2: eer is '12.5'.*fraction"),
        (RESULTS.assign(step=RESULTS["step"] + 1), {}, "Steps count from 0"),
        (RESULTS.assign(seed=0.5), {}, "whole number"),
        (RESULTS.replace("1-2-3", "1-2-2"), {}, "each task once"),
        (RESULTS.replace("1-2-3", "1-2-4"), {}, "different tasks"),
    ],
)
def test_runs_that_do_not_fit_are_refused(tmp_path, report_of, results, config, cause):
    runs = write_run(tmp_path / "a", RESULTS), write_run(tmp_path / "b", results, **config)
    with pytest.raises(InputError, match=cause):
        report_of(*runs)
    assert not (tmp_path / "out").exists()


def test_a_run_with_nothing_complete_is_refused(tmp_path, report_of):
    with pytest.raises(InputError, match="no complete sequence"):
        report_of(write_run(tmp_path, RESULTS.query("method == 'ewc' and step < 2")))


def test_rewriting_removes_our_stale_files_and_spares_all_others(tmp_path, report_of):
    out = report_of(write_run(tmp_path / "a", RESULTS)).folder
    (out / "notes.tex").write_text("mine")
    report_of(write_run(tmp_path / "b", RESULTS[RESULTS["method"] != "naive"]))
    assert not list(out.glob("significance.*"))
    (out / "significance.csv").write_text("mine")
    with pytest.raises(InputError, match=r"significance\.csv"):
        report_of(tmp_path / "a")
    assert (out / "notes.tex").read_text() == (out / "significance.csv").read_text() == "mine"


def test_names_survive_the_guard_against_formulas(tmp_path):
    results = made_up_results(("@a", "'@a", "'b"), ("=1", "007", "NA"), 1, ["=1-007-NA"])
    pd.testing.assert_frame_equal(read_results(write_run(tmp_path, results)).results, results)


def test_reading_results_does_not_import_jax():
    code = "import sys, cljax.runs.results; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
