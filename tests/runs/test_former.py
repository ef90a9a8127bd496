"""Runs that cljax 0.1 stored keep their behaviour, and never mix it with today's."""

import json
from pathlib import Path

import pytest
from tiny_backbones import tiny_config

from cljax.errors import InputError
from cljax.presets.rami import PAPER, SMALL
from cljax.runs.saved import Saved
from cljax.runs.spec import extended, read_spec
from cljax.sweeps.experiment import asking_for
from cljax.systems.frames import METHODS
from cljax.train.methods import parse_methods
from cljax.train.plan import sequences
from cljax.weights.backbones import load_backbone

STORED = Path(__file__).parents[1] / "fixtures" / "speech-format-1"
RAINBOW = {
    **{"length": 10, "layers": 0, "own_layers": 12, "base_epochs": 5, "key_weight": 0.01},
    **{"dropout": 0.1, "conditioning": "mean", "always_score_evolved": True},
}


@pytest.fixture
def folder(tmp_path):
    """The stored run's, as if it held RainbowPrompt too."""
    stored = json.loads((STORED / "run" / "config.json").read_text())
    definition = {"key": "rainbow", "first_task": "rainbow", "settings": RAINBOW}
    stored["method_definitions"]["rainbow"] = definition
    (tmp_path / "config.json").write_text(json.dumps(stored))
    return tmp_path


def extend(folder, text):
    methods = parse_methods(text, SMALL.parts, SMALL.schedule, METHODS)
    return extended(folder, asking_for(read_spec(folder), methods, [("1", "2")], 2))


def strategy_of(folder, name):
    spec = read_spec(folder)
    sequence = next(sequences(name, spec.method_definitions[name], [("1", "2")], 1))
    return Saved(folder, spec, sequence, {}).method.strategy


def test_stored_methods_open_with_the_settings_that_trained_them(folder):
    assert strategy_of(folder, "rfprompt").start == "positive"
    assert strategy_of(folder, "rainbow").own_layers == 12


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rfprompt", "start was positive, and is now symmetric"),
        ("rfprompt(orth_weight=1)", "start was positive"),
        ("rfprompt+lwf", "start was positive"),
        ("rainbow(own_layers=12,conditioning=mean)", "its training was faulty"),
    ],
)
def test_a_changed_method_does_not_join_its_old_trainings(folder, text, cause):
    with pytest.raises(InputError, match=cause):
        extend(folder, text)


@pytest.mark.parametrize("text", ["ewc", "ewc(strength=1|2)", "smope", "rfprompt(start=positive)"])
def test_other_methods_extend_the_run(folder, text):
    assert extend(folder, text).as_dict()["seeds"] == 2


def test_backbones_keep_their_fingerprint_and_old_runs_their_padding(folder):
    loaded, spec = load_backbone(STORED / "backbone"), read_spec(folder)
    assert spec.backbone_fingerprint == f"{loaded.fingerprint} float32"
    assert spec.settings["backbone"]["padding_value"] == 0


def test_the_padding_value_tells_runs_apart_only_where_a_frame_is_padded():
    config = tiny_config("w2v-bert")
    lengths = PAPER.preprocessing.samples, SMALL.preprocessing.samples, 16_160
    values = [config.for_clips(n).padding_value for n in lengths]
    assert values == [0, 0, 1]
