"""Arrays that are computed once and kept on disk, decoded audio first among them."""

import errno
import hashlib
import itertools
import json
import math
import os
import time
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from jaxtyping import Float, UInt8

from cljax.data import cache_space
from cljax.data.audio import Preprocessing, check_channels, read_input
from cljax.data.corpus import Corpus, split_problems
from cljax.data.decoding import AudioError, Recording
from cljax.errors import InputError, raise_problems
from cljax.files import atomic, cache_folder, discard

# Part of the key: raise it when decoding changes, so that older caches are not read.
AUDIO_FORMAT_VERSION = 3
ITEMS_IN_FLIGHT = 128
MAX_THREADS = 16
# File systems tell the time in steps: of a few milliseconds, or on some of whole seconds.
FINE_TICK_SECONDS, COARSE_TICK_SECONDS = 0.02, 2.0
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
        try:
            return read_rows(Path(str(self.waveforms.filename)), rows)
        except FileNotFoundError:  # The map outlives an entry that was dropped.
            return np.array(self.waveforms[rows])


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


def build_once(
    kind: str,
    key: Any,
    build: Callable[[Path], None],
    needed_bytes: int = 0,
    *,
    sources: Sequence[Path | str] = (),
    limit_bytes: float | None = None,
) -> Path:
    """Returns the cache's folder for `key`, first having `build` fill it if it is not there.

    The folder appears whole or not at all. A second process waits for the first one's result.
    It stays until this process ends or releases its kind.

    Args:
        kind: The part of the cache, such as "audio".
        key: Everything that the content depends on, as JSON data.
        build: Writes into the empty folder that it is given.
        needed_bytes: About how much it writes, so that a full disk is reported beforehand.
        sources: The user's files that it is made from. It is dropped when one of them goes.
        limit_bytes: The bound on the whole cache, if not the usual one.
    """
    folder, limit = cache_entry(kind, key), limit_bytes or cache_space.limit_bytes()
    with writing_to_cache(kind, needed_bytes):
        cache_space.private_folder(kind)
        cache_space.claim(folder)
        with FileLock(folder.with_suffix(".lock"), mode=0o600):
            if cache_space.is_whole(folder):
                return folder
            discard(folder)
            if needed_bytes > limit:
                raise InputError(
                    f"The {kind} cache needs {needed_bytes / 1e9:.3g} GB, and the whole cache is "
                    f"bound to {limit / 1e9:.3g} GB. Set CLJAX_CACHE_GB to a larger number."
                )
            if needed_bytes > cache_space.room_bytes(math.inf):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            cache_space.make_room(limit, needed_bytes)
            cache_space.record(folder, needed_bytes, sources)
            with atomic(folder) as scratch:
                scratch.mkdir(0o700)
                build(scratch)
                written = list(scratch.rglob("*"))
                for path in written:
                    path.chmod(0o700 if path.is_dir() else 0o600)
                cache_space.record(folder, sum(path.stat().st_size for path in written), sources)
        cache_space.make_room(limit)
    return folder


@contextmanager
def writing_to_cache(kind: str, needed_bytes: int = 0) -> Iterator[None]:
    """Turns a failed write into a message."""
    try:
        yield
    except OSError as error:
        size = f" ({needed_bytes / 1e6:,.0f} MB)" if needed_bytes else ""
        raise InputError(
            f"Cannot write the {kind} cache{size} in {cache_folder()}: {error.strerror or error}. "
            "Make room there, or set CLJAX_CACHE to another folder."
        ) from error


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
            for waveform, content in _decode_corpus(corpus, preprocessing, on_progress):
                digests.append(np.frombuffer(content, np.uint8))
                if keep_waveforms:
                    yield waveform

        shape = len(table) if keep_waveforms else 0, *preprocessing.shape
        write_array(folder / "waveforms.npy", shape, waveforms())
        write_array(folder / "digests.npy", (len(table), 32), digests, np.uint8)

    key = [AUDIO_FORMAT_VERSION, settings, keep_waveforms, file_stamps(corpus)]
    needed_bytes = keep_waveforms * cache_bytes(corpus, preprocessing)
    with writing_to_cache("audio"):
        cache_space.release("audio")
        cache_space.drop_stale()
    folder = build_once("audio", key, build, needed_bytes, sources=source_files(corpus))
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

    return path_stamps(paths)


def path_stamps(paths: Iterable[Path | str]) -> list[Any]:
    """For each file, values that change with its content, even if its size and date are kept."""
    stamps, newest_ns = list[Any](), 0
    for path in map(Path, paths):
        try:
            status = path.stat()
            # No program can set the time of a file's last change, but Windows does not keep it.
            changed = zlib.crc32(path.read_bytes()) if os.name == "nt" else status.st_ctime_ns
        except OSError:
            stamps.append(None)
            continue
        dates = status.st_mtime_ns, changed
        stamps.append((str(path.absolute()), status.st_size, status.st_ino, *dates))
        newest_ns = max(newest_ns, status.st_ctime_ns)
    # A second change within the same step of the clock would leave the stamp as it is.
    tick = FINE_TICK_SECONDS if newest_ns % 10**9 else COARSE_TICK_SECONDS
    time.sleep(min(max(newest_ns / 1e9 + tick - time.time(), 0), tick))
    return stamps


def source_files(corpus: Corpus) -> list[Path | str]:
    """The files on disk that hold a corpus's audio."""
    return [corpus.archive] if corpus.archive else corpus.table["path"].tolist()


def samples_digest(recording: Recording) -> bytes:
    """Taken before resampling, whose rounding may differ between processors."""
    content = hashlib.sha256(recording.waveform.T.tobytes())
    content.update(f"{recording.sample_rate_hz} {recording.waveform.shape}".encode())
    return content.digest()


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
            return waveform, samples_digest(recording)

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
