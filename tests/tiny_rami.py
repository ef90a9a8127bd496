"""The real `rami` and `study` commands, on inputs small enough to run every method."""

import functools
import os
from pathlib import Path

import pytest
from tiny_backbones import write_tiny_backbone
from toy_speech import ToyDetector

from cljax.data.simulation.fakes import FakeSettings, simulate_protocols
from cljax.files import cache_folder
from cljax.systems import aasist

CORPUS = FakeSettings(
    train_utterances=8, dev_utterances=8, eval_utterances=8, talkers=3, clip_seconds=0.2
)


@functools.cache
def tiny_inputs() -> Path:
    """A folder with five simulated `protocols` and a random `backbone`, made once."""
    folder = cache_folder() / f"tiny-rami-{os.getpid()}"
    simulate_protocols(CORPUS, folder / "protocols")
    write_tiny_backbone(folder / "backbone", hidden_size=24)
    return folder


def tiny_options(*, backbone=True):
    """All tests use the same shapes, so that they share compiled programs."""
    options = f"--data {tiny_inputs() / 'protocols'} --scale small --orderings 1-2 --seeds 2"
    options += " --epochs 2 --batch-size 4"
    return options.split() + ["--backbone", str(tiny_inputs() / "backbone")] * backbone


@pytest.fixture
def cheap_head(monkeypatch):
    """Replaces AASIST, which takes five times as long to compile as all the rest.

    The whole class is replaced: JAX would serve programs of a patched one to later tests.
    """
    monkeypatch.setattr(aasist, "SpeechDetector", ToyDetector)
