import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from noise_files import STEREO, write_corpus, zipped

from cljax.cli import main
from cljax.data import cache_space
from cljax.data.audio import decode
from cljax.data.cache import build_once, cache_audio, cache_entry
from cljax.errors import InputError

HOLDER = """
from cljax.data.cache import build_once
print(build_once("simulated", "held", lambda folder: (folder / "a").write_bytes(bytes(900))))
input()
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def use(kind, key, size_bytes=1000):
    folder = build_once(kind, key, lambda f: (f / "a").write_bytes(bytes(size_bytes)), size_bytes)
    cache_space.release()
    return folder


def test_nobody_else_can_read_the_cache(cache, tmp_path):
    before = os.umask(0)
    try:
        cache_audio(write_corpus(tmp_path / "corpus"), STEREO)
        cache_space.compiled_folder()
    finally:
        os.umask(before)
    assert [path for path in (cache, *cache.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_an_entry_whose_lock_file_is_gone_still_goes_with_its_sources(tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    entry = Path(cache_audio(corpus, STEREO).waveforms.filename).parent
    cache_space.release()
    entry.with_suffix(".lock").unlink(missing_ok=True)
    shutil.rmtree(corpus.source)
    cache_space.tidy()
    assert not entry.exists()


def test_audio_replaced_with_the_same_size_and_date_is_decoded_again(tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    first, other = corpus.source / "u0.wav", corpus.source / "u1.wav"
    old, status = cache_audio(corpus, STEREO), first.stat()
    first.write_bytes(other.read_bytes())
    os.utime(first, ns=(status.st_atime_ns, status.st_mtime_ns))
    new = cache_audio(corpus, STEREO)
    np.testing.assert_array_equal(new.waveforms[0], decode(other, STEREO))
    assert new.fingerprint != old.fingerprint


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("by", ["command", "next corpus"])
def test_audio_goes_when_a_recording_does(cache, tmp_path, packed, by):
    corpus, kept = write_corpus(tmp_path / "corpus"), write_corpus(tmp_path / "kept", size=8)
    corpus = zipped(corpus) if packed else corpus
    cache_audio(kept, STEREO)
    audio = cache_audio(corpus, STEREO)
    expected = audio.read(np.arange(3))
    (corpus.archive or corpus.source / "u11.wav").unlink()
    main(["cache"]) if by == "command" else cache_audio(kept, STEREO)
    assert [len(np.load(path)) for path in cache.rglob("waveforms.npy")] == [8]
    np.testing.assert_array_equal(audio.read(np.arange(3)), expected)


def test_the_least_recently_used_goes_first_whatever_its_kind(monkeypatch):
    monkeypatch.setenv("CLJAX_CACHE_GB", "3.5e-6")
    program = cache_space.compiled_folder() / "jit_step-0-cache"
    program.write_bytes(bytes(1000))
    first, second = use("audio", 1), use("features", 2)
    for age, path in enumerate([first.with_suffix(".sources"), second.with_suffix(".sources")]):
        os.utime(path, (age + 1, age + 1))
    os.utime(program, (0, 0))
    use("audio", 1)
    third = use("simulated", 3)
    assert [path.exists() for path in (program, second, first, third)] == [False, True, True, True]
    use("simulated", 4)
    assert [path.exists() for path in (second, first, third)] == [False, True, True]


@settings(max_examples=10)
@given(st.lists(st.integers(1, 50), max_size=8))
def test_the_cache_never_passes_its_bound(sizes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLJAX_CACHE_GB", "5e-6")
        for size in sizes:
            folder = use(("audio", "features")[size % 2], size, 100 * size)
            assert (folder / "a").exists()
            assert sum(path.stat().st_size for path in folder.parents[1].glob("*/*/a")) <= 5000


def test_a_bound_too_small_or_unreadable_is_explained(monkeypatch):
    for given_gb, message in (("1e-7", "Set CLJAX_CACHE_GB"), ("50GB", "a positive number")):
        monkeypatch.setenv("CLJAX_CACHE_GB", given_gb)
        with pytest.raises(InputError, match=message):
            use("audio", 0)


def test_what_another_process_needs_stays_until_it_is_killed(monkeypatch, capsys):
    monkeypatch.setenv("CLJAX_CACHE_GB", "1e-6")
    held, pipe = cache_entry("simulated", "held"), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-uc", HOLDER], stdin=pipe, stdout=pipe) as holder:
        assert holder.stdout.readline()
        use("audio", 0)
        main(["cache", "--clean"])
        assert (held / "a").exists()
        assert "A running command needs what is left" in capsys.readouterr().out
        holder.kill()
    main(["cache", "--clean"])
    assert not held.exists()
    assert "holds 0 bytes" in capsys.readouterr().out


def test_entries_of_unknown_origin_go_and_other_peoples_files_stay(cache):
    unrecorded = cache_entry("audio", "old")
    unrecorded.mkdir(parents=True)
    unrecorded.with_suffix(".lock").touch()
    foreign = [cache / "audio" / "take.wav", cache / "compiled" / "a.out", cache / "notes.txt"]
    foreign += [cache / "audio" / ("a" * 32) / "x", cache / "tool" / f"{'b' * 32}.lock"]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    main(["cache"])
    assert not unrecorded.exists()
    main(["cache", "--clean"])
    assert all(path.exists() for path in foreign)


def test_a_cache_deleted_by_hand_is_made_again(cache):
    use("audio", 0)
    shutil.rmtree(cache)
    assert (use("audio", 0) / "a").exists()
