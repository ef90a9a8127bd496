import dataclasses
import shutil

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from toy import toy, toy_data
from toy_speech import SAMPLES, ToySpeech, toy_speech

import cljax
from cljax import api
from cljax.diagnostics import costs
from cljax.diagnostics.gradients import halves
from cljax.errors import InputError
from cljax.metrics.detection import eer
from cljax.optim.paths import by_path
from cljax.presets.common import Placed
from cljax.presets.options import SweepOptions
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment
from cljax.sweeps.timing import race
from cljax.systems import frames
from cljax.systems.aasist import SMALL
from cljax.train.sweep import Keeping
from cljax.train.task import Runner

ONE = Experiment(toy(), "naive,gpm,tsb+ewc", "2-1-3", references=False)
# Two orderings, so that the sweep drops GPM's notes.
TWO = dataclasses.replace(ONE, orderings="2-1-3,2-3-1")
PROBLEM = toy().problem()


def diagnose(experiment, folder):
    return cljax.diagnose(dataclasses.replace(cljax.load_run(folder), experiment=experiment))


@pytest.fixture
def sweep(monkeypatch):
    """`cljax.sweep`, with the toy in a preset's place."""
    monkeypatch.setattr(api, "place", lambda options, _: Placed(TWO, options.out))
    return lambda folder, **options: cljax.sweep(SweepOptions(), folder, **options)


@pytest.fixture(scope="module", autouse=True)
def brief_timing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "TIMING_SECONDS", 0)
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    run_experiment(TWO, folder)
    return cljax.load_run(folder)


@pytest.fixture
def copy(run, tmp_path):
    return cljax.load_run(shutil.copytree(run.folder, tmp_path / "run"))


@pytest.fixture(scope="module")
def tables(run):
    return {name: x.set_index("Method") for name, x in diagnose(ONE, run.folder).items()}


def size(tree):
    return sum(x.nbytes for x in jax.tree.leaves(tree))


def logits(params, batch_stats, rows):
    variables = {"params": params, "batch_stats": batch_stats}
    return toy().system.model.apply(variables, PROBLEM.source.array[rows], train=False).logits


@pytest.mark.slow
def test_the_four_pairings_match_a_direct_calculation(run, tables):
    new, found = run.state("naive", "2-1-3"), []
    for prefix in ("2", "2-1"):
        old, rows = run.state("naive", prefix), PROBLEM.rows("test", [prefix[-1]])
        pairs = [logits(w.params, s.batch_stats, rows) for w in (old, new) for s in (old, new)]
        found.append([eer(x[:, 0] - x[:, 1], PROBLEM.table["label"][rows]) for x in pairs])
    means = 100 * np.mean(found, 0)
    expected = [*means, means[3] - means[0], means[1] - means[0]]
    shown = tables["batch_norm_drift"].loc["naive"].drop(["Sequences", "caveat"])
    np.testing.assert_allclose(shown.to_numpy(float), expected, atol=0.006)
    assert means[0] != means[3]


@pytest.mark.slow
def test_a_tasks_own_beamformer_keeps_its_statistics(tables):
    """The toy model's only batch norm is in its beamformer."""
    _, both_old, new_statistics, old_statistics, both_new, *_ = tables["batch_norm_drift"].loc[
        "tsb+ewc"
    ]
    assert (both_old, both_new) == (new_statistics, old_statistics)


@pytest.mark.slow
def test_cosines_match_plain_autodiff(run, tables):
    state = run.state("naive", "2-1-3")

    @jax.jit
    @jax.grad
    def gradient(params, points, labels):
        variables = {"params": params, "batch_stats": state.batch_stats}
        found = toy().system.model.apply(variables, points, train=False).logits
        return optax.softmax_cross_entropy_with_integer_labels(found, labels).mean()

    def cosine(one, other, group=None):
        def flat(task):
            rows = PROBLEM.rows("train", [task])
            labels = PROBLEM.table["label"].to_numpy()[rows]
            tree = gradient(state.params, PROBLEM.source.array[rows], labels)
            return jax.flatten_util.ravel_pytree(tree[group] if group else tree)[0]

        return optax.cosine_similarity(flat(one), flat(other))

    pairs, name = ("12", "13", "23"), "Cosine between tasks"
    by_tasks = tables["gradient_overlap_by_tasks"].loc["naive"]
    assert tuple(by_tasks["Task"] + by_tasks["Other task"]) == pairs
    np.testing.assert_allclose(by_tasks[name], [cosine(*pair) for pair in pairs], atol=1e-3)
    by_layers = tables["gradient_overlap_by_layers"].set_index("Layers", append=True)[name]
    expected = np.mean([cosine(*pair, "hidden") for pair in pairs])
    assert by_layers["naive", "hidden"] == pytest.approx(expected, abs=1e-3)
    assert "beamformer" in by_layers["naive"] and "beamformer" not in by_layers["tsb+ewc"]


def test_the_sample_is_bounded_balanced_and_split_in_two():
    table, points = toy_data(tasks=1, train=2000)
    table.loc[:999, "label"] = 1
    first, second = halves(toy(table, points).problem(), "1")
    assert not set(first) & set(second)
    for rows in (first, second):
        assert np.bincount(table["label"][rows]).tolist() == [64, 64]


@pytest.mark.slow
def test_ranks_are_the_true_ones_although_the_notes_were_dropped(run, tables, copy):
    assert not list(run.folder.glob(f"notes/gpm/{run.config['orderings'][1]}/*"))
    run_experiment(TWO, copy.folder, keeping=Keeping(all_notes=True))
    notes = [copy.note("gpm", prefix)["directions"] for prefix in ("2", "2-1", "2-1-3")]
    assert set(tables["basis_ranks"].index) == {"gpm"}
    ranks = tables["basis_ranks"].set_index("Tensor")
    for path, values in by_path(run.params("gpm", "2-1-3")).items():
        basis = np.concatenate([note[path] for note in notes if path in note])
        expected = [values.size, len(notes[0][path]), np.linalg.matrix_rank(basis)]
        assert ranks.loc[path].iloc[1:4].tolist() == expected
    unpadded_bytes = tables["costs"].loc["gpm", costs.NOTES]
    assert unpadded_bytes == size(notes) and ranks.iloc[:, 3].max() < 64


@pytest.mark.slow
def test_inference_bytes_hold_frozen_beamformers_but_no_anchor(run, tables):
    plain, both = run.state("naive", "2-1-3"), run.state("tsb+ewc", "2-1-3")
    beamformer = size([plain.params["beamformer"], plain.batch_stats["beamformer"]])
    shared = size(plain.params) - size(plain.params["beamformer"])
    found = tables["costs"][[costs.INFERENCE, costs.NEXT_TASK, costs.NOTES]]
    assert found.loc["naive"].tolist() == [size(plain), size(plain), 0]
    assert found.loc["tsb+ewc"].tolist() == [
        size(plain) + 2 * beamformer,
        size(both) + shared,
        shared,
    ]
    assert size(both) == size(plain) + 2 * beamformer + shared


@pytest.mark.slow
def test_time_is_relative_to_a_plain_detector_and_includes_the_backbone(tmp_path, monkeypatch):
    """On a clock that counts calls: the backbone's cost 1 a batch, and the method's 4 in all."""
    toy_system = toy_speech().system
    heard = dataclasses.replace(SMALL.preprocessing, samples=SAMPLES, speech=False)
    real = dataclasses.replace(SMALL, preprocessing=heard, stored_config=toy_system.backbone.config)
    monkeypatch.setattr(
        ToySpeech, "inputs", lambda _, clips, *rest: real.inputs(clips[..., :SAMPLES], *rest)
    )
    experiment = Experiment(toy_speech(), "rfprompt", "1-2", references=False)
    run_experiment(experiment, tmp_path)
    ticks, program, score = [], frames.frozen_program, Runner.score

    def counted_program(config, names):
        def counted(*arguments):
            ticks.append(2 if "encoded" in names else 1)
            return program(config, names)(*arguments)

        return counted

    def counted_score(*arguments):
        ticks.append(4)
        return score(*arguments)

    monkeypatch.setattr(frames, "frozen_program", counted_program)
    monkeypatch.setattr(Runner, "score", counted_score)
    monkeypatch.setattr(costs, "race", lambda jobs, n: race(jobs, n, clock=lambda: sum(ticks)))
    tables = diagnose(experiment, tmp_path)
    assert tables["costs"][costs.TIME].tolist() == [round((16 + 4) / (32 + 4), 2)]
    assert "prompts" in set(tables["gradient_overlap_by_layers"]["Layers"])
    routing = cljax.load_run(tmp_path).routing("rfprompt", "1-2")
    assert list(routing.columns) == ["1", "2"] and len(routing) == 3 * 2
    np.testing.assert_allclose(routing.sum(axis=1), 1, atol=1e-5)


def test_the_flag_trains_nothing_and_writes_before_the_report(copy, sweep, monkeypatch, capsys):
    shutil.rmtree(copy.folder / "diagnostics", ignore_errors=True)
    monkeypatch.setattr(Runner, "train_task", None)
    seen = []
    monkeypatch.setattr("cljax.api.write_report", lambda *_: seen.extend(copy.diagnostics))
    monkeypatch.setattr("cljax.api.print_report", lambda *_: None)
    sweep(copy.folder, diagnose=True, diagnose_sequences=1)
    assert len(seen) == 5
    assert capsys.readouterr().out.count("(simulated data)") == 5
    for table in copy.diagnostics.values():
        assert set(table["Sequences"]) == {1} and set(table["caveat"]) == {"simulated data"}

    tables = diagnose(dataclasses.replace(TWO, methods="naive"), copy.folder)
    assert set(copy.diagnostics) == set(tables) == set(seen) - {"basis_ranks"}
    for name, table in tables.items():
        pd.testing.assert_frame_equal(copy.diagnostics[name], table, check_dtype=False)
        assert set(table["Sequences"]) == {2}


def test_unfinished_sequences_are_left_out(copy):
    shutil.rmtree(copy.folder / "trainings/naive/2-1-3")
    found = diagnose(dataclasses.replace(TWO, methods="naive"), copy.folder)
    assert found["costs"]["Sequences"].tolist() == [1]


def test_other_data_and_an_empty_bound_are_refused(run, sweep):
    with pytest.raises(InputError, match="the data differs"):
        diagnose(dataclasses.replace(ONE, setup=toy(*toy_data(seed=1))), run.folder)
    with pytest.raises(InputError, match="1 or more sequences"):
        sweep(run.folder, diagnose=True, diagnose_sequences=0)


@pytest.mark.slow
def test_closed_form_methods_have_costs_alone(copy):
    experiment = dataclasses.replace(ONE, methods="routed,analytic(units=16)")
    run_experiment(experiment, copy.folder)
    tables = diagnose(experiment, copy.folder)
    assert set(tables) == {"costs"}
    extended = cljax.load_run(copy.folder)
    routed, analytic = (extended.state(name, "2-1-3") for name in tables["costs"]["Method"])
    assert tables["costs"][costs.INFERENCE].tolist() == [
        size([routed.memory[name] for name in ("experts", "calibration", "router")]),
        size(analytic) - size(analytic.memory["sums"]),
    ]
