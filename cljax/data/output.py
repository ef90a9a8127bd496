"""Writing a new corpus folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cljax.errors import InputError
from cljax.files import atomic


@contextmanager
def new_folder(folder: Path | str) -> Iterator[Path]:
    """Yields an empty sibling of `folder`, which takes its place once it is complete."""
    folder = Path(folder).expanduser().resolve()
    try:
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise InputError(f"{folder} already exists: give `out=` a new or empty folder.")
        with atomic(folder) as scratch:
            scratch.mkdir()
            yield scratch
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error.strerror or error}. Make room, or give another `out=`."
        ) from error
