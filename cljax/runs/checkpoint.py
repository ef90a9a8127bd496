"""Trees of arrays on disk, as Orbax checkpoints with checksums. Loading runs no code from one."""

import functools
import hashlib
import json
import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as orbax

from cljax.errors import InputError
from cljax.optim.paths import Tree

CHECKSUMS_FILE = "checksums.json"
# Orbax numbers its operations with one counter, so a load can leave a save waiting for ever.
_ONE_AT_A_TIME = threading.Lock()


def save_tree(path: Path, tree: Tree) -> None:
    """Writes a dictionary of arrays, or of dictionaries and lists of them, to a new folder."""
    tree = jax.tree.map(np.asarray, tree)
    _alone(orbax.save, path.absolute(), tree)
    (path / CHECKSUMS_FILE).write_text(json.dumps(_checksums(tree)))


def load_tree(path: Path, only: Sequence[str] | None = None) -> Tree:
    """Reads them back as NumPy arrays: all, or those of some top-level entries that are there.

    Raises:
        InputError: What was read is not what was written. The first release wrote no checksums,
            and so its checkpoints are taken as they are.
    """
    try:
        if only is None:
            tree = _alone(orbax.load, path.absolute())
        else:
            tree = _alone(_load_parts, path.absolute(), only)
        if (path / CHECKSUMS_FILE).exists():
            written = json.loads((path / CHECKSUMS_FILE).read_bytes())
            if _checksums(tree) != {n: x for n, x in written.items() if only is None or n in only}:
                raise ValueError("it is damaged, as its checksum does not match.")
    except MemoryError:
        raise
    except Exception as error:  # Orbax reports damage as errors of many types, this one included.
        raise InputError(
            f"Cannot read the checkpoint {path}: {error}\nRestore it, or delete the seed_ folder "
            "that holds it and run the command again."
        ) from error
    return tree


def _checksums(tree: Tree) -> dict[str, str]:
    """A SHA-256 of each top-level entry's names, types, shapes and values."""

    def checksum(entry: Tree) -> str:
        leaves = jax.tree.leaves_with_path(entry)
        named = {jax.tree_util.keystr(keys, simple=True, separator="/"): x for keys, x in leaves}
        total = hashlib.sha256()
        for name in sorted(named):
            values = np.asarray(named[name])
            total.update(f"{name} {values.dtype.name} {values.shape}".encode())
            total.update(values.ravel().view(np.uint8).data)
        return total.hexdigest()

    return {name: checksum(entry) for name, entry in tree.items()}


def _load_parts(path: Path, names: Sequence[str]) -> Tree:
    stored = orbax.metadata(path).metadata
    wanted = {name: stored[name] for name in names if name in stored}
    context = orbax.Context()
    context.pytree.loading.partial_load = True
    with context:
        return orbax.load(path, wanted) if wanted else {}


@functools.cache
def quieten_orbax() -> None:
    """Stops Orbax from logging, at length, the failures that it also raises."""
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    report = sys.unraisablehook

    def unless_late_write(unraisable: Any) -> None:
        # After one array fails, each of the others reports back to an event loop that has ended.
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = unless_late_write


def _alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls Orbax where it sees no other host.

    Our hosts save different trainings. Whatever its multiprocessing options say, Orbax has all
    hosts compare their paths, and writes only the first host's NumPy arrays.
    """
    if jax.process_count() == 1:
        with _ONE_AT_A_TIME:
            return function(*arguments)
    return _lone_process().submit(function, *arguments).result()


@functools.cache
def _lone_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_lone_process)


def _start_lone_process() -> None:
    jax.config.update("jax_platforms", "cpu")
    quieten_orbax()
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
