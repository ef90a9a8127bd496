import dataclasses
import tarfile

import numpy as np
import pytest
import soundfile
from scipy import signal, stats

from cljax.cli import simulate as command
from cljax.data.audio import Preprocessing
from cljax.data.cache import cache_audio
from cljax.data.remasc import MICROPHONES, read_remasc
from cljax.data.simulation import SimulationSettings, preset_corpus, simulate
from cljax.data.simulation.acoustics import impulse_responses, radiate
from cljax.data.simulation.environments import PLAZA, STUDY
from cljax.data.simulation.equipment import Response
from cljax.data.simulation.fakes import FakeSettings
from cljax.data.simulation.speech import find_talkers
from cljax.data.simulation.voice import synthetic_voice
from cljax.errors import InputError

TINY = SimulationSettings(
    core_utterances=8,
    eval_utterances=4,
    talkers=4,
    clip_seconds=0.1,
    spots=1,
    environments=(PLAZA,),
)


@pytest.fixture(scope="module")
def core():
    """The preset's train and dev rows, with their audio as it is on disk."""
    table = read_remasc(preset_corpus()).table.query("split != 'test'")
    return table, np.stack([soundfile.read(path, dtype="float32")[0].T for path in table["path"]])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*.wav")}


def dev_accuracy(table, audio, targets):
    """Of a ridge classifier on level-free log spectra, fitted to the train rows."""
    spectra = np.log(signal.welch(audio[:, 0], nperseg=128)[1])
    train = (table["split"] == "train").to_numpy()
    spectra -= spectra.mean(axis=1, keepdims=True)
    spectra -= spectra[train].mean(axis=0)
    targets = np.unique(targets, return_inverse=True)[1]
    known, one_hot = spectra[train], np.eye(targets.max() + 1)[targets[train]]
    weights = np.linalg.solve(known.T @ known + 10 * np.eye(known.shape[1]), known.T @ one_hot)
    return np.mean((spectra[~train] @ weights).argmax(axis=1) == targets[~train])


def test_preset_is_built_once_and_has_its_size():
    corpus = read_remasc(preset_corpus())
    assert preset_corpus(lambda *_: pytest.fail("simulated twice")) == corpus.source
    assert corpus.simulated
    sizes = corpus.table.groupby(["task", "split"]).size().unstack()
    assert sizes[["train", "dev", "test"]].to_numpy().tolist() == [[192, 48, 100]] * 4
    assert corpus.table.groupby("speaker")["split"].nunique().max() == 1


@pytest.mark.parametrize("task", "1234")
def test_spectrum_reveals_the_label_but_level_length_and_silence_do_not(core, task):
    rows = (core[0]["task"] == task).to_numpy()
    table, audio = core[0][rows], core[1][rows]
    assert dev_accuracy(table, audio, table["label"]) > 0.85

    assert audio.shape[1:] == (4, 8000)
    power = np.mean(audio.reshape(len(audio), 4, -1, 320) ** 2, axis=(1, 3))
    relative = power / power.mean(axis=1, keepdims=True)
    peak = np.abs(audio).max(axis=(1, 2))
    shortcuts = {
        "level": power.mean(axis=1),
        "peak": peak,
        "level after peak normalisation": power.mean(axis=1) / peak**2,
        "share of quiet frames": np.mean(relative < 0.1, axis=1),
        "quietest frame": relative.min(axis=1),
        "first frame": relative[:, 0],
        "last frame": relative[:, -1],
    }
    replayed = table["label"].to_numpy() == 1
    for name, values in shortcuts.items():
        wins = stats.mannwhitneyu(values[replayed], values[~replayed]).statistic
        area_under_roc = wins / replayed.sum() / (~replayed).sum()
        assert 0.35 < area_under_roc < 0.65, name


def test_environments_can_be_told_apart_from_genuine_speech_alone(core):
    genuine = (core[0]["label"] == 0).to_numpy()
    table = core[0][genuine]
    assert dev_accuracy(table, core[1][genuine], table["task"]) > 0.5  # Twice chance.


def test_direct_sound_takes_its_travel_time():
    room = dataclasses.replace(PLAZA.room, distance_m=(3.43, 3.43), source_height_m=(1.08, 1.08))
    near = dataclasses.replace(room, distance_m=(0.343, 0.343))
    arrivals = [
        impulse_responses(r, np.zeros((3, 1)), np.random.default_rng(0), 16000)[0, 0].argmax()
        for r in (room, near)
    ]
    assert arrivals[0] - arrivals[1] == pytest.approx(0.009 * 16000, abs=1)


def test_a_beaming_source_excites_less_reverberation():
    responses = impulse_responses(STUDY.room, np.zeros((3, 1)), np.random.default_rng(0), 16000)
    click = signal.unit_impulse(4000)
    wide, narrow = (radiate(click, responses, hz, 16000)[0, 600:] for hz in (1e6, 1.0))
    # A cardioid radiates a third of the power of an omnidirectional source.
    assert 0.1 < np.sum(narrow**2) / np.sum(wide**2) < 0.6


def test_response_has_its_cut_off_and_resonance():
    impulse = Response((100, 20000), 4, ((3000, -9),)).apply(signal.unit_impulse(16000), 16000)
    gain_db = 20 * np.log10(np.abs(np.fft.rfft(impulse))[[100, 3000]])
    np.testing.assert_allclose(gain_db, [-3, -9], atol=0.1)


def test_voice_follows_its_seeds_and_length():
    voice = synthetic_voice(1, 2, 0.3, 44100)
    assert voice.shape == (13230,)
    np.testing.assert_array_equal(voice, synthetic_voice(1, 2, 0.3, 44100))
    for other in (synthetic_voice(1, 3, 0.3, 44100), synthetic_voice(2, 2, 0.3, 44100)):
        assert abs(np.corrcoef(voice, other)[0, 1]) < 0.5


def test_seed_decides_the_corpus(tmp_path):
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        simulate(dataclasses.replace(TINY, seed=seed, sample_rate_hz=16000), tmp_path / name)
    first, again, other = (contents(tmp_path / name) for name in "abc")
    assert first == again
    assert not set(first.values()) & set(other.values())


@pytest.mark.parametrize(("device", "rate_hz"), [(1, 44100), (3, 44100), (4, 16000)])
def test_each_device_has_its_microphones_and_rate(tmp_path, device, rate_hz):
    simulate(dataclasses.replace(TINY, device=device), tmp_path)
    info = soundfile.info(read_remasc(tmp_path, device=device).table["path"][0])
    assert (info.channels, info.samplerate) == (MICROPHONES[device], rate_hz)


def test_command_simulates_real_rows_with_real_speech(shared_data, tmp_path):
    for name in ("remasc_meta.tar.gz", "librispeech_110spk.tar"):
        with tarfile.open(shared_data / name) as archive:
            archive.extractall(tmp_path, filter="data")
    assert len(find_talkers(tmp_path / "librispeech")) == 110
    inputs = {"speech": tmp_path / "librispeech", "skeleton": tmp_path / "remasc"}
    sizes = {"skeleton_cap": 6, "clip_seconds": 0.2, "sample_rate_hz": 16000, "spots": 1}
    command.run(command.Options(tmp_path / "out", **inputs, **sizes))

    corpus = read_remasc(tmp_path / "out")
    columns = ["id", "label", "task", "speaker", "position", "attack"]
    real_rows = read_remasc(tmp_path / "remasc").table[columns]
    assert len(corpus.table.merge(real_rows, on=columns)) == len(corpus.table) == 2 * 4 * 2 * 6
    waveforms = cache_audio(corpus, Preprocessing(microphones=4)).waveforms
    assert (np.abs(waveforms).max(axis=(1, 2)) == 1).all()


def write_tones(folder, pitches_hz):
    for pitch_hz in pitches_hz:
        (folder / f"talker {pitch_hz}").mkdir(parents=True)
        tone = 0.5 * np.sin(2 * np.pi * pitch_hz * np.arange(3200) / 16000)
        soundfile.write(folder / f"talker {pitch_hz}" / "take_1.WAV", tone, 16000)


def test_no_recorded_talker_is_heard_in_two_splits(tmp_path):
    write_tones(tmp_path / "speech", [1000, 1500, 2000, 2500])
    simulate(dataclasses.replace(TINY, speech=tmp_path / "speech", talkers=28), tmp_path / "out")
    table = read_remasc(tmp_path / "out").table
    spectra = [np.abs(np.fft.rfft(soundfile.read(path)[0][:, 0])) for path in table["path"]]
    heard = table.assign(pitch=[spectrum[90:].argmax() for spectrum in spectra])
    assert heard.groupby("pitch")["split"].nunique().tolist() == [1, 1, 1, 1]


def test_bad_speech_is_refused_and_nothing_is_left(tmp_path):
    settings = dataclasses.replace(TINY, speech=tmp_path / "speech")
    with pytest.raises(InputError, match="not a folder with speech"):
        simulate(settings, tmp_path / "out")
    write_tones(tmp_path / "speech", [0, 1000])
    with pytest.raises(InputError, match="2 talkers, and 3 are needed"):
        simulate(settings, tmp_path / "out")
    (tmp_path / "speech" / "notes.flac").write_text("not audio")
    with pytest.raises(InputError, match=r"(?s)(?=.*notes.flac: undecodable)(?=.*WAV: no speech)"):
        simulate(settings, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["speech"]


def test_occupied_folder_and_bad_settings_are_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    with pytest.raises(InputError, match="new or empty"):
        simulate(TINY, tmp_path)
    assert (tmp_path / "thesis.tex").read_text() == "precious"
    with pytest.raises(InputError, match=r"(?s)`device=` is 9.*`clip_seconds=` is 0"):
        SimulationSettings(device=9, clip_seconds=0)


@pytest.mark.parametrize("settings", [SimulationSettings(), FakeSettings()])
def test_command_has_the_library_defaults(settings):
    options, defaults = dataclasses.asdict(command.Options(out=None)), dataclasses.asdict(settings)
    options["device"] = int(options["device"])
    stated = {name: options[name] for name in defaults if options.get(name) is not None}
    assert stated == {name: defaults[name] for name in stated}
    assert set(defaults) - set(options) <= {"environments"}
    assert options["environment_count"] == len(SimulationSettings().environments)
