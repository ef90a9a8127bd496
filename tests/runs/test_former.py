"""Runs that cljax 0.1 stored keep their behaviour, and never mix it with today's."""

import json
from pathlib import Path

import pytest
from tiny_backbones import tiny_config

from cljax.errors import InputError
from cljax.presets.rami import METHODS, PAPER, SMALL
from cljax.runs.results import read_config
from cljax.runs.saved import Saved
from cljax.runs.spec import describe_request, extend
from cljax.train.methods import parse_methods
from cljax.train.plan import sequences
from cljax.weights.backbones import load_backbone

STORED = Path(__file__).parents[1] / "fixtures" / "speech-format-1"
RAINBOW = {
    **{"length": 10, "layers": 0, "own_layers": 12, "base_epochs": 5, "key_weight": 0.01},
    **{"dropout": 0.1, "conditioning": "mean", "always_score_evolved": True},
}


@pytest.fixture
def config(tmp_path):
    """The stored run's, as if it held RainbowPrompt too."""
    stored = json.loads((STORED / "run" / "config.json").read_text())
    definition = {"key": "rainbow", "first_task": "rainbow", "settings": RAINBOW}
    stored["method_definitions"]["rainbow"] = definition
    (tmp_path / "config.json").write_text(json.dumps(stored))
    return read_config(tmp_path)


def extended(config, text):
    methods = parse_methods(text, "rami", SMALL.schedule, METHODS)
    return extend(Path("run"), config, {}, describe_request(methods, [("1", "2")], 2))


def strategy_of(config, name):
    sequence = next(iter(sequences(name, name, name, [("1", "2")], 1, None)))
    return Saved(Path("run"), config, sequence, {}).method.strategy


def test_stored_methods_open_with_the_settings_that_trained_them(config):
    assert strategy_of(config, "rfprompt").start == "positive"
    assert strategy_of(config, "rainbow").own_layers == 12


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rfprompt", "start was positive, and is now symmetric"),
        ("rfprompt(orth_weight=1)", "start was positive"),
        ("rfprompt+lwf", "start was positive"),
        ("rainbow(own_layers=12,conditioning=mean)", "its training was faulty"),
    ],
)
def test_a_changed_method_does_not_join_its_old_trainings(config, text, cause):
    with pytest.raises(InputError, match=cause):
        extended(config, text)


@pytest.mark.parametrize("text", ["ewc", "ewc(strength=1|2)", "smope", "rfprompt(start=positive)"])
def test_other_methods_extend_the_run(config, text):
    assert extended(config, text)["seeds"] == 2


def test_backbones_keep_their_fingerprint_and_old_runs_their_padding(config):
    loaded = load_backbone(STORED / "backbone")
    assert config["backbone_fingerprint"] == f"{loaded.fingerprint} float32"
    assert config["settings"]["backbone"]["padding_value"] == 0


def test_the_padding_value_tells_runs_apart_only_where_a_frame_is_padded():
    config = tiny_config("w2v-bert")
    values = [config.for_clips(n).padding_value for n in (PAPER.samples, SMALL.samples, 16_160)]
    assert values == [0, 0, 1]
