"""A speech-model run of format version 1, which every later version must open. Never write it anew.

It is `rfprompt` and `ewc` with the small AASIST head on the tiny backbone beside it, on tasks 1 and
2 of `tiny_recordings.write_recordings` with one microphone and 8,000 samples.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tiny_recordings import content, manifest, write_recordings

from cljax import load_run
from cljax.cli import main

STORED = Path(__file__).parents[1] / "fixtures" / "speech-format-1"


@pytest.fixture
def folder(tmp_path):
    copy = shutil.copytree(STORED / "run", tmp_path / "run")
    before = content(copy)
    yield copy
    assert content(copy) == before


def test_its_tables_and_states_open(folder):
    run = load_run(folder)
    final = run.results.query("step == 1 and task == 'pooled'")
    assert dict(zip(final.method, final.eer, strict=True)) == {"rfprompt": 0.5, "ewc": 0.75}
    assert run.state("ewc", "1-2").memory["anchor"].keys() == run.note("ewc", "1")["fisher"].keys()


@pytest.mark.parametrize("method", ["rfprompt", "ewc"])
def test_its_detectors_give_the_stored_scores(method, folder, tmp_path):
    rows = write_recordings(tmp_path, (1, 2), microphones=1, samples=8000)
    listed, out = manifest(rows[rows.split == "test"], tmp_path / "test.csv"), tmp_path / "out.csv"
    options = ["--method", method, "--backbone", str(STORED / "backbone"), "--out", str(out)]
    main(["score", str(folder), str(listed), *options])
    stored = load_run(folder).scores(method, "1-2")
    np.testing.assert_allclose(pd.read_csv(out).score, stored.score, atol=2e-3)
