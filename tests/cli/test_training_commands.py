import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from real_protocol import write_real_protocol
from real_remasc import write_real_remasc
from safetensors.numpy import load_file
from tiny_backbones import write_tiny_backbone

import cljax
from cljax.cli import COMMANDS, main
from cljax.strategies import STRATEGIES
from cljax.strategies.base import BACKBONE, BEAMFORMER

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


def experiment(monkeypatch, name, arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    runpy.run_path(str(EXPERIMENTS / f"{name}.py"), run_name="__main__")


def refusal(capsys, arguments):
    with pytest.raises(SystemExit) as stopped:
        main(arguments.split())
    assert stopped.value.code == 2
    return capsys.readouterr().err


@pytest.fixture(scope="module")
def remasc(shared_data, tmp_path_factory):
    return write_real_remasc(shared_data, tmp_path_factory.mktemp("remasc") / "corpus")


def test_help_loads_no_heavy_library():
    program = f"""
import contextlib, sys, cljax.cli
for name in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        cljax.cli.main([name, "--help"])
sys.exit(any(name in sys.modules for name in ("jax", "numpy", "pandas")))
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert "--orderings" in done.stdout


def test_importing_changes_no_jax_setting():
    program = """
import jax
before = dict(jax.config.values)
import cljax.presets.remasc, cljax.presets.rami, cljax.detect.detector
assert before == {name: jax.config.values[name] for name in before}
"""
    assert (
        subprocess.run([sys.executable, "-c", program], env=os.environ, check=False).returncode == 0
    )


@pytest.mark.slow
def test_the_full_size_model_runs_all_four_methods_on_real_input(remasc, tmp_path, monkeypatch):
    arguments = f"--data {remasc} --out {tmp_path} --seeds 1 --epochs 1 --orderings 2-1"
    experiment(monkeypatch, "remasc", f"{arguments} --method naive,ewc,gpm,tsb")
    run = cljax.load_run(tmp_path)
    assert (
        sum(x.size for x in cljax.optim.paths.by_path(run.state("gpm", "2-1").params).values())
        == 249_501
    )
    scores = [run.scores(method, "2-1")["score"] for method in ("naive", "ewc", "gpm", "tsb")]
    assert np.isfinite(scores).all() and not any(scores[0].equals(other) for other in scores[2:])
    assert len(pd.read_csv(tmp_path / "report" / "sequences.csv").dropna()) == 4


@pytest.mark.slow
def test_the_published_recipe_runs_and_says_what_it_saw(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arguments = "--method naive --orderings 1-2 --seeds 1 --epochs 1 --recipe published"
    experiment(monkeypatch, "remasc", arguments)
    printed = " ".join(capsys.readouterr().out.split())
    assert "simulated" in printed and "selection saw the test set" in printed
    run = cljax.load_run(tmp_path / "runs" / "remasc-simulated-published")
    selected = run.history.query("method == 'naive' and prefix == '1'")["dev_eer"].item()
    tested = run.results.query("method == 'naive' and step == 0 and task == '1'")["eer"].item()
    assert selected == pytest.approx(tested)
    main(["remasc", *arguments.split(), "--dry-run"])
    assert "4 (0 still to do)" in capsys.readouterr().out
    assert "training/epochs was 1, and is now 2" in refusal(
        capsys, f"remasc {arguments} --epochs 2"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "train"),
        ("remasc --method rfprompt", f"rfprompt needs {BACKBONE}"),
        ("remasc --seeds 0", "--seeds must be"),
        ("remasc --lanes 0", "--lanes must be"),
        ("remasc --environments one", "--environments one. Write whole numbers"),
        ("remasc --device 3", "cljax simulate can make with --device 3"),
        ("remasc --data nowhere", "nowhere"),
        ("rami --data nowhere", "nowhere"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(capsys, arguments)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_rfprompt_runs_on_real_audio_and_refuses_another_backbone(
    shared_data, tmp_path, monkeypatch, capsys
):
    protocol = write_real_protocol(shared_data, tmp_path / "protocol")
    first, second = (write_tiny_backbone(tmp_path / f"backbone{n}", seed=n) for n in (0, 1))
    arguments = f"--data {protocol} --out {tmp_path}/run --scale small --epochs 1"
    arguments += " --batch-size 6 --orderings 1-2"
    experiment(
        monkeypatch,
        "rami",
        f"{arguments} --method rfprompt,sequential,ewc,joint --backbone {first}",
    )
    assert "Pooled" in capsys.readouterr().out
    run = cljax.load_run(tmp_path / "run")
    assert set(run.results["method"]) == {"rfprompt", "sequential", "ewc", "joint"}
    routing = pd.read_csv(run.folder / "routing.csv", dtype={"prefix": str}).query(
        "prefix == '1-2'"
    )
    np.testing.assert_allclose(
        routing.groupby(["task", "label"])["weight"].sum(), np.ones(8), rtol=1e-5
    )
    assert "backbone" not in json.dumps(
        list(cljax.optim.paths.by_path(run.state("rfprompt", "1-2")))
    )
    assert "made with another backbone" in refusal(capsys, f"rami {arguments} --backbone {second}")


def test_methods_are_listed_with_their_needs_and_defaults(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    main(["methods"])
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line.strip()}
    assert all(
        kind.paper in rows[name] and kind.carries in rows[name] for name, kind in STRATEGIES.items()
    )
    assert BEAMFORMER in rows["tsb"] and BACKBONE in rows["smope"]
    main(["methods", "--settings"])
    assert "on a backbone strength=3.125" in capsys.readouterr().out


def test_a_detector_from_the_authors_weights_crops_and_normalises(shared_data):
    golden = load_file(shared_data / "golden" / "malrad_expected.safetensors")
    detector = cljax.Detector.from_torch(shared_data / "golden" / "malrad_weights.safetensors")
    longer_and_louder = 7 * np.pad(
        golden["waveforms"], ((0, 0), (0, 0), (0, 99)), constant_values=9
    )
    np.testing.assert_allclose(
        detector.logits(longer_and_louder[:3]), golden["eval_logits"][:3], atol=1e-4
    )
    with pytest.raises(cljax.errors.InputError, match="channel count"):
        detector.logits(golden["waveforms"][:, :2])
