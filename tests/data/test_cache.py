import dataclasses
import errno
import shutil
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from noise_files import STEREO, write_corpus, zipped

from cljax.data.audio import Preprocessing, decode
from cljax.data.cache import build_once, cache_audio, cache_bytes, write_array
from cljax.errors import InputError


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus")


def test_rows_follow_the_table_and_are_decoded_once(tmp_path):
    corpus, progress = write_corpus(tmp_path / "corpus", size=140), []
    cached = cache_audio(corpus, STEREO, lambda *counts: progress.append(counts))
    expected = [decode(path, STEREO) for path in corpus.table["path"]]
    np.testing.assert_array_equal(cached.waveforms, expected)
    assert not cached.waveforms.flags.writeable
    assert cached.waveforms.nbytes == cache_bytes(corpus, STEREO)
    assert progress[-1] == (140, 140)
    again = cache_audio(corpus, STEREO, lambda *_: pytest.fail("decoded twice"))
    assert again.fingerprint == cached.fingerprint


def test_fingerprint_follows_content_and_not_location(corpus, tmp_path):
    def fingerprint(corpus):
        return cache_audio(corpus, STEREO).fingerprint

    original = fingerprint(corpus)
    assert fingerprint(write_corpus(tmp_path / "moved")) == original
    assert fingerprint(zipped(corpus)) == original
    relabelled = corpus.table.assign(label=1 - corpus.table["label"])
    assert fingerprint(dataclasses.replace(corpus, table=relabelled)) != original
    shutil.copy(corpus.source / "u1.wav", corpus.source / "u0.wav")
    assert fingerprint(corpus) == fingerprint(zipped(corpus)) != original


@pytest.mark.parametrize("pack", [lambda corpus: corpus, zipped], ids=["folder", "zip"])
def test_all_faults_are_reported_together(corpus, pack):
    folder = corpus.source
    (folder / "u0.wav").unlink()
    (folder / "u1.wav").write_bytes((folder / "u1.wav").read_bytes()[:-40])
    (folder / "u2.wav").write_bytes(b"")
    (folder / "u3.wav").write_text("<html>Not found</html>")
    soundfile.write(folder / "u4.wav", np.full((900, 2), np.nan), 22050, "FLOAT")
    soundfile.write(folder / "u5.wav", np.zeros((900, 3)), 22050)
    soundfile.write(folder / "u6.wav", np.zeros((0, 2)), 22050)
    table = pd.concat([corpus.table, corpus.table.iloc[[8]].assign(split="dev")], ignore_index=True)
    with pytest.raises(InputError) as raised:
        cache_audio(pack(dataclasses.replace(corpus, table=table)), STEREO)
    for expected in [
        "u0.wav: missing",
        "u1.wav: truncated",
        "u2.wav: empty",
        "u3.wav: undecodable",
        "u4.wav: non-finite",
        "u5.wav: wrong channel count (3, expected 2)",
        "u6.wav: empty",
        "u8 is in the train and dev splits",
        "task a has no spoofed utterances in its dev split",
    ]:
        assert expected in str(raised.value)


def test_many_missing_files_do_not_hide_another_fault(tmp_path):
    corpus = write_corpus(tmp_path / "corpus", size=60)
    for path in corpus.table["path"][:59]:
        Path(path).unlink()
    (corpus.source / "u59.wav").write_bytes(b"")
    with pytest.raises(InputError, match=r"(?s)59 missing, 1 empty.*u59\.wav: empty"):
        cache_audio(corpus, STEREO)


def test_damaged_zip_member_is_named(corpus):
    corpus = zipped(corpus)
    with zipfile.ZipFile(corpus.archive) as archive:
        offset = archive.getinfo("u3.wav").header_offset + 500
    content = bytearray(corpus.archive.read_bytes())
    content[offset] ^= 0xFF
    corpus.archive.write_bytes(content)
    with pytest.raises(InputError, match=r"u3\.wav: cannot be unzipped"):
        cache_audio(corpus, Preprocessing(samples=123, microphones=2))


def test_full_disk_is_explained_and_leaves_nothing(monkeypatch):
    def fill_disk(folder):
        (folder / "half").touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(InputError, match=r"No space left.*CLJAX_CACHE"):
        build_once("full", 0, fill_disk)
    monkeypatch.setenv("CLJAX_CACHE_GB", "inf")
    with pytest.raises(InputError, match="No space left"):
        build_once("full", 0, lambda _: pytest.fail("started without room"), needed_bytes=2**70)
    assert list(build_once("full", 0, lambda _: None).iterdir()) == []


def test_simultaneous_builders_build_once():
    start, builds = threading.Barrier(4), []

    def build(folder):
        builds.append(folder)
        write_array(folder / "rows.npy", (500, 2), (np.full(2, row) for row in range(500)))

    def read(_):
        start.wait()
        return np.load(build_once("shared", "key", build) / "rows.npy")[-1, 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(4))) == [499] * 4
    assert len(builds) == 1
