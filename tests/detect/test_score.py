import dataclasses
import io
import os
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from tiny_recordings import (
    RATE_HZ,
    SAMPLES,
    clip,
    manifest,
    train,
    use_cheap_model,
    write_recordings,
)

from cljax import Detector, load_run
from cljax.cli import main
from cljax.data import decoding
from cljax.data.audio import Preprocessing, prepare, windows
from cljax.data.decoding import read_blocks
from cljax.data.scores import read_trials
from cljax.errors import InputError
from cljax.runs.layout import RunPaths
from cljax.runs.scoring import score_files


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Recordings, their manifests, and a `run` with several models."""
    folder = tmp_path_factory.mktemp("score")
    rows = write_recordings(folder, (1, 2))
    manifest(rows[rows.split == "test"], folder / "test.csv")
    with pytest.MonkeyPatch.context() as patch:
        use_cheap_model(patch)
        everything = manifest(rows, folder / "all.csv")
        train(everything, folder / "run", "ewc(strength=10),naive", "2-1,1-2", 2, references=True)
        yield folder


@pytest.fixture
def score(home, capsys):
    def command(*arguments, status=0):
        try:
            main(["score", str(home / "run"), *map(str, arguments)])
        except SystemExit as stopped:
            assert stopped.code == status
        else:
            assert status == 0
        return capsys.readouterr()

    return command


def choose(folder, *choice):
    return load_run(folder).find(*choice)


def table(text):
    return pd.read_csv(io.StringIO(text), dtype={"id": str}, keep_default_na=False)


def test_the_test_set_gets_the_stored_scores_and_the_stored_threshold_decides(home, score):
    out, err = score(home / "test.csv")
    run, ours = load_run(home / "run"), table(out)
    stored = run.scores("ewc(strength=10)", "2-1")
    assert ours[["id", "score", "label"]].equals(stored[["id", "score", "label"]])
    assert "ewc(strength=10) after 2-1, seed 0" in err and "first of 14" in err
    ours = table(score(home / "test.csv", "--method", "joint").out)
    accepted = run.scores("joint", "1+2").score >= run.threshold("joint", "1+2")
    assert ours.decision.tolist() == np.where(accepted, "genuine", "spoof").tolist()
    assert accepted.nunique() == 2
    lowest = float(np.float32(stored.score.min()))
    assert set(table(score(home / "test.csv", "--threshold", lowest).out).decision) == {"genuine"}


def test_a_model_is_chosen_by_the_order_of_asking(home, tmp_path):
    def chosen(*choice, run=home / "run"):
        return str(choose(run, *choice)).partition(", trained")[0]

    assert chosen(" EWC(strength=1e1)", None, 1) == "ewc(strength=10) after 2-1, seed 1"
    assert chosen("naive", "1") == "naive after 1, seed 0"
    assert chosen(None, "1 - 2") == "ewc(strength=10) after 1-2, seed 0"
    assert chosen("joint") == chosen(None, "1+2") == "joint after 1+2, seed 0"
    for choice, listed in {
        ("gpm",): "naive",
        (None, "2-2"): "2-1, 1-2",
        (None, None, 2): "0, 1",
    }.items():
        with pytest.raises(InputError, match=f"Choose from .*{listed}"):
            choose(home / "run", *choice)
    copy = shutil.copytree(home / "run", tmp_path / "run")
    (RunPaths(copy).result(choose(copy).node) / "outcome.json").write_text('{"failure": "NaN"}')
    assert chosen(run=copy) == "ewc(strength=10) after 2-1, seed 1"
    with pytest.raises(InputError, match="diverged"):
        choose(copy, "ewc(strength=10)", "2-1", 0)
    with pytest.raises(InputError, match="not a run folder"):
        choose(home / "test.csv")


@given(st.integers(3, 3000), st.sampled_from([8000, 16_000, 44_100]), st.integers(50, 1500))
def test_windows_cover_the_whole_recording_whatever_the_block(home, frames, rate_hz, block):
    path, preprocessing = home / "any.flac", Preprocessing(RATE_HZ, 300, microphones=2)
    soundfile.write(path, clip(1, 1, 0, samples=frames), rate_hz)
    whole = soxr.resample(soundfile.read(path, dtype="float32")[0], rate_hz, RATE_HZ).T
    starts = [max(min(start, whole.shape[1] - 300), 0) for start in range(0, whole.shape[1], 300)]
    read = np.concatenate(list(read_blocks(path, RATE_HZ)))
    blocks = np.split(read, range(block, len(read), block))
    found = [window.clip for window in windows(blocks, preprocessing)]
    np.testing.assert_array_equal(found, [prepare(whole[:, i:], preprocessing) for i in starts])


def test_a_long_recording_scores_as_its_windows_do(home, tmp_path):
    detector = Detector.from_run(home / "run")
    count = detector.clips_per_call + 5
    clips = np.array([clip(1, number == 7, number) for number in range(count)])
    soundfile.write(tmp_path / "long.wav", np.concatenate(clips), RATE_HZ)
    each = detector.scores(clips.swapaxes(1, 2))
    files = [tmp_path / "long.wav", home / "task_1/1_00.wav", tmp_path / "long.wav"]
    for combine, expected in {"mean": each.mean(), "lowest": each.min(), "first": each[0]}.items():
        first, short, again = score_files(detector, files, combine)
        assert (first.score, again.score) == pytest.approx([expected] * 2, abs=1e-5)
        assert (first.windows, short.windows) == (1 if combine == "first" else count, 1)


@pytest.mark.parametrize("combine", ["mean", "lowest"])
def test_pauses_do_not_move_a_score_and_silence_gets_none(home, tmp_path, combine):
    speech = np.concatenate([clip(1, 1, 0), clip(1, 0, 1) // 4])
    hiss, silence = clip(1, 0, 2, samples=3 * SAMPLES) // 100, np.zeros((SAMPLES, 2), np.int16)
    files = {"bare": [speech], "paused": [silence, speech, hiss], "silent": [silence, silence]}
    for name, parts in files.items():
        soundfile.write(tmp_path / f"{name}.wav", np.concatenate(parts), RATE_HZ)
    paths = [tmp_path / f"{name}.wav" for name in files]
    bare, paused, silent = score_files(Detector.from_run(home / "run"), paths, combine)
    assert paused.score == pytest.approx(bare.score, abs=1e-5)
    assert (bare.windows, paused.windows, silent.cause) == (2, 2, "silent")


@pytest.mark.parametrize("combine", ["mean", "first"])
def test_fitting_another_channel_count_is_remarked(home, score, tmp_path, monkeypatch, combine):
    fitting = dataclasses.replace(choose(home / "run").system().preprocessing, fit_channels=True)
    monkeypatch.setattr(Detector, "preprocessing", fitting)
    for microphones in (1, 2, 3):
        soundfile.write(tmp_path / f"{microphones}.wav", clip(1, 0, 0, microphones), RATE_HZ)
    assert "takes 2-channel audio, and some files have 1 or 3" in (
        score(tmp_path, "--windows", combine).err
    )
    assert "channel" not in score(tmp_path / "2.wav", "--windows", combine).err


def test_memory_does_not_grow_with_a_recordings_length(home, tmp_path):
    detector = Detector.from_run(home / "run")

    def peak_bytes(windows):
        soundfile.write(tmp_path / "a.wav", clip(1, 0, 0, samples=windows * SAMPLES), RATE_HZ)
        tracemalloc.start()
        assert next(score_files(detector, [tmp_path / "a.wav"])).windows == windows
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak_bytes(1)
    assert peak_bytes(3000) < 1.5 * peak_bytes(300)


def test_bad_files_are_reported_and_the_rest_are_kept(home, score, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_HOURS", 1 / 3600)
    monkeypatch.setattr("cljax.cli.score.FILES_PER_WRITE", 3)
    good = (home / "task_1/1_00.wav").read_bytes()
    names = ["=cmd().WAV", "unreadable\udce9.wav", "deep/z,1.wav", "._hidden.wav", "notes.pdf"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(good)
    for name, content in {
        "empty": b"",
        "undecodable": b"text" * 50,
        "truncated": good[:999],
    }.items():
        (tmp_path / f"{name}.wav").write_bytes(content)
    for name, (samples, rate_hz) in {
        "wrong channel count": (np.zeros((99, 3)), RATE_HZ),
        "too many channels": (np.zeros((9, 65)), RATE_HZ),
        "unsupported rate": (np.zeros((9, 2)), 10),
        "too long": (np.zeros((16_001, 2)), RATE_HZ),
        "non-finite samples": (np.append(np.ones((9000, 2)), [[np.nan, 0]], 0), RATE_HZ),
    }.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, rate_hz, "FLOAT")
    given = tmp_path, tmp_path / "missing.wav", home / "task_1/1_00.wav"
    out, err = score(*given, "--threshold", 0, status=1)
    found = table(out)
    assert found.id.tolist() == ["'=cmd()", "z,1", "1_00"]
    np.testing.assert_allclose(found.score, found.score[0], atol=1e-5)
    _, *faults, count = err.splitlines()
    assert len(faults) == 10 and "10 of 13" in count
    for line in faults:
        name, cause = line.rpartition(os.sep)[2].split(".wav: ")
        assert cause.startswith(name.removesuffix("\\udce9"))


@pytest.mark.parametrize("format", ["csv", "asvspoof", "asvspoof5"])
def test_cljax_metrics_reads_every_format(format, home, score, tmp_path):
    assert score(home / "test.csv", "--format", format, "--out", tmp_path / "out.txt").out == ""
    trials = read_trials(tmp_path / "out.txt", None if format == "csv" else home / "test.csv")
    stored = load_run(home / "run").scores("ewc(strength=10)", "2-1")
    np.testing.assert_array_equal(trials[:2], [stored.score, stored.label])


def test_only_an_earlier_output_of_the_same_kind_is_replaced(home, score, tmp_path):
    listed, scores, timeline = home / "test.csv", tmp_path / "scores", tmp_path / "timeline"
    (tmp_path / "link.csv").symlink_to(home / "task_1/1_16.wav")
    texts = {"key.txt": "a 1\nb 0\n", "notes.md": "Version 1.5\nMy notes\n", "blank": "\n"}
    texts["edited.csv"] = "id,path,score,decision,windows,comment\n"
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    others = [home / "all.csv", home / "task_2/2_00.wav", home / "run/config.json"]
    others += [listed, *tmp_path.iterdir()]
    for format in ("asvspoof", "asvspoof5", "csv", "csv"):
        score(listed, "--out", scores, "--timeline", timeline, "--format", format)
    for flag, other_kind in (("--out", timeline), ("--timeline", scores)):
        for out in (*others, other_kind):
            before = out.read_bytes()
            assert str(out) in score(listed, flag, out, status=2).err
            assert out.read_bytes() == before
    assert "is being read" in score(scores, "--out", scores, status=2).err
    assert "same file" in score(listed, "--out", scores, "--timeline", scores, status=2).err


def test_no_id_is_mangled(home, score, tmp_path):
    recording = home / "task_1/1_16.wav"
    err = score(recording, recording, "a b.wav", "=1.wav", "--format", "asvspoof", status=2).err
    assert all(name in err for name in ("'1_16' is there twice", "'a b'", "'=1'"))
    assert "no audio file" in score(tmp_path, status=2).err
    assert "nothing to score" in score(status=2).err
