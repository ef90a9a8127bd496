"""The task loop: epochs of steps on a set of lanes, each followed by selection."""

import dataclasses
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from cljax.optim.paths import Tree
from cljax.strategies.base import State, Strategy
from cljax.train.devices import LaneFunction, Layout, tree_bytes, unstack
from cljax.train.feed import PADDING, Feed, Pool, into_batches
from cljax.train.problem import Network
from cljax.train.step import Lane, Scored, begin, keep_best, score_batches, train_batches

History = list[dict[str, float]]
"""The figures of each finished epoch."""


class Snapshot(NamedTuple):
    """A training between two epochs: the leaves of its progress and best epoch, and its history."""

    leaves: list[np.ndarray]
    history: History


class Trained(NamedTuple):
    """The state of a task's best epoch, and its held-out scores if they are at hand."""

    state: State
    best_epoch: int
    history: History
    held_out: Scored | None = None


def diverged(history: History) -> bool:
    """Whether a loss or a held-out score stopped being finite."""
    return not all(math.isfinite(value) for epoch in history for value in epoch.values())


def _begin(lane: Lane, *_: Any) -> Tree:
    return begin(lane)


_CALLING: dict[LaneFunction, Any] = defaultdict(threading.Lock)


def shuffled(lane: Lane, epoch: int, utterances: int) -> np.ndarray:
    """An epoch's order, which depends on the seed, the task and the epoch alone."""
    return np.random.default_rng([*np.asarray(lane.entropy).tolist(), epoch]).permutation(
        utterances
    )


def _paced(results: Iterator[Tree]) -> list[Tree]:
    """Collects results, waiting for each before the next but one: queued pools take memory."""
    collected: list[Tree] = []
    for result in results:
        jax.block_until_ready(collected[-1:])
        collected.append(result)
    return collected


def _rows(chunks: list[Scored], lanes: int) -> list[Scored]:
    def rows(lane: list[Scored]) -> Scored:
        real = np.concatenate([chunk.labels for chunk in lane]) != PADDING
        return jax.tree.map(lambda *parts: np.concatenate(parts)[real], *lane)

    return [rows(lane) for lane in unstack(chunks, lanes)]


@dataclasses.dataclass(frozen=True)
class Runner:
    """A network placed on a layout's devices. Once `stopped` is set, it starts no more calls."""

    layout: Layout
    network: Network
    stopped: threading.Event = dataclasses.field(default_factory=threading.Event)

    def _call(self, function: LaneFunction, own: Tree, common: Tree) -> Tree:
        if self.stopped.is_set():
            raise CancelledError
        # Threads would each compile a new program. A compiled one returns before its work is done.
        with _CALLING[function]:
            return self.layout.program(function)(own, common)

    def stack(self, lanes: Sequence[Lane]) -> Lane:
        """Joins lanes of one shape on the devices."""
        if self.layout.width == 1 or not jax.tree.leaves(lanes[0].directions):
            return self.layout.stack(lanes)
        rest = self.layout.stack([lane.without_directions() for lane in lanes])
        return rest.with_notes(self.layout.stack_unequal([lane.directions for lane in lanes]))

    def score(self, strategy: Strategy, state: State, feed: Feed, batch_size: int) -> list[Scored]:
        """Scores a split with stacked lanes. The results stay on the devices."""
        batches = into_batches(np.arange(len(feed.split)), batch_size)
        batches = np.broadcast_to(batches, (self.layout.width, *batches.shape))
        program, state = partial(self._call, score_batches), state._replace(notes={})
        return _paced(
            program((strategy, state, chunk.positions), (self.network, chunk.pool, chunk.count))
            for chunk in feed.chunks(batches, self.layout.everywhere, batch_size)
        )

    def evaluate(
        self, strategies: Sequence[Strategy], states: Sequence[State], feed: Feed, batch_size: int
    ) -> list[Scored]:
        """Each lane's results on a split, with one row for each utterance."""
        own = [(s, state._replace(notes={})) for s, state in zip(strategies, states, strict=True)]
        strategy, state = self.layout.stack(own)
        return _rows(self.score(strategy, state, feed, batch_size), len(states))

    def train_epoch(
        self, lanes: Sequence[Lane], stacked: Lane, progress: Tree, feed: Feed, epoch: int
    ) -> tuple[Tree, list[dict[str, jax.Array]]]:
        """Returns the progress after an epoch, and each chunk's sums of the loss terms."""
        schedule, size = lanes[0].schedule, lanes[0].schedule.batch_size
        if feed.split.views > 1:
            feed = Feed(feed.split.in_epoch(epoch), feed.pool_rows)
        orders = np.stack([shuffled(x, epoch, len(feed.split)) for x in self.layout.padded(lanes)])
        whole = len(feed.split) // size
        parts = [(0, orders[:, : whole * size].reshape(len(orders), whole, size))]
        if not schedule.drop_last:
            parts.append((whole, orders[:, None, whole * size :]))

        def sums() -> Iterator[Tree]:
            nonlocal progress
            for earlier, batches in (part for part in parts if part[1].size):
                for chunk in feed.chunks(batches, self.layout.everywhere, size):
                    common = (
                        self.network,
                        chunk.pool,
                        np.int32(epoch),
                        chunk.first + earlier,
                        chunk.count,
                    )
                    own = (stacked, progress, chunk.positions)
                    progress, terms = self._call(train_batches, own, common)
                    yield terms

        terms = _paced(sums())
        return progress, terms

    def train_task(
        self,
        lanes: Sequence[Lane],
        train: Feed,
        held_out: Feed,
        resumed: Sequence[Snapshot] = (),
        after_epoch: Callable[[int, Callable[[], list[Snapshot]]], None] | None = None,
    ) -> list[Trained]:
        """Trains lanes of one shape on one task.

        Args:
            lanes: No more than the layout's width.
            train: The task's training set.
            held_out: The split that chooses the best epoch.
            resumed: A snapshot of each lane, all after the same epoch.
            after_epoch: Called with the number of finished epochs and a function that takes
                snapshots.
        """
        layout, schedule = self.layout, lanes[0].schedule
        stacked = self.stack(lanes)
        progress, best = self._call(_begin, stacked, None)
        histories: list[History] = [list(s.history) for s in resumed] or [[] for _ in lanes]
        if resumed:
            leaves = layout.stack([snapshot.leaves for snapshot in resumed])
            progress, best = jax.tree.unflatten(jax.tree.structure((progress, best)), leaves)

        def snapshots() -> list[Snapshot]:
            each = unstack(jax.tree.leaves((progress, best)), len(lanes))
            return [Snapshot(leaves, list(h)) for leaves, h in zip(each, histories, strict=True)]

        steps = schedule.steps_per_epoch(len(train.split))
        of_best: dict[int, Scored] = {}
        for epoch in range(len(histories[0]), schedule.epochs):
            progress, sums = self.train_epoch(lanes, stacked, progress, train, epoch)
            state = stacked.state(progress.moving)
            scored = self.score(stacked.strategy, state, held_out, schedule.batch_size)
            own = (stacked.schedule, progress.moving, best, scored)
            best, figures = self._call(keep_best, own, np.int32(epoch))
            figures, sums, chosen = jax.device_get((figures, sums, best.epoch))
            if (chosen == epoch).any():
                each = enumerate(_rows(scored, len(lanes)))
                of_best |= {index: rows for index, rows in each if chosen[index] == epoch}
            figures |= {name: sum(chunk[name] for chunk in sums) / steps for name in sums[0]}
            for index, history in enumerate(histories):
                history.append({name: float(values[index]) for name, values in figures.items()})
            if all(map(diverged, histories)):
                break
            if after_epoch:
                after_epoch(epoch + 1, snapshots)
        return [
            Trained(lanes[n].state(own.moving), int(own.epoch), histories[n], of_best.get(n))
            for n, own in enumerate(unstack(best, len(lanes)))
        ]

    def lane_bytes(self, lane: Lane, row: Tree, pool_rows: int = 0) -> int:
        """The device memory that training one lane takes, as XLA plans it.

        Given the rows of the training's own pool, this compiles the program that it will run.
        """
        size = lane.schedule.batch_size
        rows = pool_rows or size
        stacked = self.layout.stack([lane])
        progress, best = self.layout.program(_begin).eval_shape(stacked, None)
        shaped = partial(jax.ShapeDtypeStruct, sharding=self.layout.everywhere)
        zero: Any = np.int32(0)
        pool = jax.tree.map(lambda x: shaped((rows, *x.shape), x.dtype), Pool(row, zero))
        own = (stacked, progress, np.zeros((1, rows // size, size), np.int32))
        lowered = self.layout.program(train_batches).lower(
            own, (self.network, pool, zero, zero, zero)
        )
        scratch_bytes = lowered.compile().memory_analysis().temp_size_in_bytes
        return scratch_bytes + tree_bytes(stacked) + 2 * tree_bytes((progress, best))
