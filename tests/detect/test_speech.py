"""Scoring, updating and exporting with a backbone."""

import shutil

import chex
import numpy as np
import pytest
import soundfile
from own_recordings import voice
from safetensors.numpy import load_file
from set_ups import set_up
from tiny_backbones import write_tiny_backbone
from tiny_rami import cheap_head  # noqa: F401
from tiny_recordings import exported_scores, manifest, write_recordings

from cljax import Detector, load_run
from cljax.cli import main
from cljax.errors import InputError
from cljax.runs.scoring import score_files
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cheap_head")]


@pytest.mark.parametrize("method", ["rfprompt", "analytic(units=16)", "lda(block=256)"])
def test_a_speech_run_scores_updates_and_exports_with_its_own_backbone(method, tmp_path):
    rows = write_recordings(tmp_path, (1, 2), microphones=1, samples=8000)
    for number, (path, label) in enumerate(zip(rows.path, rows.label, strict=True)):
        soundfile.write(tmp_path / path, voice(number, 0.5, muffled=label), 16_000)
    rows["task"] = rows["task"].map({1: "=old, one", 2: "new-one"})
    backbone = write_tiny_backbone(tmp_path / "backbone", hidden_size=24)
    options = {"seconds": 0.5, "backbone": backbone, "epochs": 1, "batch_size": 4}
    setup = set_up("run", manifests=manifest(rows, tmp_path / "all.csv"), **options)
    run, new, moved = tmp_path / "run", tmp_path / "new", tmp_path / "moved"
    run_experiment(Experiment(setup, method, references=False), run)
    detector, paths = (
        Detector.from_run(run),
        [tmp_path / p for p in rows.path[rows.split == "test"]],
    )
    stored = load_run(run).scores(method, ["=old, one", "new-one"]).score.to_numpy(np.float32)
    np.testing.assert_array_equal([found.score for found in score_files(detector, paths)], stored)
    waveforms = [soundfile.read(path, always_2d=True)[0].T for path in paths[:3]]
    exported = exported_scores(run, tmp_path / "exported", waveforms, "--clips-per-step", "2")
    np.testing.assert_allclose(exported, stored[:3], atol=1e-3)

    assert not any("sums" in path for path in load_file(tmp_path / "exported/weights.safetensors"))

    backbone.rename(moved)
    write_tiny_backbone(backbone, seed=1, hidden_size=24)
    with pytest.raises(InputError, match="is not the one"):
        Detector.from_run(run)
    shutil.rmtree(tmp_path / "task_1")
    options = ["--ordering", "=old, one", "--backbone", str(moved), "--out", str(new)]
    main(["update", str(run), str(tmp_path / "all.csv"), *options])
    updated = Detector.from_run(new)
    chex.assert_trees_all_equal(updated.state, detector.state)
    assert updated.threshold == detector.threshold is not None
