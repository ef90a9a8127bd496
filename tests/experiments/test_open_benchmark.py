import functools
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import open_benchmark
import pandas as pd
import pytest
import soundfile
from open_benchmark import SEEN, UNSEEN, UNSEEN_CODECS, draws, find_sources, split_of
from open_shortcuts import RATE_HZ

from cljax.data.manifest import read_manifest
from cljax.data.simulation.voice import synthetic_voice
from cljax.errors import InputError
from cljax.sweeps.leaks import check_leaks

READERS = {"1": "train", "3": "train", "14": "dev", "16": "dev", "2": "test", "5": "test"}


def voice(*key, seconds=2):
    seed = int(draws(*key).integers(2**31))
    return synthetic_voice(seed, seed, seconds=seconds) / 2


def write_reader(speech, reader, texts, seconds=2):
    folder = speech / reader / "7"
    folder.mkdir(parents=True)
    names = [f"{reader}-7-{number:04}" for number in range(len(texts))]
    for name in names:
        soundfile.write(folder / f"{name}.flac", voice(name, seconds=seconds), RATE_HZ)
    lines = [f"{name} {text}" for name, text in zip(names, texts, strict=True)]
    (folder / f"{reader}-7.trans.txt").write_text("\n".join(lines))


def write_codec_pairs(folder):
    folder.mkdir()
    lines = ["file,system,speaker,utterance"]
    for number, system in enumerate(("genuine", "../../codec")):
        soundfile.write(folder / f"{number}.wav", voice(system, seconds=3), 24_000)
        lines.append(f"{number}.wav,{system},p1,p1_1")
    (folder / "index.csv").write_text("\n".join(lines))
    with tarfile.open(folder.with_suffix(".tar"), "w") as tar:
        tar.add(folder, folder.name)
    return folder.with_suffix(".tar")


def build(speech, out, **options):
    """Runs the script with synthetic voices for its generators, and lists what they made."""
    made = []

    def generator(row, seed):
        made.append(open_benchmark.raw_path(out, row.attack, row.source))
        return voice(row.attack, row.source)

    def piper(python, jobs):
        for job in jobs:
            made.append(Path(job["path"]))
            open_benchmark.write(made[-1], voice(job["model"], job["seed"]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(open_benchmark, "load_tools", lambda *_, **__: None)
        patch.setattr(open_benchmark, "piper_model", str)
        patch.setattr(open_benchmark, "run_piper", piper)
        patch.setattr(open_benchmark, "GENERATORS", dict.fromkeys(SEEN, generator))
        open_benchmark.main(speech, out, Path("python"), **options)
    return made


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    for reader in READERS:
        write_reader(folder, reader, [f"SENTENCE {reader}"])
    return folder


@pytest.fixture(scope="module")
def vctk(tmp_path_factory):
    return write_codec_pairs(tmp_path_factory.mktemp("vctk") / "pairs")


@pytest.fixture(scope="module")
def built(speech, vctk, tmp_path_factory):
    out = tmp_path_factory.mktemp("open")
    build(speech, out, vctk=vctk)
    return out


@pytest.fixture(scope="module")
def manifest(built):
    return pd.read_csv(built / "manifest.csv", dtype=str)


def test_speakers_and_sources_stay_in_one_split(manifest):
    sources = manifest["path"].str.extract(r"([^/]*)-\d+\.flac")[0]
    for groups in (manifest["speaker"], sources):
        assert manifest.groupby(groups)["split"].nunique().max() == 1
    assert set(manifest["split"]) == {"train", "dev", "test"}


def test_the_splits_are_fixed_and_have_their_shares():
    splits = pd.Series([split_of(str(reader)) for reader in range(5000)])
    shares = splits.value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.5, "dev": 0.2, "test": 0.3}, abs=0.02)
    assert {reader: split_of(reader) for reader in READERS} == READERS


def test_unseen_generators_have_only_test_rows(manifest):
    unseen = manifest["task"].isin([*UNSEEN, UNSEEN_CODECS])
    assert [*manifest["task"].unique()] == [*SEEN, *UNSEEN, UNSEEN_CODECS]
    assert set(manifest["split"][unseen]) == {"test"}
    assert set(manifest["attack"][unseen]) & set(manifest["attack"][~unseen]) == {"genuine"}


def test_both_classes_have_the_same_speakers_lengths_and_format(built, manifest):
    headers = [soundfile.info(built / path) for path in manifest["path"]]
    assert {(h.samplerate, h.channels, h.subtype) for h in headers} == {(RATE_HZ, 1, "PCM_16")}
    rows = manifest.assign(samples=[header.frames for header in headers])
    genuine, spoof = (
        sorted(own[["task", "speaker", "samples"]].itertuples(index=False))
        for _, own in rows.groupby("label")
    )
    assert genuine == spoof


def test_cljax_accepts_the_manifest_and_finds_no_leak(built, tmp_path):
    corpus = read_manifest(built / "manifest.csv")
    assert check_leaks(corpus, tmp_path).shared_speakers == 0


def test_an_archives_names_cannot_leave_the_folder(manifest):
    assert not manifest["path"].str.contains("..", regex=False).any()


def test_resuming_makes_only_what_is_missing_and_the_same_bytes(speech, vctk, built, tmp_path):
    out = shutil.copytree(built, tmp_path / "open")
    lost = [min(out.glob(f"raw/{attack}*/*")) for attack in ("world", "piper")]
    for path in [*lost, *out.glob("audio/*/*")]:
        if path.stem.startswith(tuple(each.stem for each in lost)) and path.exists():
            path.unlink()
    kept = {path: path.stat().st_mtime_ns for path in out.glob("*/*/*")}
    assert build(speech, out, vctk=vctk) == lost
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    for path in [built / "manifest.csv", *built.glob("audio/*/*")]:
        assert (out / path.relative_to(built)).read_bytes() == path.read_bytes()


def test_other_files_and_other_settings_are_refused(speech, built, tmp_path):
    (tmp_path / "manifest.csv").write_text("mine")
    for out in (tmp_path, tmp_path / "manifest.csv"):
        with pytest.raises(InputError, match="holds other files"):
            build(speech, out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    with pytest.raises(InputError, match="other recordings or settings"):
        build(speech, built, seed=1)


def test_one_error_names_all_that_is_missing_before_any_work(speech, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for module in ("pyworld", "torch", "transformers"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r"(?s)espeak-ng.*pyworld.*torch.*transformers.*Piper"):
        open_benchmark.main(speech, tmp_path / "open", tmp_path / "python")
    assert not any(tmp_path.iterdir())


def test_wrong_inputs_are_refused(speech, tmp_path):
    attempt = functools.partial(build, out=tmp_path / "open")
    with pytest.raises(InputError, match="no files named like"):
        attempt(tmp_path)
    with pytest.raises(InputError, match="more readers"):
        attempt(speech / "1")
    with pytest.raises(InputError, match="as a tar file"):
        attempt(speech, vctk=min(speech.rglob("*.txt")))
    with pytest.raises(InputError, match="--clip-seconds"):
        attempt(speech, clip_seconds=np.nan)


def test_a_cut_utterance_keeps_its_share_of_the_words(speech, tmp_path):
    folder = shutil.copytree(speech, tmp_path / "speech")
    write_reader(folder, "99", ["ONE TWO", "A B C D E F G H", "NEVER READ"], seconds=4)
    taken = find_sources(folder, reader_seconds=7).query("speaker == '99'")
    assert [*taken["seconds"]] == [4, 3]
    assert [*taken["text"]] == ["one two", "a b c d e f"]


def test_a_sentence_is_used_once():
    sources = pd.DataFrame({"text": ["Chapter one.", "chapter one", " ...", "Chapter two."]})
    assert [*open_benchmark.without_repeats(sources).index] == [0, 3]
