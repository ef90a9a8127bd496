from pathlib import Path

import pytest
from cljax.cli.options import MachineOptions

from cljax.cli import sweep
from cljax.presets.remasc import Remasc
from cljax.sweeps.experiment import Experiment


@pytest.mark.parametrize(
    ("cpu", "recipe", "given", "expected"),
    [
        (True, "default", None, "float32"),
        (False, "default", None, "bfloat16"),
        (False, "published", None, "float32"),
        (False, "default", "float32", "float32"),
    ],
)
def test_only_an_accelerators_default_recipe_is_halved(cpu, recipe, given, expected, monkeypatch):
    monkeypatch.setattr(sweep, "on_cpu", lambda: cpu)
    assert sweep.compute_of(MachineOptions(given), recipe).precision == expected


def test_a_stored_run_keeps_its_precision_on_an_accelerator(monkeypatch, tmp_path):
    monkeypatch.setattr(sweep, "on_cpu", lambda: False)
    stored = Path(__file__).parents[1] / "fixtures" / "run-format-1"
    experiment = Experiment(
        Remasc(None, None, None, None, compute=sweep.compute_of(MachineOptions()))
    )

    def precision(folder, given=None):
        return sweep.as_begun(MachineOptions(given), experiment, folder).benchmark.compute.precision

    assert precision(stored) == "float32"
    assert precision(tmp_path) == precision(stored, "bfloat16") == "bfloat16"
