"""Writing files so that a kill or a full disk leaves the old content or the new, never half."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

PARTIAL_SUFFIX = ".partial"


def cache_folder() -> Path:
    """Where decoded audio, simulated corpora and compiled programs are kept."""
    given = os.environ.get("CLJAX_CACHE")
    return Path(given).expanduser().absolute() if given else platformdirs.user_cache_path("cljax")


def remove(path: Path) -> None:
    """Removes a file or a folder, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def discard(folder: Path) -> None:
    """Removes a folder, renaming it first so that a kill cannot leave half of it looking whole."""
    doomed = folder.with_name(f"{folder.name}.discarded")
    remove(doomed)
    if folder.exists():
        remove(folder.rename(doomed))


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path, and renames the file or folder written there to `path`.

    The caller must be the only writer of `path`. A folder must not exist yet.
    """
    scratch = path.with_name(path.name + PARTIAL_SUFFIX)
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(scratch)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        remove(scratch)
