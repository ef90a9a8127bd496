"""Trees of arrays on disk, as Orbax checkpoints. Loading one runs no code from it."""

import functools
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

# Orbax numbers its operations with one counter, so a load can leave a save waiting for ever.
_ONE_AT_A_TIME = threading.Lock()


def save_tree(path: Path, tree: Tree) -> None:
    """Writes dictionaries and lists of arrays to a new folder."""
    _alone(orbax.save, path.absolute(), jax.tree.map(np.asarray, tree))


def load_tree(path: Path, only: Sequence[str] | None = None) -> Tree:
    """Reads them back as NumPy arrays: all, or those of some top-level entries that are there."""
    try:
        if only is None:
            return _alone(orbax.load, path.absolute())
        return _alone(_load_parts, path.absolute(), only)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"Cannot read the checkpoint {path}: {error}\nRestore it, or delete the seed_ folder "
            "that holds it and run the command again."
        ) from error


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

    Our hosts save different trainings. Orbax expects them to save one together, and would write
    only the first host's arrays.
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
