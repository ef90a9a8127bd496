"""Every registered method, through the commands."""

import chex
import numpy as np
import pytest
from tiny_rami import cheap_head, tiny_options  # noqa: F401

import cljax
from cljax.cli import main
from cljax.data.simulation import SimulationSettings, simulate
from cljax.runs.store import RunStore
from cljax.strategies import STRATEGIES
from cljax.strategies.base import BACKBONE, BEAMFORMER
from cljax.strategies.prompted import Prompted

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cheap_head")]

METHODS = list(STRATEGIES)
PROMPTED = [name for name in METHODS if issubclass(STRATEGIES[name], Prompted)]
ONLY_REMASC = ["tsb", "adapt", "routed"]


@pytest.fixture(scope="module")
def remasc(tmp_path_factory):
    """The command for the preset's model, on a few simulated utterances."""
    corpus = tmp_path_factory.mktemp("remasc") / "corpus"
    settings = SimulationSettings(
        core_utterances=32,
        eval_utterances=8,
        talkers=6,
        clip_seconds=0.15,
        sample_rate_hz=16_000,
        spots=1,
        environments=SimulationSettings().environments[:2],
    )
    simulate(settings, corpus)
    options = "--scale small --seeds 2 --epochs 2 --batch-size 4 --no-references"
    return ["remasc", "--data", str(corpus), *options.split()]


def run(command, method, folder):
    main([*command, "--method", method, "--out", str(folder), "--snapshot-seconds", "0"])
    return cljax.load_run(folder)


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """They would take a third of the time, and do not depend on the method."""
    monkeypatch.setattr("cljax.report.folder.draw_figures", lambda *_: {})


@pytest.mark.parametrize(
    "method",
    [
        *(name for name in METHODS if STRATEGIES[name].uses_weights),
        "gpm(bases=inputs)",
        "rwm(project=gradient,projector=running)",
    ],
)
def test_two_seeds_resume_within_the_second_task_to_the_same_bits(
    method, request, tmp_path, monkeypatch
):
    on_remasc = method in ONLY_REMASC
    command = request.getfixturevalue("remasc") if on_remasc else ["rami", *tiny_options()]
    whole = run(command, method, tmp_path / "whole")
    save, saved = RunStore.save_snapshot, []

    def save_and_stop_once(store, node, snapshot):
        save(store, node, snapshot)
        saved.append((node.ordering, node.seed, len(snapshot.history)))
        if saved[-1] == ("1-2", 0, 1):
            raise KeyboardInterrupt

    monkeypatch.setattr(RunStore, "save_snapshot", save_and_stop_once)
    with pytest.raises(SystemExit, match="130"):
        run(command, method, tmp_path / "resumed")
    resumed = run(command, method, tmp_path / "resumed")

    assert len(saved) == len(set(saved)) == 2 * 2 * 2, "each epoch is trained once"
    for name in ("results.csv", "history.csv"):
        assert (resumed.folder / name).read_bytes() == (whole.folder / name).read_bytes()
    for seed in (0, 1):
        chex.assert_trees_all_equal(*(x.state(method, "1-2", seed) for x in (resumed, whole)))
        assert resumed.scores(method, "1-2", seed).equals(whole.scores(method, "1-2", seed))
    assert not whole.scores(method, "1-2", 0).equals(whole.scores(method, "1-2", 1))


def test_analytic_runs_on_rami_and_ends_alike_in_either_order(tmp_path):
    found = run(["rami", *tiny_options(), "--orderings", "1-2,2-1"], "analytic", tmp_path)
    one, other = (found.scores("analytic", ordering)["score"] for ordering in ("1-2", "2-1"))
    assert one.std() > 0.01 and not one.equals(found.scores("analytic", "1")["score"])
    np.testing.assert_allclose(one, other, atol=1e-3)


@pytest.fixture(scope="module")
def remasc_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.mark.parametrize("method", sorted(set(METHODS) - {*PROMPTED, *ONLY_REMASC, "sequential"}))
def test_a_method_without_prompts_also_runs_on_remasc(method, remasc, remasc_folder):
    found = run([*remasc, "--seeds", "1"], f"naive,{method}", remasc_folder)
    plain, own = (found.scores(name, "1-2")["score"] for name in ("naive", method))
    assert np.isfinite(own).all() and own.equals(plain) == (method == "naive")


@pytest.mark.parametrize(
    ("benchmark", "method", "reason"),
    [
        *(("remasc", name, f"{name} needs {BACKBONE}") for name in PROMPTED),
        *(("rami", name, f"{name} needs {BEAMFORMER}") for name in ONLY_REMASC),
        ("rami", "rfprompt+smope", "both take charge of a backbone's prompts"),
    ],
)
def test_an_impossible_pairing_is_refused_with_the_reason(
    benchmark, method, reason, remasc, tmp_path, capsys
):
    with pytest.raises(SystemExit, match="2"):
        run(
            remasc if benchmark == "remasc" else ["rami", *tiny_options()], method, tmp_path / "run"
        )
    assert reason in capsys.readouterr().err and not (tmp_path / "run").exists()
