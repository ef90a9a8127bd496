import tarfile

import numpy as np
import pandas as pd
import pytest
import soundfile
from own_recordings import manifest_rows, write_recordings

import cljax
from cljax.cli import main
from cljax.data.audio import decode
from cljax.errors import InputError
from cljax.optim.paths import by_path

CHECKPOINTS = {"AASIST.pth": 297_866, "AASIST-L.pth": 85_306}


@pytest.fixture(scope="module")
def published(shared_data):
    return shared_data / "aasist_published"


@pytest.fixture(scope="module")
def clips(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    with tarfile.open(shared_data / "vctk_codec_pairs.tar") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_the_released_weights_give_their_authors_logits(name, published, clips):
    expected = pd.read_csv(published / "logits.csv").query("checkpoint == @name")
    detector = cljax.Detector.from_torch(published / name)
    assert sum(x.size for x in by_path(detector.state.params).values()) == CHECKPOINTS[name]
    waveforms = np.stack([decode(clips / x, detector.preprocessing) for x in expected["file"]])
    logits = detector.logits(waveforms)
    np.testing.assert_allclose(logits, expected[["logit_genuine", "logit_spoof"]], atol=1e-3)


@pytest.mark.slow
def test_a_checkpoint_decides_only_with_a_given_threshold(published, clips, tmp_path):
    row = pd.read_csv(published / "logits.csv").query("checkpoint == 'AASIST-L.pth'").iloc[0]

    def scored(*options):
        files = [published / row["checkpoint"], clips / row["file"], "--out", tmp_path / "s.csv"]
        main(["score", *map(str, files), "--windows", "first", *options])
        return pd.read_csv(tmp_path / "s.csv").iloc[0]

    score = row["logit_genuine"] - row["logit_spoof"]
    assert scored()["score"] == pytest.approx(score, abs=2e-3) and pd.isna(scored()["decision"])
    assert scored("--threshold", str(score + 1))["decision"] == "spoof"


@pytest.mark.slow
def test_it_trains_from_the_released_weights(published, tmp_path):
    manifest = write_recordings(tmp_path, manifest_rows(("a",)))
    options = {"seconds": 0.5, "epochs": 1, "batch_size": 2, "method": "lwf"}
    checkpoint = published / "AASIST-L.pth"
    run = cljax.sweep("run", tmp_path / "run", manifests=manifest, start_from=checkpoint, **options)
    weights = by_path(cljax.Detector.from_torch(checkpoint).state.params)
    first, last = (by_path(run.params("lwf", prefix)) for prefix in ("published", "published-a"))
    assert all(np.array_equal(first[path], weights[path]) for path in weights)
    assert 0 < max(np.abs(last[path] - weights[path]).max() for path in weights) < 1e-2
    waveform = soundfile.read(tmp_path / "audio" / "0_0_bonafide_0.wav")[0][None, None]
    assert np.isfinite(run.detector().scores(waveform) - run.threshold("lwf", "published-a"))


def test_a_checkpoint_of_another_model_is_refused(shared_data):
    with pytest.raises(InputError, match="holds no model that cljax knows"):
        cljax.Detector.from_torch(shared_data / "golden" / "aasist_weights.safetensors")
