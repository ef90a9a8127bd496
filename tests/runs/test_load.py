import dataclasses
import json
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
import treescope
from hypothesis import given
from hypothesis import strategies as st
from toy import toy, toy_data

import cljax
from cljax.data.audio import Preprocessing, prepare
from cljax.data.task_names import task_key
from cljax.detect.beams import beam_weights
from cljax.errors import InputError
from cljax.metrics.threshold import threshold
from cljax.models.beamformer import Beamformer, stft
from cljax.models.compute import Compute
from cljax.presets.remasc import SMALL
from cljax.runs.checkpoint import load_tree, save_tree
from cljax.runs.layers import relative_change
from cljax.runs.layout import RunPaths
from cljax.runs.spec import RunSpec
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment
from cljax.train.plan import Node

TASKS = ["01", "NA", "=x"]
WHOLE, METHOD = "-".join(TASKS), "tsb+ewc"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    table, points = toy_data()
    named = table.assign(
        task=table["task"].map(dict(zip("123", TASKS, strict=True))),
        id=[f"{row:04}" for row in range(len(table))],
        speaker="007",
    )
    folder = tmp_path_factory.mktemp("run")
    run_experiment(Experiment(toy(named, points), f"naive,{METHOD}", references=False), folder)
    return cljax.load_run(folder)


def test_names_stay_as_they_were_written(run):
    scores = run.scores(METHOD, WHOLE)
    assert set(run.results["task"]) == {*TASKS, "pooled"}
    assert set(run.results["ordering"]) == {WHOLE}
    assert set(run.history["prefix"]) == {"01", "01-NA", WHOLE}
    assert list(scores["task"].unique()) == TASKS and scores["id"][0] == "0026"
    assert run.utterances[["id", "task", "label"]].equals(scores[["id", "task", "label"]])
    assert set(run.utterances["speaker"]) == {"007"}
    assert run.history["dev_eer"].dtype == float and run.history["selected"].sum() == 2 * 3


def test_the_parts_are_the_states_and_render_by_name(run):
    state = run.state(METHOD, WHOLE)
    parts = [read(METHOD, TASKS) for read in (run.params, run.batch_stats, run.strategy_state)]
    own = {"memory": state.memory, "running": state.running}
    chex.assert_trees_all_equal(parts, [state.params, state.batch_stats, own])
    assert {type(part) for part in parts} == {dict}
    assert {type(leaf) for leaf in jax.tree.leaves(parts)} == {np.ndarray}
    with treescope.active_autovisualizer.set_scoped(treescope.ArrayAutovisualizer()):
        page = treescope.render_to_html([*parts, run.note(METHOD, "01")], compressed=False)
    for name in ("beamformers", "anchor", "fisher", "hidden/kernel", "float32(12, 8)"):
        assert name in page


def test_a_large_memory_is_not_read_with_the_parameters(tmp_path):
    large = np.random.default_rng(0).random(2_000_000, np.float32)
    save_tree(tmp_path / "state", {"params": {"w": np.ones(3)}, "memory": {"large": large}})
    # Damage shows whether the array is read.
    holder = max((p for p in tmp_path.rglob("*") if p.is_file()), key=lambda p: p.stat().st_size)
    with holder.open("r+b") as file:
        file.seek(100_000)
        file.write(bytes(holder.stat().st_size - 200_000))
    assert load_tree(tmp_path / "state", ["params"])["params"]["w"].tolist() == [1, 1, 1]
    with pytest.raises(InputError, match="Cannot read the checkpoint"):
        load_tree(tmp_path / "state", ["memory"])


def test_the_threshold_is_that_of_the_prefixs_dev_summaries(run, tmp_path):
    nodes = [Node("naive", prefix, 0) for prefix in (("01",), ("01", "NA"))]
    files = [RunPaths(Path()).result(node) / "outcome.json" for node in nodes]
    outcomes = [json.loads((run.folder / file).read_text()) for file in files]
    assert run.threshold("naive", "01-NA") == threshold([x["dev_summary"] for x in outcomes])
    older = shutil.copytree(run.folder, tmp_path / "older")
    del outcomes[0]["threshold"]
    (older / files[0]).write_text(json.dumps(outcomes[0]))
    with pytest.raises(InputError, match="no threshold"):
        cljax.load_run(older).threshold("naive", "01")


def test_drift_is_each_layers_relative_distance(run):
    drift = run.drift("naive", WHOLE)
    old, new = (
        jax.flatten_util.ravel_pytree(run.params("naive", prefix)["hidden"])[0]
        for prefix in ("01-NA", WHOLE)
    )
    assert list(drift.columns) == TASKS[1:]
    assert list(drift.index) == ["beamformer/linear", "beamformer/norm", "hidden", "output"]
    assert drift.loc["hidden", "=x"] == pytest.approx(
        np.linalg.norm(new - old) / np.linalg.norm(old)
    )
    assert list(run.drift("naive", WHOLE, of="batch_stats").index) == ["beamformer/norm"]
    assert run.drift("naive", "01").empty


@given(st.floats(0, 10))
def test_scaling_a_layer_drifts_it_by_the_scale(scale):
    before = {"a": {"w": np.arange(4.0)}, "zero": {"w": np.zeros(2)}, "grown": np.ones(1)}
    after = before | {"a": {"w": scale * np.arange(4.0)}, "grown": np.ones(2)}
    assert relative_change(before, after).to_dict() == pytest.approx(
        {"a": abs(scale - 1), "zero": 0}
    )


def test_fisher_mass_adds_up_each_layers_entries(run):
    fisher, mass = run.note(METHOD, "01-NA")["fisher"], run.fisher_mass(METHOD, "01-NA")
    expected = fisher["hidden/kernel"].sum() + fisher["hidden/bias"].sum()
    assert mass.loc["hidden", "mass"] == pytest.approx(expected, rel=1e-5)
    assert mass.loc["hidden", "parameters"] == 13 * 8 and mass["share"].sum() == pytest.approx(1)


def test_beam_weights_are_the_beamformers_on_prepared_clips():
    preprocessing = Preprocessing(samples=512, microphones=2)
    system = dataclasses.replace(SMALL, preprocessing=preprocessing)
    waveforms = 5 * np.random.default_rng(0).normal(size=(3, 2, 600))
    clips, beamformer = prepare(waveforms, preprocessing), Beamformer(8, Compute())
    state = system.network.initialise(0, clips[0])
    found = beam_weights(cljax.Detector(system, state, batch_size=2), waveforms)
    variables = {name: getattr(state, name)["beamformer"] for name in ("params", "batch_stats")}
    real, imag = jax.jit(lambda x: beamformer.apply(variables, stft(x, 256), train=False))(clips)
    np.testing.assert_allclose(found, np.moveaxis(real + 1j * imag, 2, 0), atol=1e-4)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda run: run.params("gpm", "01"), "no model with the method gpm. Choose from naive"),
        (lambda run: run.params("naive", "NA"), "no model with the ordering NA. Choose from 01"),
        (lambda run: run.fisher_mass("naive", "01"), "no note of naive"),
        (lambda run: run.routing("naive", "01"), "routes to no experts"),
        (lambda run: run.drift("naive", WHOLE, of="memory"), "'params' or 'batch_stats'"),
    ],
)
def test_what_is_not_there_is_named(run, read, message):
    with pytest.raises(InputError, match=message):
        read(run)


def test_a_manifests_tasks_go_by_the_names_it_gave_them(tmp_path):
    names = ["NA", "=x", "room-b"]
    keys = [task_key(name) for name in names]
    spec = RunSpec(own_data=True, task_titles=dict(zip(keys, names, strict=True)))
    table, points = toy_data()
    table["task"] = table["task"].map(dict(zip("123", keys, strict=True)))
    run_experiment(
        Experiment(dataclasses.replace(toy(table, points), spec=spec), "routed"), tmp_path
    )
    run = cljax.load_run(tmp_path)

    assert set(run.results["task"]) == {*names, "pooled"}
    assert {"NA", "NA - =x", "NA - =x - room-b", "NA+room-b+=x"} < set(run.history["prefix"])
    for method, prefix in run.history[["method", "prefix"]].drop_duplicates().to_numpy():
        assert list(run.scores(method, prefix)["task"].unique()) == names
    ways = ("NA-=x-room-b", names, keys, "-".join(keys))
    assert len({run.threshold("routed", way) for way in ways}) == 1
    assert list(run.drift("routed", names).columns) == names[1:]
    routing, scores = run.routing("routed", names), run.scores("routed", names)
    spoofs = scores.query("task == '=x' and label == 1")
    assert routing.loc[("=x", 1), "room-b"] == spoofs["routing_2"].mean()
