"""Arrays that are computed once and kept on disk, decoded audio first among them."""

import errno
import hashlib
import itertools
import json
import math
import os
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from jaxtyping import Float, UInt8

from cljax.data.audio import Preprocessing, check_channels, read_input
from cljax.data.corpus import Corpus, split_problems
from cljax.data.decoding import AudioError
from cljax.errors import InputError, raise_problems
from cljax.files import atomic, cache_folder

# Part of the key: raise it when decoding changes, so that older caches are not read.
AUDIO_FORMAT_VERSION = 2
ITEMS_IN_FLIGHT = 128
MAX_THREADS = 16
# A reader that knows each file's channel count gives it here, so that fitting hides no fault.
CHANNELS_COLUMN = "expected_channels"

Progress = Callable[[int, int], None]


class CachedAudio(NamedTuple):
    """A corpus's decoded audio.

    Attributes:
        waveforms: A read-only memory map, with rows in the order of the corpus's table.
        fingerprint: A digest of the ids, labels, tasks, splits, preprocessing and samples.
            Moving or repacking the corpus does not change it.
    """

    waveforms: Float[np.memmap, "utterance microphone sample"]
    fingerprint: str

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Some of the waveforms, without mapping their pages."""
        return read_rows(Path(str(self.waveforms.filename)), rows)


class DigestedAudio(NamedTuple):
    """A checked corpus: a SHA-256 of each utterance's samples, and `CachedAudio`'s fingerprint."""

    digests: UInt8[np.ndarray, "utterance 32"]
    fingerprint: str


def digest(description: Any) -> str:
    """The SHA-256, in hex, of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def cache_entry(kind: str, key: Any) -> Path:
    """Where `build_once` puts a key's folder."""
    return cache_folder() / kind / digest(key)[:32]


def build_once(kind: str, key: Any, build: Callable[[Path], None], needed_bytes: int = 0) -> Path:
    """Returns the cache's folder for `key`, first having `build` fill it if it is not there.

    The folder appears whole or not at all. A second process waits for the first one's result.

    Args:
        kind: The part of the cache, such as "audio".
        key: Everything that the content depends on, as JSON data.
        build: Writes into the empty folder that it is given.
        needed_bytes: About how much it writes, so that a full disk is reported beforehand.
    """
    folder = cache_entry(kind, key)
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if folder.is_dir():
                return folder
            with atomic(folder) as scratch:
                if shutil.disk_usage(folder.parent).free < needed_bytes:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                scratch.mkdir()
                build(scratch)
    except OSError as error:
        size = f" ({needed_bytes / 1e6:,.0f} MB)" if needed_bytes else ""
        raise InputError(
            f"Cannot write the {kind} cache{size} in {folder.parent}: {error.strerror or error}. "
            "Make room there, or set CLJAX_CACHE to another folder."
        ) from error
    return folder


def write_array(
    path: Path, shape: tuple[int, ...], blocks: Iterable[np.ndarray], dtype: Any = np.float32
) -> None:
    """Writes an `.npy` file from consecutive rows or blocks of rows, holding one at a time.

    Writing through a memory map would count the whole file as this process's memory, and
    meet a full disk as a bus error.
    """
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        written_bytes = sum(file.write(np.asarray(block, dtype).tobytes()) for block in blocks)
        if written_bytes != math.prod(shape) * np.dtype(dtype).itemsize:
            raise ValueError(f"{written_bytes} bytes do not make an array of shape {shape}")
        file.flush()
        os.fsync(file.fileno())


def read_rows(path: Path, rows: np.ndarray) -> np.ndarray:
    """Reads rows of an `.npy` file. Unlike a memory map, it leaves none in this process."""
    stored = np.load(path, mmap_mode="r")
    found = np.empty((len(rows), *stored.shape[1:]), stored.dtype)
    with path.open("rb") as file:
        for place, row in enumerate(rows.tolist()):
            file.seek(stored.offset + row * stored.strides[0])
            file.readinto(found[place : place + 1].data)
    return found


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: list[Item], on_progress: Progress | None = None
) -> Iterator[Result]:
    """Like `map`, on several cores, with a bounded number of results waiting in memory."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
        for start in range(0, len(items), ITEMS_IN_FLIGHT):
            chunk = items[start : start + ITEMS_IN_FLIGHT]
            yield from pool.map(function, chunk)
            if on_progress:
                on_progress(start + len(chunk), len(items))


def cache_bytes(corpus: Corpus, preprocessing: Preprocessing) -> int:
    """The disk space that `cache_audio` takes for the waveforms."""
    return len(corpus.table) * math.prod(preprocessing.shape) * np.dtype(np.float32).itemsize


def cache_audio(
    corpus: Corpus, preprocessing: Preprocessing, on_progress: Progress | None = None
) -> CachedAudio:
    """Decodes a corpus into the cache, unless these files are already there.

    Args:
        corpus: The utterances.
        preprocessing: How each becomes a model input.
        on_progress: Called with the number of files decoded and their total.

    Raises:
        InputError: Listing every unusable file and every faulty split.
    """
    folder, audio = _decode_once(corpus, preprocessing, on_progress, keep_waveforms=True)
    return CachedAudio(np.load(folder / "waveforms.npy", mmap_mode="r"), audio.fingerprint)


def digest_audio(
    corpus: Corpus, preprocessing: Preprocessing, on_progress: Progress | None = None
) -> DigestedAudio:
    """Checks a corpus as `cache_audio` does, but keeps only digests."""
    return _decode_once(corpus, preprocessing, on_progress, keep_waveforms=False)[1]


def _decode_once(
    corpus: Corpus, preprocessing: Preprocessing, on_progress: Progress | None, keep_waveforms: bool
) -> tuple[Path, DigestedAudio]:
    if split_problems(corpus):
        check_corpus(corpus, preprocessing, on_progress)
    table = corpus.table
    settings = preprocessing.describe()

    def build(folder: Path) -> None:
        digests = []

        def waveforms() -> Iterator[np.ndarray]:
            for waveform, samples_digest in _decode_corpus(corpus, preprocessing, on_progress):
                digests.append(np.frombuffer(samples_digest, np.uint8))
                if keep_waveforms:
                    yield waveform

        shape = len(table) if keep_waveforms else 0, *preprocessing.shape
        write_array(folder / "waveforms.npy", shape, waveforms())
        write_array(folder / "digests.npy", (len(table), 32), digests, np.uint8)

    key = [AUDIO_FORMAT_VERSION, settings, keep_waveforms, file_stamps(corpus)]
    folder = build_once("audio", key, build, keep_waveforms * cache_bytes(corpus, preprocessing))
    digests = np.load(folder / "digests.npy")
    columns = [table[name].tolist() for name in ("id", "label", "task", "split")]
    content = hashlib.sha256(digests.tobytes()).hexdigest()
    return folder, DigestedAudio(digests, digest([settings, columns, content]))


def check_corpus(
    corpus: Corpus, preprocessing: Preprocessing, on_progress: Progress | None = None
) -> None:
    """Raises what `cache_audio` would raise about the corpus, and writes nothing."""
    for _ in _decode_corpus(corpus, preprocessing, on_progress):
        pass


def _open_archive(corpus: Corpus) -> AbstractContextManager[zipfile.ZipFile | None]:
    return zipfile.ZipFile(corpus.archive) if corpus.archive else nullcontext()


def file_stamps(corpus: Corpus) -> list[Any]:
    """For each utterance, values that change when its file does; None if there is no file."""
    paths = corpus.table["path"].tolist()
    with _open_archive(corpus) as archive:
        if archive:
            members = {m.filename: (m.filename, m.file_size, m.CRC) for m in archive.infolist()}
            return [members.get(path) for path in paths]

    def stamp(path: Path) -> Any:
        try:
            status = path.stat()
        except OSError:
            return None
        return str(path.absolute()), status.st_size, status.st_mtime_ns

    return [stamp(Path(path)) for path in paths]


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    try:
        return archive.read(name)
    except KeyError as error:
        raise AudioError(name, "missing", "not in the archive") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise AudioError(name, "cannot be unzipped", str(error)) from error


def _decode_corpus(
    corpus: Corpus, preprocessing: Preprocessing, on_progress: Progress | None
) -> Iterator[tuple[np.ndarray, bytes]]:
    """Yields each waveform and the digest of its samples, then raises all problems at once."""
    faults: dict[str, list[str]] = defaultdict(list)
    table = corpus.table
    files = list(zip(table["path"], table.get(CHANNELS_COLUMN, [None] * len(table)), strict=True))
    with _open_archive(corpus) as archive:

        def decode_one(listed: tuple[str, int | None]) -> tuple[np.ndarray, bytes] | AudioError:
            path, channels = listed
            try:
                file = _read_member(archive, path) if archive else Path(path)
                recording, waveform = read_input(file, preprocessing, name=path)
                check_channels(path, len(recording.waveform), channels)
            except AudioError as error:
                return error
            # Taken before resampling, whose rounding may differ between processors.
            content = hashlib.sha256(recording.waveform.T.tobytes())
            content.update(f"{recording.sample_rate_hz} {recording.waveform.shape}".encode())
            return waveform, content.digest()

        for result in map_in_threads(decode_one, files, on_progress):
            if isinstance(result, AudioError):
                faults[result.cause].append(str(result))
            elif not faults:
                yield result

    # Causes take turns, so that thousands of one kind do not push another off the list.
    turns = itertools.zip_longest(split_problems(corpus), *faults.values())
    counts = ", ".join(f"{len(messages)} {cause}" for cause, messages in faults.items())
    remedy = f" Audio files to restore, or to remove from its list: {counts}." if faults else ""
    raise_problems(
        f"{corpus.source} cannot be used.{remedy}",
        [problem for turn in turns for problem in turn if problem],
    )
