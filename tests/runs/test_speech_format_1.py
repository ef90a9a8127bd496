"""A speech-model run of format version 1, which every later version must open. Never write it anew.

It is `rfprompt` and `ewc` with the small AASIST head on the tiny backbone beside it, on tasks 1 and
2 of `tiny_recordings.write_recordings` with one microphone and 8,000 samples.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from own_recordings import voice
from tiny_recordings import clip, content, exported_scores, manifest, write_recordings

from cljax import load_run
from cljax.cli import main
from cljax.errors import InputError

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
@pytest.mark.slow
def test_its_detectors_give_the_stored_scores(method, folder, tmp_path):
    rows = write_recordings(tmp_path, (1, 2), microphones=1, samples=8000)
    listed, out = manifest(rows[rows.split == "test"], tmp_path / "test.csv"), tmp_path / "out.csv"
    options = ["--method", method, "--backbone", str(STORED / "backbone"), "--out", str(out)]
    main(["score", str(folder), str(listed), *options])
    stored = load_run(folder).scores(method, "1-2")
    np.testing.assert_allclose(pd.read_csv(out).score, stored.score, atol=2e-3)


@pytest.mark.slow
def test_the_same_command_goes_on_and_extends_it(tmp_path, monkeypatch):
    monkeypatch.setattr("cljax.report.folder.draw_figures", lambda *_: {})
    folder = shutil.copytree(STORED / "run", tmp_path / "run")
    rows = write_recordings(tmp_path, (1, 2), microphones=1, samples=8000)
    shutil.rmtree(folder / "trainings/ewc")
    before = content(folder / "trainings")
    settings = "--method ewc --seconds 0.5 --epochs 3 --batch-size 4 --no-references"
    options = settings.split()
    options += ["--backbone", str(STORED / "backbone"), "--out", str(folder), "--seeds", "2"]
    main(["run", str(manifest(rows, tmp_path / "all.csv")), *options])
    assert content(folder / "trainings").items() > before.items()
    run, stored = load_run(folder), load_run(STORED / "run").scores("ewc", "1-2")
    np.testing.assert_allclose(run.scores("ewc", "1-2").score, stored.score, atol=0.02)
    assert run.results.groupby(["method", "seed"]).size().to_dict() == dict.fromkeys(
        [("ewc", 0), ("ewc", 1), ("rfprompt", 0)], 6
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["rfprompt", "ewc"])
def test_it_is_updated_and_exported(method, folder, tmp_path):
    rows = write_recordings(tmp_path, microphones=1, samples=8000)
    options, out = ["--method", method, "--backbone", str(STORED / "backbone")], tmp_path / "new"
    table = manifest(rows, tmp_path / "all.csv")
    main(["update", str(folder), str(table), *options, "--out", str(out)])
    old, new = load_run(folder), load_run(out)
    stored, rescored = (run.scores(method, "1-2").score[:16] for run in (old, new))
    np.testing.assert_allclose(rescored, stored, atol=2e-3)
    assert new.spec.method_definitions[method] == old.spec.method_definitions[method]
    assert not new.scores(method, "1-2-3").score[:16].equals(rescored)

    noise, spoken = clip(1, 0, 16, 1, 8000).T, voice(0, 0.5).T
    found = exported_scores(folder, tmp_path / "exported", [noise, spoken], *options)
    detector = old.detector(method, backbone=STORED / "backbone")
    genuine, spoof = detector.logits([noise, spoken]).T
    np.testing.assert_allclose(genuine - spoof, [stored[0], found[1]], atol=2e-3)
    assert np.isnan(found[0])
    with pytest.raises(InputError, match="too little speech"):
        detector.scores([noise])
