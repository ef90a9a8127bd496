"""Every study, through the command, in one shared folder."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats
from tiny_backbones import write_tiny_backbone
from tiny_rami import cheap_head, tiny_inputs, tiny_options  # noqa: F401

import cljax
from cljax.cli import main
from cljax.metrics.detection import eer
from cljax.runs.store import RunStore
from cljax.strategies.rfprompt import experts
from cljax.studies.catalogue import STUDIES

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cheap_head")]

USUAL_RUN = "runs/backbone-protocol-5"
# Each study's options here, and the rows that they give.
CASES = {
    "overlap": ("", None),
    "main": ("", 14),
    "protocols": ("", 5),
    "components": ("", 5),
    "depth": ("", 6),
    "budgets": ("--grid 2", 10),
    "tokens": ("--grid 2", 4),
    "variants": ("", 3),
    "backbones": ("", 4),
}
FIGURES = {"depth": "depth", "budgets": "budgets", "tokens": "tokens", "overlap": "pca"}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


def study(name, out, *extra):
    options = [*tiny_options(backbone=name != "backbones"), *CASES[name][0].split(), *extra]
    if name == "backbones":
        other = write_tiny_backbone(tiny_inputs() / "other", seed=1, hidden_size=24)
        options += ["--backbones", str(tiny_inputs() / "backbone"), str(other)]
    main(["study", name, "--out", str(out), *options])
    return out / name


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_runs_to_its_table_and_says_that_it_is_simulated(name, out, capsys):
    folder = study(name, out)
    assert "simulated" in capsys.readouterr().out
    assert {"report.md", "results.tex", "seeds.csv"} <= {path.name for path in folder.iterdir()}
    for path in itertools.chain(*map(folder.glob, ("*.md", "*.tex", "*.csv"))):
        assert "simulated data" in path.read_text() and "Paper" not in path.read_text()
    if name in FIGURES:
        assert (folder / f"{FIGURES[name]}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"{FIGURES[name]}.pdf").read_bytes().startswith(b"%PDF")
    if rows := CASES[name][1]:
        pooled = pd.read_csv(folder / "summary.csv").query("metric == 'pooled'")
        assert pooled["seeds"].tolist() == [2] * rows and pooled["ci95"].notna().all()


def test_figures_come_from_the_scores_and_are_paired_by_seed(out):
    summary = pd.read_csv(study("protocols", out) / "summary.csv").query("metric == 'common'")

    def common_eers(run):
        scores = [cljax.load_run(out / "runs" / run).scores("rfprompt", "1-2", n) for n in (0, 1)]
        groups = [table.groupby("common_group") for table in scores]
        return np.mean([[eer(x["score"], x["label"]) for _, x in each] for each in groups], axis=1)

    reference = common_eers("backbone-protocol-5")
    for line in summary[:4].itertuples():
        eers = common_eers(line.run)
        assert line.mean == pytest.approx(eers.mean())
        assert line.ci95 == pytest.approx(stats.t.ppf(0.975, 1) * stats.sem(eers))
        assert line.difference == pytest.approx((eers - reference).mean())
        if np.ptp(eers - reference) > 1e-9:
            assert line.p == pytest.approx(stats.ttest_rel(eers, reference).pvalue)


def test_retention_matrices_hold_each_steps_eers(out):
    folder = study("components", out)
    lines = pd.read_csv(folder / "retention.csv").query("method == 'rfprompt'")
    assert len(lines) == 2 * 2 * 2
    run = cljax.load_run(out / USUAL_RUN)
    for line in lines.itertuples():
        scores = run.scores("rfprompt", ("1", "1-2")[line.step], line.seed)
        scores = scores[scores["task"] == str(line.place + 1)]
        assert line.eer == pytest.approx(eer(scores["score"], scores["label"]))
    forgotten = lines.query("step == 1 and place == 0")["eer"].mean()
    assert f"{100 * forgotten:.2f}" in (folder / "retention.tex").read_text()


def test_overlap_is_that_of_the_stored_experts(out):
    table = pd.read_csv(study("overlap", out) / "seeds.csv").query("seed == 1").set_index("kind")
    state = cljax.load_run(out / USUAL_RUN).state("rfprompt", "1-2", 1)
    bank = np.asarray(experts(state), np.float64)
    for kind, (one, other) in {"experts": bank, "residuals": bank - state.memory["bases"]}.items():
        angles = list(map(linalg.subspace_angles, one.mT, other.mT))
        assert table.loc[kind, "overlap"] == pytest.approx(np.mean(np.cos(angles) ** 2), abs=1e-6)


def test_studies_share_their_trainings_and_show_only_the_seeds_asked_for(out, monkeypatch, capsys):
    study("components", out)
    firsts = {path.parent.name for path in (out / USUAL_RUN).glob("trainings/rfprompt*/1")}
    assert all(name == "rfprompt" or "tokens" in name for name in firsts)
    monkeypatch.delattr(RunStore, "save_result")
    folder = study("depth", out, "--grid", "0", "--seeds", "1")
    assert set(pd.read_csv(folder / "seeds.csv")["seed"]) == {0}
    assert (folder / "report.md").read_text().count("| chosen |") == 2
    capsys.readouterr()
    study("overlap", out, "--dry-run")
    assert "4 (0 still to do)" in capsys.readouterr().out


def test_a_dry_run_sizes_each_run_and_writes_nothing(tmp_path, capsys):
    study("protocols", tmp_path / "out", "--grid", "1", "--dry-run")
    assert capsys.readouterr().out.count("4 (4 still to do)") == 2 and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("depth", "--grid 3", "from 0 to 2"),
        ("depth", "--grid half", "whole numbers"),
        ("depth", "--method ewc", "- --method"),
        ("budgets", "--distinct-fakes 2", "- --distinct-fakes"),
        ("budgets", "--grid 5", "from 1 to 4"),
        ("main", "--leave-out rfprompt", "Cannot leave out rfprompt"),
        ("main", "--method tsb", "tsb needs"),
        ("main", "--orderings 1", "two tasks or more"),
        ("protocols", "--data {}/protocols/protocol_5_rami", "holds all five"),
    ],
)
def test_bad_input_is_refused_before_anything_trains(name, options, message, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        study(name, tmp_path / "out", *options.format(tiny_inputs()).split())
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())
