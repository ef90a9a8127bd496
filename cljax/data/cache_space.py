"""Keeping the cache private, within its bound, and free of audio that its owner has deleted.

An entry is a folder `KIND/DIGEST`. Beside it lies its record, whose date is that of its last use,
and whose lines are its size and then the files that it was made from. A process claims the entries
that it needs, and others leave those alone for as long as it holds the lock on its claims.
"""

import atexit
import functools
import itertools
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from cljax.errors import InputError
from cljax.files import PARTIAL_SUFFIX, atomic, cache_folder, discard, remove

DEFAULT_LIMIT_GB = 100
SOURCES_IN_A_QUICK_CHECK = 50
# CLJAX_CACHE may hold other things, so only names like these are ever deleted.
_DIGEST = "[0-9a-f]" * 32
_KINDS_ONCE_WITHOUT_RECORDS = ("audio", "features", "simulated")
_SINGLE_FILES = {"compiled": r".+-(cache|atime)", "digests": r"[0-9a-f]{64}(\.lock)?"}
_RECORD, _CLAIMS = ".sources", "claims"


class Entry(NamedTuple):
    """Something in the cache. `used` is the time of its last use, in seconds."""

    path: Path
    size_bytes: int
    used: float

    @property
    def kind(self) -> str:
        return self.path.parent.name


def limit_bytes() -> float:
    """The bound on the whole cache."""
    given = os.environ.get("CLJAX_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(given) > 0:
            return float(given) * 1e9
    raise InputError(f"CLJAX_CACHE_GB is {given!r}. Give a positive number, such as 50.")


def private_folder(kind: str) -> Path:
    """A part of the cache, made if need be, that only its owner can enter."""
    root = cache_folder()
    root.mkdir(0o700, parents=True, exist_ok=True)
    (folder := root / kind).mkdir(0o700, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)
    return folder


def compiled_folder() -> Path:
    """Where JAX keeps compiled programs. Every command asks for it, so this tidies the cache."""
    with suppress(OSError):  # Scoring works without a cache.
        private_folder("compiled")
        tidy(SOURCES_IN_A_QUICK_CHECK)
    return cache_folder() / "compiled"


def claim(*folders: Path) -> None:
    """Keeps entries, which need not exist yet, until `release` or the end of this process."""
    with _locked() as claims:
        claims.publish(claims.names | set(map(_name, folders)))
        for folder in folders:
            with suppress(FileNotFoundError):
                os.utime(folder.with_suffix(_RECORD))


def release(kind: str | None = None) -> None:
    """Gives up this process's claims: on the entries of one kind, or on all."""
    with _locked() as claims:
        claims.publish({name for name in claims.names if kind not in (None, name.split("/")[0])})


def record(folder: Path, size_bytes: int, sources: Iterable[Path | str]) -> None:
    """Notes an entry's size, and the files without which it is not to be kept."""
    paths = dict.fromkeys(str(Path(source).absolute()) for source in sources)
    with atomic(folder.with_suffix(_RECORD)) as scratch:
        scratch.touch(0o600)
        with scratch.open("w") as file:
            print(size_bytes, file=file)
            for path in paths:
                print(json.dumps([path, _version(path)]), file=file)


def is_whole(folder: Path) -> bool:
    """Whether an entry is there, with its record."""
    return folder.is_dir() and folder.with_suffix(_RECORD).exists()


def entries() -> list[Entry]:
    """All that the cache holds, least recently used first."""
    root, found = cache_folder(), []
    # Either may be there alone: a lock need not outlive its use, and older entries have no record.
    beside = (path for suffix in (".lock", _RECORD) for path in root.glob(f"*/{_DIGEST}{suffix}"))
    for folder in sorted({path.with_suffix("") for path in beside}):
        try:
            with folder.with_suffix(_RECORD).open() as file:
                size, used = file.readline().strip(), os.fstat(file.fileno()).st_mtime
            found.append(Entry(folder, int(size) if size.isdecimal() else 0, used))
        except FileNotFoundError:
            if folder.parent.name in _KINDS_ONCE_WITHOUT_RECORDS:
                found.append(Entry(folder, 0, 0.0))
    for kind, pattern in _SINGLE_FILES.items():
        for path in (root / kind).glob("*"):
            if re.fullmatch(pattern, path.name):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    found.append(Entry(path, status.st_size, max(status.st_atime, status.st_mtime)))
    return sorted(found, key=lambda entry: entry.used)


def room_bytes(limit: float, spare_bytes: float = 0) -> float:
    """How much more this process can claim, within a bound and leaving some of the disk free."""
    with _locked() as claims:
        held, others = entries(), _claimed_by_others(claims)
        own = sum(entry.size_bytes for entry in held if _name(entry.path) in claims.names)
        taken = others | claims.names
        droppable = sum(entry.size_bytes for entry in held if _name(entry.path) not in taken)
        return min(limit - own, _free_bytes() + droppable - spare_bytes)


def make_room(limit: float, needed_bytes: int = 0, spare_bytes: float = 0) -> None:
    """Drops the least recently used entries that are not claimed, until so much more fits."""
    with _locked() as claims:
        held, taken = entries(), claims.names | _claimed_by_others(claims)
        excess = sum(entry.size_bytes for entry in held) + needed_bytes - limit
        if needed_bytes:
            excess = max(excess, needed_bytes + spare_bytes - _free_bytes())
        for entry in held:
            if excess > 0 and _name(entry.path) not in taken:
                _drop(entry)
                excess -= entry.size_bytes


def tidy(sources_checked: int | None = None) -> None:
    """Drops the entries whose sources are gone or changed, then keeps to the bound."""
    drop_stale(sources_checked)
    make_room(limit_bytes())


def drop_stale(sources_checked: int | None = None) -> None:
    """Drops the entries that are unfinished, or whose sources are gone or changed."""
    version = functools.cache(_version)

    def stale(entry: Entry) -> bool:
        try:
            with entry.path.with_suffix(_RECORD).open() as file:
                sources = map(json.loads, itertools.islice(file, 1, sources_checked))
                return not entry.path.is_dir() or any(version(p) != then for p, then in sources)
        except (FileNotFoundError, ValueError):
            return True

    drop([entry for entry in entries() if entry.kind not in _SINGLE_FILES and stale(entry)])


def drop(doomed: list[Entry]) -> None:
    """Deletes entries, except those that are claimed."""
    with _locked() as claims:
        taken = claims.names | _claimed_by_others(claims)
        for entry in doomed:
            if _name(entry.path) not in taken:
                _drop(entry)


def _drop(entry: Entry) -> None:
    if entry.kind in _SINGLE_FILES:
        remove(entry.path)
        return
    discard(entry.path)
    for suffix in (PARTIAL_SUFFIX, _RECORD + PARTIAL_SUFFIX, _RECORD, ".lock"):
        remove(entry.path.with_name(entry.path.name + suffix))


def _name(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name}"


def _version(path: str) -> list[int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns]


def _free_bytes() -> int:
    return shutil.disk_usage(cache_folder()).free


class _Claims:
    """This process's claims in one cache. The system frees the lock if it is killed."""

    def __init__(self, folder: Path) -> None:
        self.path, self.names = folder / f"{uuid.uuid4().hex}.json", set[str]()
        self._lock = FileLock(self.path.with_suffix(".lock"), mode=0o600, thread_local=False)
        atexit.register(self._lock.release, force=True)

    def publish(self, names: set[str]) -> None:
        if not self.path.exists():  # The cache may have been deleted, and the lock with it.
            self._lock.release(force=True)
            self._lock.acquire()
        elif names == self.names:
            return
        with atomic(self.path) as scratch:
            scratch.touch(0o600)
            scratch.write_text(json.dumps(sorted(names)))
        self.names = names


@functools.cache
def _own_claims(folder: Path, process: int) -> _Claims:
    return _Claims(folder)


@contextmanager
def _locked() -> Iterator[_Claims]:
    """Nothing is claimed or dropped by another thread or process meanwhile."""
    folder = private_folder(_CLAIMS)
    with FileLock(folder / "all.lock", mode=0o600):
        yield _own_claims(folder, os.getpid())


def _claimed_by_others(own: _Claims) -> set[str]:
    names = set()
    for path in set(own.path.parent.glob(f"{_DIGEST}.json")) - {own.path}:
        try:
            with FileLock(path.with_suffix(".lock"), timeout=0):
                path.unlink()
            remove(path.with_suffix(".lock"))
        except Timeout:
            names.update(json.loads(path.read_bytes()))
    return names
