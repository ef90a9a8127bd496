import itertools
import json
import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from tiny_recordings import RATE_HZ, manifest, train, use_cheap_model, write_recordings

from cljax.cli import main
from cljax.data.copies import close_pairs, sketch
from cljax.data.corpus import Corpus
from cljax.errors import InputError
from cljax.report import write_report
from cljax.sweeps.leaks import HEARD_FILE, check_leaks


def check(folder, trained, tested, labels=(0, 0), **more):
    rows = [(str(path), "train", labels[0]) for path in trained]
    rows += [(str(path), "test", labels[1]) for path in tested]
    table = pd.DataFrame(rows, columns=["path", "split", "label"])
    table = table.assign(id=table["path"], task="1", speaker="")
    return check_leaks(Corpus(folder, table, ("1",), is_own=True, **more), folder)


def write(path, samples, rate_hz=RATE_HZ, **settings):
    soundfile.write(path, samples, rate_hz, **settings)
    return path


@pytest.fixture(scope="module")
def real(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    for name in ("librispeech_110spk.tar", "vctk_codec_pairs.tar"):
        with tarfile.open(shared_data / name) as archive:
            archive.extractall(folder, filter="data")
    return folder


COPIES = {
    "24 bits.flac": lambda path, x: write(path, x, subtype="PCM_24"),
    "quiet.aiff": lambda path, x: write(path, x / 4),
    "mu-law.wav": lambda path, x: write(path, x, subtype="ULAW"),
    "stereo.wav": lambda path, x: write(path, np.stack([x, x], axis=1)),
    "padded.wav": lambda path, x: write(path, np.pad(x, 12_345)),
    "44 kHz.wav": lambda path, x: write(path, soxr.resample(x, RATE_HZ, 44_100), 44_100),
    "8 kHz.wav": lambda path, x: write(path, soxr.resample(x, RATE_HZ, 8000), 8000),
    "lossy.mp3": write,
    "lossy.ogg": write,
    "opus.ogg": lambda path, x: write(path, x, subtype="OPUS"),
}


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("name", COPIES)
@pytest.mark.slow
def test_a_copy_of_real_speech_is_refused_in_any_form(real, tmp_path, name, label):
    for source in sorted(real.glob("vctk_codecs/genuine/*.wav")):
        copy = COPIES[name](tmp_path / name, soundfile.read(source)[0])
        with pytest.raises(InputError, match=rf"{source.name} \(train\) is .*{name} \(test\)"):
            check(tmp_path, [source], [copy], (label, label))


def test_other_takes_and_a_clips_own_fakes_are_no_copies(real, tmp_path):
    takes = sorted(real.glob("librispeech/test-other/**/*.flac"))
    assert len(check(tmp_path, takes[::2], takes[1::2]).heard.sketch) == 100
    fakes = sorted(real.glob("vctk_codecs/*/*.flac"))
    assert check(tmp_path, real.glob("vctk_codecs/genuine/*.wav"), fakes, (0, 1))
    of_one_codec = [path for path in fakes if path.parent.name == "descript-audio-codec-24khz"]
    assert check(tmp_path, of_one_codec, set(fakes) - set(of_one_codec), (1, 1))


def test_silence_tones_and_clicks_are_not_copies_of_each_other(tmp_path):
    time = np.arange(9000) / RATE_HZ
    sounds = [0 * time, 0 * time, 0 * time + 0.1, 0 * time + 0.1, time == 0, time == time[50]]
    sounds += [np.sin(2 * np.pi * hz * time) / 2 for hz in (50, 60, 100, 440, 441, 1000)]
    files = [write(tmp_path / f"{n}.wav", 1.0 * sound) for n, sound in enumerate(sounds)]
    assert check(tmp_path, files[::2], files[1::2]).remarks == []


def test_equal_samples_are_refused_under_either_label_but_published_lists_are_kept(tmp_path):
    noise = np.random.default_rng(0).integers(-9000, 9000, 5000, np.int16)
    files = [write(tmp_path / "a.wav", noise)], [write(tmp_path / "b.flac", noise)]
    with pytest.raises(InputError, match="same audio in two splits"):
        check(tmp_path, *files, (0, 1))
    (remark,) = check(tmp_path, *files, published_tasks=("1",)).remarks
    assert "1 pairs" in remark


def test_a_sketch_does_not_tell_the_spectral_envelope():
    noise = np.random.default_rng(0).normal(size=(1, RATE_HZ))
    vowel = 1 + 30 * np.exp(-(((np.arange(RATE_HZ // 2 + 1) - 700) / 400) ** 2))
    shaped = np.fft.irfft(np.fft.rfft(noise) * vowel)
    assert np.bitwise_count(sketch(noise, RATE_HZ) ^ sketch(shaped, RATE_HZ)).sum() <= 3


@given(st.integers(0, 2**32 - 1), st.integers(1, 60))
def test_the_search_finds_what_comparing_all_pairs_finds(seed, count):
    rng = np.random.default_rng(seed)
    bits = (rng.random((12, 256)) < 0.5)[rng.integers(12, size=count)]
    bits ^= rng.random(bits.shape) < 0.1
    groups = rng.integers(3, size=count)
    expected = [
        [one, other, apart]
        for one, other in itertools.combinations(range(count), 2)
        if groups[one] != groups[other] and (apart := (bits[one] != bits[other]).sum()) <= 50
    ]
    assert close_pairs(np.packbits(bits, axis=1), groups, 50).tolist() == expected


@pytest.fixture
def rows(tmp_path, monkeypatch):
    use_cheap_model(monkeypatch)
    monkeypatch.setattr("cljax.report.folder.draw_figures", lambda *_: {})
    return write_recordings(tmp_path, tasks=(1, 2))


def test_a_run_refuses_a_copy_before_it_trains(rows, tmp_path):
    shutil.copy(tmp_path / rows.path[0], tmp_path / rows.path[40])
    with pytest.raises(InputError, match=r"1_00.wav \(train\) is .*2_16.wav \(test\)"):
        train(manifest(rows, tmp_path / "all.csv"), tmp_path / "run", "naive")
    assert not (tmp_path / "run" / "config.json").exists()


def test_updates_find_copies_and_speakers_of_audio_that_is_gone(rows, tmp_path, capsys):
    rows["speaker"] = rows["split"].where(rows.task == 1, "").replace({"train": "Ann"})
    rows.loc[40, "speaker"] = "ann"
    old = train(manifest(rows[rows.task == 1], tmp_path / "1.csv"), tmp_path / "old", "naive")
    assert json.loads((old / "config.json").read_text())["shared_speakers"] == 0
    assert (old / HEARD_FILE).stat().st_size < 24 * 100
    copy, own = tmp_path / rows.path[40], (tmp_path / rows.path[40]).read_bytes()
    soundfile.write(copy, *soundfile.read(tmp_path / rows.path[0]), subtype="FLOAT")
    shutil.rmtree(tmp_path / "task_1")
    new = tmp_path / "new"
    command = ["update", old, manifest(rows[rows.task == 2], tmp_path / "2.csv"), "--out", new]
    with pytest.raises(SystemExit, match="2"):
        main(list(map(str, command)))
    assert "2_16.wav (test) is a recording of an earlier task (train)" in capsys.readouterr().err

    copy.write_bytes(own)
    for _ in ("trains", "resumes"):
        main(list(map(str, command)))
    report = write_report([new], tmp_path / "report")
    assert any("1 more test speakers are also trained on" in x for x in report.warnings)
    assert all("test speakers were trained on" in table.title for table in report.tables)
