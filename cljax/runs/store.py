"""A sweep's store in a run folder. Every entry appears whole or not at all."""

import contextlib
import json
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from cljax.errors import InputError
from cljax.files import atomic, discard, remove
from cljax.metrics.threshold import summarise, threshold
from cljax.models.output import bonafide_score
from cljax.optim.paths import Tree
from cljax.runs.checkpoint import load_tree, save_tree
from cljax.runs.layout import (
    DEV_EERS_FILE,
    DEV_SCORES_FILE,
    OUTCOME_FILE,
    SCORES_FILE,
    STATE_FOLDER,
    RunPaths,
)
from cljax.runs.measures import GROUP_COLUMN, measure
from cljax.runs.results import to_csv
from cljax.strategies.base import Entries, State
from cljax.train.plan import Node
from cljax.train.step import Scored
from cljax.train.task import History, Snapshot, Trained

MAX_QUEUED_BYTES = 2**29
_FULL_DISK = ("No space left on device", "Disk quota exceeded", "File too large")


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Turns a failed write into a message. Orbax reports a full disk as a ValueError."""
    try:
        yield
    except (OSError, ValueError) as error:
        full = next((reason for reason in _FULL_DISK if reason in str(error)), None)
        if not full and not isinstance(error, OSError):
            raise
        raise InputError(
            f"Cannot write to {folder}: {full or error}. Nothing finished is lost: make room or "
            "allow writing there, then run the same command again."
        ) from error


def write_text(path: Path, text: str) -> None:
    """Replaces a file of a run, whole or not at all."""
    with writing_to(path.parent), atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_outcome(paths: RunPaths, node: Node) -> dict[str, Any] | None:
    """A finished training's `history`, with its `eers` and any `dev_eers`, or its `failure`."""
    folder = paths.result(node)
    if not folder.is_dir():
        return None
    dev = {"dev_eers": _read_json(path)} if (path := folder / DEV_EERS_FILE).exists() else {}
    return _read_json(folder / OUTCOME_FILE) | dev


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Delete its folder to train it again."
        ) from error


def read_state(paths: RunPaths, node: Node) -> State:
    """The state that a training ended with."""
    return State(**load_tree(paths.result(node) / STATE_FOLDER), notes={})


class _Write(NamedTuple):
    path: Path
    done: Future[None]
    size_bytes: int


class RunStore:
    """Implements `cljax.train.store.Store`. A thread writes while training goes on.

    Args:
        folder: The run folder.
        test_table: The corpus's test rows, in the order they are scored.
        unseen: Those of its tasks that are never learned.
    """

    def __init__(self, folder: Path, test_table: pd.DataFrame, unseen: Sequence[str] = ()) -> None:
        self._paths, self._test_table, self._unseen = RunPaths(folder), test_table, unseen
        self._writer = ThreadPoolExecutor(1)
        self._queued: deque[_Write] = deque()
        self._queue_lock = threading.Lock()

    def _later(self, path: Path, action: Callable[[], None], content: Tree = None) -> None:
        def crowded() -> bool:
            return sum(write.size_bytes for write in self._queued) > MAX_QUEUED_BYTES

        # Collecting the finished writes is what brings their errors to light.
        self._wait(lambda: self._queued[0].done.done() or crowded())
        size_bytes = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(content))
        with self._queue_lock:
            self._queued.append(_Write(path, self._writer.submit(action), size_bytes))

    def _wait(self, while_true: Callable[[], bool]) -> None:
        with self._queue_lock, writing_to(self._paths.root):
            while self._queued and while_true():
                self._queued.popleft().done.result()

    def _settled(self, path: Path) -> Path:
        self._wait(lambda: any(path == write.path for write in self._queued))
        return path

    def flush(self) -> None:
        self._wait(lambda: True)

    def close(self) -> None:
        """Lets queued writes end, whether or not they succeed."""
        self._writer.shutdown()

    def finished(self, node: Node) -> bool:
        return self._settled(self._paths.result(node)).is_dir()

    def failed(self, node: Node) -> bool:
        return self.finished(node) and "failure" in (read_outcome(self._paths, node) or {})

    def save_result(
        self, node: Node, trained: Trained, test: Scored, dev: Scored | None, earlier: list[Node]
    ) -> None:
        state = {name: tree for name, tree in trained.state._asdict().items() if name != "notes"}
        best_epoch = trained.best_epoch

        def write(folder: Path) -> dict[str, Any]:
            save_tree(folder / STATE_FOLDER, state)
            scores = self._score_table(test)
            (folder / SCORES_FILE).write_text(to_csv(scores), encoding="utf-8")
            if dev:
                on_dev = pd.DataFrame({"label": dev.labels, "score": bonafide_score(dev.logits)})
                (folder / DEV_SCORES_FILE).write_text(to_csv(on_dev), encoding="utf-8")
            point = self._operating_point(dev, earlier) if dev else {}
            figures = measure(
                scores, self._test_table, node.prefix, point.get("threshold"), self._unseen
            )
            return {"best_epoch": best_epoch} | figures | point

        self._conclude(node, trained.history, write, state)

    def _operating_point(self, dev: Scored, earlier: list[Node]) -> dict[str, Any]:
        """The task's dev summary, and the threshold of all tasks so far."""
        own = summarise(bonafide_score(dev.logits), dev.labels)
        outcomes = [read_outcome(self._paths, node) or {} for node in earlier]
        # A published detector without recordings has neither dev scores nor epochs.
        known = [x.get("dev_summary") for x in outcomes if "dev_summary" in x or x.get("history")]
        whole = {"threshold": threshold([*filter(None, known), own])} if all(known) else {}
        return {"dev_summary": own} | whole

    def save_failure(self, node: Node, history: History, cause: str) -> None:
        self._conclude(node, history, lambda _: {"failure": cause})

    def _score_table(self, test: Scored) -> pd.DataFrame:
        kept = [name for name in ("id", "task", GROUP_COLUMN, "label") if name in self._test_table]
        recorded = {
            f"{name}_{number}": column
            for name, values in test.recorded.items()
            for number, column in enumerate(values.T)
        }
        return self._test_table[kept].assign(score=bonafide_score(test.logits), **recorded)

    def _conclude(
        self,
        node: Node,
        history: History,
        write: Callable[[Path], dict[str, Any]],
        content: Tree = None,
    ) -> None:
        def conclude() -> None:
            with atomic(self._paths.result(node)) as folder:
                folder.mkdir()
                outcome = write(folder) | {"history": history}
                (folder / OUTCOME_FILE).write_text(json.dumps(outcome))
            discard(self._paths.snapshots(node))

        self._later(self._paths.result(node), conclude, content)

    def load_state(self, node: Node) -> State:
        self._settled(self._paths.result(node))
        return read_state(self._paths, node)

    def load_trained(self, node: Node) -> Trained:
        state, outcome = self.load_state(node), read_outcome(self._paths, node) or {}
        return Trained(state, outcome["best_epoch"], outcome["history"])

    def save_snapshot(self, node: Node, snapshot: Snapshot) -> None:
        folder = self._paths.snapshots(node)

        def write() -> None:
            older = list(folder.glob("*"))
            with atomic(folder / str(len(snapshot.history))) as scratch:
                scratch.mkdir()
                save_tree(scratch / STATE_FOLDER, {"leaves": snapshot.leaves})
                (scratch / OUTCOME_FILE).write_text(json.dumps(snapshot.history))
            for path in older:
                remove(path)

        self._later(folder, write, snapshot.leaves)

    def load_snapshot(self, node: Node) -> Snapshot | None:
        folder = self._settled(self._paths.snapshots(node))
        epochs = [int(path.name) for path in folder.glob("*") if path.name.isdecimal()]
        if not epochs:
            return None
        latest = folder / str(max(epochs))
        history = _read_json(latest / OUTCOME_FILE)
        return Snapshot(load_tree(latest / STATE_FOLDER)["leaves"], history)

    def has_note(self, node: Node) -> bool:
        return self._settled(self._paths.note(node)).is_dir()

    def save_note(self, node: Node, note: Entries) -> None:
        def write() -> None:
            with atomic(self._paths.note(node)) as scratch:
                scratch.mkdir()
                save_tree(scratch / STATE_FOLDER, note)

        self._later(self._paths.note(node), write, note)

    def load_note(self, node: Node) -> Entries:
        return load_tree(self._settled(self._paths.note(node)) / STATE_FOLDER)

    def drop_note(self, node: Node) -> None:
        self._later(self._paths.note(node), lambda: discard(self._paths.note(node)))
