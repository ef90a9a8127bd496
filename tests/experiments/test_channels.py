import channels
import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy import signal
from tiny_recordings import manifest, train, use_cheap_model, write_recordings

from cljax import load_run

NOISE = np.random.default_rng(0).normal(0, 0.1, 16_000)


def test_the_phone_keeps_its_band_alone():
    frequencies_hz, power = signal.welch(channels.phone(NOISE), 16_000, nperseg=320)
    inside = power[(frequencies_hz > 500) & (frequencies_hz < 3200)]
    assert power[(frequencies_hz < 150) | (frequencies_hz > 3700)].max() < inside.min() / 100


def test_babble_is_15_db_down():
    added = channels.babble(NOISE, [NOISE[::-1], 9 * NOISE[:7000]]) - NOISE
    assert 10 * np.log10(NOISE.var() / added.var()) == pytest.approx(15)


def test_every_channel_gets_the_same_clips_and_changes_them(tmp_path):
    rows = write_recordings(tmp_path, (1,), microphones=1, samples=4000)
    rows = rows.assign(path=[str(tmp_path / path) for path in rows["path"]], speaker=rows["id"])
    rows["label"] = rows["label"].map({0: "bonafide", 1: "spoof"})
    listed = pd.read_csv(channels.in_channels(rows, 1, tmp_path / "altered"))
    assert listed.value_counts(["task", "label"]).tolist() == [1] * 10
    heard = [soundfile.read(tmp_path / "altered" / path)[0] for path in listed["path"]]
    assert np.shape(heard) == (10, 4000) and len(np.unique(heard, axis=0)) == 10


def test_the_errors_are_those_of_the_runs_own_tables(tmp_path, monkeypatch):
    use_cheap_model(monkeypatch)
    rows = write_recordings(tmp_path, (1, 2))
    run = load_run(train(manifest(rows, tmp_path / "all.csv"), tmp_path / "run", "naive"))
    found, outcome = channels.final_errors(run).loc["naive"], run.find().outcome
    for task, _, accepts, rejects, _ in outcome["decisions"][:2]:
        expected = 50 * (accepts + rejects), 100 * outcome["eers"][task]
        assert tuple(found.loc[task]) == pytest.approx(expected)
