"""Reading some entries of a checkpoint, without the others' arrays."""

from collections.abc import Sequence
from pathlib import Path

from orbax.checkpoint import v1 as orbax

from cljax.errors import InputError
from cljax.runs.checkpoint import _alone
from cljax.strategies.base import Entries


def load_parts(path: Path, names: Sequence[str]) -> Entries:
    """Those of the named top-level entries that the checkpoint has, as NumPy arrays."""
    try:
        return _alone(_load_parts, path.absolute(), names)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read the checkpoint {path}: {error}\nRestore it.") from error


def _load_parts(path: Path, names: Sequence[str]) -> Entries:
    stored = orbax.metadata(path).metadata
    wanted = {name: stored[name] for name in names if name in stored}
    context = orbax.Context()
    context.pytree.loading.partial_load = True
    with context:
        return orbax.load(path, wanted) if wanted else {}
