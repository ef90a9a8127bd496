"""The view of a task that a strategy gets before and after training, with its passes over data."""

import dataclasses
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax.optim.paths import Tree, by_path
from cljax.strategies.base import Entries, Measure, Probe, State, Strategy
from cljax.train.devices import Hardware, compiler_options
from cljax.train.feed import Feed, Pool, into_batches
from cljax.train.problem import Network, Rows
from cljax.train.step import Lane, Positions, fill_slots
from cljax.train.task import shuffled
from cljax.train.training import Training


@dataclasses.dataclass(frozen=True, eq=False)
class LiveTask:
    """Implements `cljax.strategies.Task` for one seed.

    Attributes:
        name: The task's name; with the seed, the source of all its random numbers.
        dev_feed: Gives the dev set, when a strategy asks for it.
    """

    name: str
    index: int
    seed: int
    strategy: Strategy
    training: Training
    network: Network
    feed: Feed
    untrained: State
    dev_feed: Callable[[], Feed] | None = None

    @property
    def dev(self) -> "LiveTask":
        return dataclasses.replace(self, feed=self.dev_feed()) if self.dev_feed else self

    @property
    def labels(self) -> np.ndarray:
        return self.feed.split.labels

    @property
    def constants(self) -> Entries:
        return self.network.constants

    @property
    def model(self) -> Any:
        return self.network.module

    @property
    def _entropy(self) -> np.ndarray:
        return np.array([self.seed, zlib.crc32(self.name.encode())], np.uint32)

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._entropy.tolist()).spawn(1)[0])

    def read(self, utterances: Rows) -> Tree:
        return self.feed.split.read(utterances)

    def trains(self, path: str) -> bool:
        return self.network.uses(path) and self.strategy.trains(path, self.index)

    def shared(self, state: State) -> tuple[str, ...]:
        trained = filter(self.trains, by_path(state.params))
        return tuple(path for path in trained if not self.strategy.per_task(path))

    def lane(self, state: State) -> Lane:
        """The training of this task from a state."""
        paths = [*by_path(state.params), *by_path(state.batch_stats)]
        frozen = frozenset(path for path in paths if not self.trains(path))
        strategy, training = jax.tree.map(np.float32, (self.strategy, self.training))
        rest: Any = (
            np.int32(self.index),
            self._entropy,
            self.training.class_weights(self.labels),
            frozen,
        )
        return Lane(strategy, training, state, *rest)

    def total(self, measure: Measure, state: State, *, whole_batches: bool = False) -> Tree:
        totals = [total for total, _ in self._measure(measure, state, whole_batches, stack=False)]
        return jax.tree.map(lambda *parts: np.sum(parts, axis=0), *totals)

    def stack(self, measure: Measure, state: State) -> Tree:
        stacks = [
            jax.tree.map(lambda x, count=count: x[:count], stacked)
            for stacked, count in self._measure(measure, state, whole_batches=True, stack=True)
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts), *stacks)

    def each(self, measure: Measure, state: State) -> Iterator[Tree]:
        left = len(self.labels)
        for stacked, count in self._measure(measure, state, whole_batches=False, stack=True):
            rows = min(left, int(count) * self.training.batch_size)
            yield jax.tree.map(lambda x, rows=rows: x.reshape(-1, *x.shape[2:])[:rows], stacked)
            left -= rows

    def _measure(
        self, measure: Measure, state: State, whole_batches: bool, stack: bool
    ) -> Iterator[tuple[Tree, np.int32]]:
        lane, size = self.lane(state._replace(notes={})), self.training.batch_size
        order = shuffled(lane, self.training.epochs, len(self.labels))
        if whole_batches and len(order) >= size:
            order = order[: len(order) // size * size]
        program = _program(measure, self.shared(state), stack)
        device = Hardware(split_batches=False).layout(1, size).everywhere
        for pool, positions, first, count in self.feed.chunks(
            into_batches(order, size)[None], device, size
        ):
            result = program(self.network, lane, pool, positions[0], first, count)
            yield jax.device_get(result), count


@cache
def _program(measure: Measure, shared: tuple[str, ...], stack: bool) -> Callable[..., Tree]:
    def over_chunk(
        network: Network, lane: Lane, pool: Pool, positions: Positions, first: Any, count: Any
    ) -> Tree:
        def penalty(output: Any) -> jax.Array:
            return jnp.asarray(sum(lane.training.penalties(output).values()))

        @jax.jit
        def one(slot: jax.Array) -> Tree:
            step = lane.step(jnp.int32(lane.training.epochs), first + slot)
            probe = Probe(
                partial(lane.strategy.forward, network), lane.start, step, penalty, shared
            )
            return measure(probe, pool.batch(positions[slot]))

        if stack:
            return fill_slots(one, len(positions), count)
        zeros = optax.tree.zeros_like(one.eval_shape(count))
        return jax.lax.fori_loop(
            jnp.int32(0), count, lambda slot, total: optax.tree.add(total, one(slot)), zeros
        )

    return jax.jit(over_chunk, compiler_options=compiler_options())
