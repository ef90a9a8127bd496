"""What a sweep needs from the place that keeps its results."""

import itertools
from typing import NamedTuple, Protocol

from cljax.strategies.base import Entries, State
from cljax.train.plan import Node
from cljax.train.step import Scored
from cljax.train.task import History, Snapshot, Trained


class Store(Protocol):
    """Each write must be whole or absent, and visible to later reads, from any thread."""

    def finished(self, node: Node) -> bool:
        """Whether the node was trained, successfully or not."""

    def failed(self, node: Node) -> bool: ...
    def save_result(
        self, node: Node, trained: Trained, test: Scored, dev: Scored | None, earlier: list[Node]
    ) -> None:
        """`dev` is of the node's own task, and `earlier` the trainings that it continues."""

    def save_failure(self, node: Node, history: History, cause: str) -> None: ...
    def load_state(self, node: Node) -> State: ...
    def load_trained(self, node: Node) -> Trained: ...
    def save_snapshot(self, node: Node, snapshot: Snapshot) -> None: ...
    def load_snapshot(self, node: Node) -> Snapshot | None: ...
    def has_note(self, node: Node) -> bool: ...
    def save_note(self, node: Node, note: Entries) -> None: ...
    def load_note(self, node: Node) -> Entries: ...
    def drop_note(self, node: Node) -> None: ...
    def flush(self) -> None:
        """Returns once other hosts can see every write."""


class Hosts(NamedTuple):
    """The processes that share a sweep and its store. The default is one alone."""

    rank: int = 0
    size: int = 1

    def wait(self, name: str) -> None:
        """Returns once every host has called it with this name."""
        if self.size > 1:
            from orbax.checkpoint.multihost import get_barrier_sync_fn

            # A dead host is noticed by its heartbeat; a live one may take days.
            get_barrier_sync_fn()(key=f"cljax/{next(_BARRIERS)}/{name}", timeout_ms=2**31 - 1)


_BARRIERS = itertools.count()
