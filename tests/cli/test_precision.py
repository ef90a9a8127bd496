from pathlib import Path

import pytest

from cljax.presets import common
from cljax.presets.options import MachineOptions, RemascOptions
from cljax.presets.remasc import SMALL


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
    monkeypatch.setattr(common, "on_cpu", lambda: cpu)
    options = RemascOptions(precision=given, recipe=recipe)
    assert common.compute_of(options, SMALL).precision == expected


def test_a_stored_run_keeps_its_precision_on_an_accelerator(monkeypatch, tmp_path):
    monkeypatch.setattr(common, "on_cpu", lambda: False)
    stored = Path(__file__).parents[1] / "fixtures" / "run-format-1"

    def precision(folder, given=None):
        return common.compute_of(MachineOptions(precision=given), SMALL, folder).precision

    assert precision(stored) == "float32"
    assert precision(tmp_path) == precision(stored, "bfloat16") == "bfloat16"
