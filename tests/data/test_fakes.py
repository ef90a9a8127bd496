import numpy as np
import pytest
import soundfile
from scipy import signal, stats

from cljax.cli import simulate as command
from cljax.data import rami
from cljax.data.simulation import families
from cljax.data.simulation.fakes import FakeSettings, preset_protocols, simulate_protocols
from cljax.data.simulation.voice import synthetic_voice
from cljax.errors import InputError

TINY = {"train_utterances": 2, "dev_utterances": 2, "eval_utterances": 2, "clip_seconds": 0.2}


@pytest.fixture(scope="module")
def preset():
    table = rami.read_protocol(rami.find_protocol(preset_protocols())).table
    return table, np.stack([soundfile.read(path)[0] for path in table["path"]])


@pytest.mark.slow
def test_preset_is_labelled_balanced_and_built_once(preset, monkeypatch, tmp_path):
    table, clips = preset
    assert clips.shape == (4 * (64 + 32 + 48), 16_000)
    assert np.abs(clips).max() < 0.99
    assert table.groupby("speaker")["split"].nunique().max() == 1
    for column in ("speaker", "dataset"):
        assert (table.groupby(["task", "split", column])["label"].mean() == 0.5).all()

    monkeypatch.setenv("RFPROMPT_DATA_ROOT", str(tmp_path))
    folder = preset_protocols(on_progress=lambda *_: pytest.fail("built again"))
    first = rami.read_protocol(rami.find_protocol(folder, 1))
    assert first.simulated
    assert set(first.table["path"]) == set(table["path"])
    assert first.table.groupby("task")["dataset"].nunique().max() == 1


@pytest.mark.slow
def test_level_and_silence_do_not_give_the_label_away(preset):
    table, clips = preset
    energies = np.square(clips).reshape(len(clips), -1, 320).mean(axis=2)
    level = energies.mean(axis=1)
    silence = (energies < 0.01 * level[:, None]).mean(axis=1)
    for task in "1234":
        rows = (table["task"] == task) & (table["split"] != "test")
        for cue in (level, silence):
            real, fake = (cue[rows & (table["label"] == label)] for label in (0, 1))
            area = stats.mannwhitneyu(real, fake).statistic / len(real) / len(fake)
            assert 0.3 < area < 0.7


def test_codec_is_lossless_when_it_keeps_everything():
    everything = families.COARSE._replace(kept_coefficients=families.HOP)
    rng = np.random.default_rng(0)
    noise = rng.standard_normal(1000)
    np.testing.assert_allclose(families.transform_codec(noise, rng, everything), noise, atol=1e-9)


@pytest.mark.parametrize("family", families.FAMILIES.values())
def test_families_change_the_waveform_and_keep_its_rhythm(family):
    speech = np.append(synthetic_voice(1, 2, 0.9), np.zeros(1600))
    fake = family(speech, np.random.default_rng(0))
    assert np.linalg.norm(fake - speech) > 0.2 * np.linalg.norm(speech)
    envelopes = [sound.reshape(-1, 640).std(axis=1) for sound in (speech, fake)]
    assert np.corrcoef(envelopes)[0, 1] > 0.9


def test_recorded_talkers_stay_in_one_split(tmp_path):
    (tmp_path / "speech").mkdir()
    options = command.Options(tmp_path / "out", "deepfake", speech=tmp_path / "speech", **TINY)
    for pitch_hz in (500, 1000, 2000):
        if pitch_hz > 500:
            with pytest.raises(InputError, match="and 3 are needed"):
                command.run(options)
        tone = 0.5 * np.sin(2 * np.pi * pitch_hz * np.arange(9600) / 48_000)
        soundfile.write(tmp_path / "speech" / f"{pitch_hz}.flac", tone, 48_000)
    command.run(options)
    reals = rami.read_protocol(rami.find_protocol(tmp_path / "out")).table.query("label == 0")
    pitches = reals["path"].map(lambda p: 5 * signal.periodogram(soundfile.read(p)[0])[1].argmax())
    assert sorted(map(list, pitches.groupby(reals["split"]).unique())) == [[500], [1000], [2000]]


def test_same_settings_give_the_same_bytes(tmp_path):
    def written(name):
        simulate_protocols(FakeSettings(**TINY), tmp_path / name)
        return [path.read_bytes() for path in sorted((tmp_path / name).rglob("*.*"))]

    assert written("first") == written("second")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"corpus": "deepfake", "device": 3}, "--device"),
        ({"dev_utterances": 8}, "--dev-utterances"),
        ({"corpus": "deepfake", "train_utterances": 7}, "even number"),
    ],
)
def test_unusable_options_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        command.run(command.Options(tmp_path / "out", **options))
