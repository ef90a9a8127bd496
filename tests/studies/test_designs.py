"""Studies at the paper's scale, with made-up results in place of training."""

import dataclasses
import functools
import itertools
import typing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_runs import made_up_results, write_run
from scipy import stats
from tiny_backbones import tiny_config

from cljax.data.corpus import Corpus
from cljax.data.rami.manifests import PROTOCOL_FOLDERS
from cljax.models.compute import Compute
from cljax.presets.rami import PAPER, PUBLISHED_METHODS, SMALL
from cljax.runs.spec import RunSpec
from cljax.studies import published
from cljax.studies.catalogue import STUDIES
from cljax.studies.design import Request
from cljax.studies.findings import read_findings
from cljax.studies.options import Name
from cljax.studies.output import write_study
from cljax.studies.overlap import principal_plane, subspace_overlap
from cljax.sweeps.experiment import Experiment, Setup

TASKS = ("1", "2", "3", "4")


@functools.cache
def corpus(train=2400):
    sizes = {"train": train, "dev": 2400, "test": 5000}
    cells = pd.DataFrame(
        itertools.product(TASKS, sizes, (0, 1)), columns=["task", "split", "label"]
    )
    table = cells.loc[cells.index.repeat(cells["split"].map(sizes))].reset_index(drop=True)
    return Corpus(Path("pool"), table.assign(task_title=table["task"]), TASKS)


def papers(conditions=published.USUAL, depth=24, *, data=None, spec=None, **changes):
    """The paper's set-up. `spec` holds changes to its description; the rest are the system's."""
    described = {
        "benchmark": "rami",
        "recipe": "published",
        "pool": "given",
        "about": {"protocol": PROTOCOL_FOLDERS[conditions.protocol]},
    } | (spec or {})
    config = tiny_config(num_hidden_layers=depth, hidden_size=1024)
    changes = {"backbone": conditions.backbone, "stored_config": config} | changes
    methods = PUBLISHED_METHODS if described["recipe"] == "published" else None
    system = dataclasses.replace(PAPER, **changes)
    return Setup(data or corpus(), system, RunSpec(**described), methods)


def design_of(name, **changes):
    return STUDIES[name].design(Request(papers(**changes), published.USUAL))


def report(name, folder, **changes):
    design, experiments = design_of(name), {}
    for conditions, methods in design.methods_by_run().items():
        setup = papers(conditions, **changes)
        experiments[conditions] = Experiment(setup, ",".join(methods), "", 2, references=False)
        results = made_up_results(
            sorted(set(methods) - {"joint"}), TASKS, 3, ["1-2-3-4", "4-3-2-1"]
        )
        write_run(folder / conditions.folder_name, results, benchmark="rami", simulated=False)
    pages = write_study(name, read_findings(design, experiments, folder), folder / name)
    return {table.name: table for table in pages.tables}, pages.warnings, results


def test_the_command_offers_every_study():
    assert typing.get_args(Name) == tuple(STUDIES)


def test_rows_go_by_the_names_of_results_and_cover_every_published_figure():
    rows = [row for name in STUDIES for row in design_of(name).rows]
    names = list(dict.fromkeys(row.method for row in rows))
    assert [method.name for method in papers().methods(",".join(names))] == names
    assert set(published.FIGURES) <= {(row.method, row.conditions) for row in rows}


@pytest.mark.parametrize(
    ("name", "changes", "positions", "reference"),
    [
        ("depth", {}, [0, 6, 12, 18, 24], 24),
        ("depth", {"depth": 2}, [0, 1, 2], 2),
        ("depth", {"depth": 48}, [0, 12, 24, 36, 48], 24),
        ("depth", {"depth": 48, "spec": {"recipe": "default"}}, [0, 12, 24, 36, 48], 48),
        ("tokens", {"stored_config": tiny_config()}, [1, 3, 5], 5),
        ("budgets", {}, [100, 500, 1000, 2400], 100),
        ("budgets", {"data": corpus(32)}, [1, 7, 13, 32], 1),
    ],
)
def test_grids_scale_to_the_backbone_and_the_corpus(name, changes, positions, reference):
    rows = design_of(name, **changes).rows
    assert sorted({row.position for row in rows}) == positions
    assert next(row for row in rows if row.is_reference).position == reference


def test_the_papers_figures_stand_beside_ours_with_their_marks(tmp_path):
    tables, warnings, results = report("main", tmp_path)
    rows = {row[0]: row for row in tables["results"].rows}
    assert rows["RF-Prompt"][3::2] == ["10.110", "10.370", "4.560"] and not warnings
    assert rows["Joint"][3::2] == ["", "9.420†", ""] and rows["LwF*"][3::2] == [""] * 3
    assert "† computed from" in tables["results"].note
    asked = "method == 'ewc' and ordering == '1-2-3-4' and seed < 2 and step == 3"
    final = results.query(asked).groupby("task")["eer"].mean()
    assert rows["EWC"][4].startswith(f"{100 * final['pooled']:.2f} ± ")
    assert tables["final_eer"].rows[1][4].startswith(f"{100 * final['2']:.2f} ± ")


def test_the_lead_is_over_the_best_rival_of_each_budget(tmp_path):
    tables, _, results = report("budgets", tmp_path)
    asked = "ordering == '1-2-3-4' and seed < 2 and step == 3 and task == 'pooled'"
    means = results.query(asked).groupby("method")["eer"].mean()
    lead = means[sorted(published.RIVALS)].min() - means["rfprompt"]
    assert tables["leads"].rows[-1][4].startswith(f"{100 * lead:.2f} ± ")
    assert [row[5] for row in tables["leads"].rows] == ["5.270", "4.100", "1.660", "2.435"]


def test_another_recipe_hides_the_papers_figures_and_says_so(tmp_path):
    _, warnings, _ = report("components", tmp_path, spec={"recipe": "default"})
    assert "the recipe is not" in warnings[0]
    assert not any("12.480" in path.read_text() for path in (tmp_path / "components").iterdir())
    assert pd.read_csv(tmp_path / "components" / "summary.csv")["published"].isna().all()


def test_orderings_are_averaged_within_a_seed_and_a_diverged_seed_is_left_out(tmp_path):
    design, orderings = design_of("variants"), ["1-2-3-4", "4-3-2-1"]
    methods = [row.method for row in design.rows]
    results = made_up_results(methods, TASKS, 3, orderings)
    lost = results.eval("ordering == '4-3-2-1' and seed == 1 and step > 1")
    lost = lost & (results["method"] == methods[1]) | (results["method"] == methods[2])
    run = write_run(tmp_path / published.USUAL.folder_name, results[~lost], benchmark="rami")
    (run / "failures.csv").write_text(f"method,prefix,seed,cause\n{methods[1]},4-3-2,1,NaN\n")
    experiment = Experiment(papers(), ",".join(methods), ",".join(orderings), 3, references=False)
    findings = read_findings(design, {published.USUAL: experiment}, tmp_path)
    assert "Failed trainings: 1" in write_study("variants", findings, tmp_path / "out").warnings[0]
    summary = pd.read_csv(tmp_path / "out" / "summary.csv").query("metric == 'pooled'")
    assert summary["seeds"].tolist() == [3, 2, 0]
    final = results.query("step == 3 and task == 'pooled' and seed != 1")
    means = final.pivot_table("eer", "seed", "method")
    expected = stats.ttest_rel(means[methods[1]], means[methods[0]]).pvalue
    assert summary["p"].iloc[1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "orderings", "reason"),
    [
        ({"data": dataclasses.replace(corpus(), simulated=True)}, "", "simulated"),
        ({"spec": {"pool": "ours"}}, "", "cljax drew"),
        ({"spec": {"about": {"protocol": "mine"}}}, "", "folder"),
        ({"data": corpus(2399)}, "", "sizes"),
        ({"preprocessing": SMALL.preprocessing}, "", "smaller"),
        ({"backbone": SMALL.backbone}, "", "hub name"),
        ({"layers": 12}, "", "cut short"),
        ({"schedule": dataclasses.replace(PAPER.schedule, epochs=49)}, "", "schedule"),
        ({"compute": Compute(precision="bfloat16")}, "", "precision"),
        ({}, "1-2-3-4,4-3-2-1", "order"),
    ],
)
def test_each_departure_from_the_paper_is_named(changes, orderings, reason, monkeypatch):
    monkeypatch.setattr(published, "load_config", lambda _: papers().system.config)
    experiment = Experiment(papers(**changes), orderings=orderings)
    (departure,) = published.departures(published.USUAL, experiment)
    assert reason in departure


@given(st.floats(0, np.pi / 2), st.integers(0, 99))
def test_overlap_is_the_squared_cosine_of_a_turn_whatever_the_basis(angle, seed):
    axes = np.eye(6)
    turned = np.cos(angle) * axes[:3] + np.sin(angle) * axes[3:]
    mixed = (np.eye(3) + 0.3 * np.random.default_rng(seed).random((3, 3))) @ turned
    shared = np.cos(angle) ** 2
    found = subspace_overlap(np.stack([axes[:3], mixed])[:, None])
    np.testing.assert_allclose(found, [[1, shared], [shared, 1]], atol=1e-9)


def test_the_principal_plane_keeps_the_distances_of_directions_that_lie_in_one():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, (2, 3, 4, 1))
    plane = np.linalg.qr(rng.normal(size=(7, 2))).Q.T
    bank = rng.uniform(0.1, 9, angles.shape) * (
        np.cos(angles) * plane[0] + np.sin(angles) * plane[1]
    )
    points, shares = principal_plane(bank)
    chords = 2 * np.abs(np.sin((angles[0] - angles[1]).ravel() / 2))
    np.testing.assert_allclose(np.linalg.norm(points[0] - points[1], axis=1), chords)
    assert shares.sum() == pytest.approx(1)
