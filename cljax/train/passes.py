"""The view of a task that a strategy gets before and after training, with its passes over data."""

import dataclasses
import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cljax.optim.paths import Tree, by_path
from cljax.strategies.base import Entries, Measure, Probe, State, Strategy
from cljax.train.devices import LaneFunction, is_out_of_memory, on_one_device, unstack
from cljax.train.feed import Feed, Pool, into_batches
from cljax.train.problem import Network, Rows
from cljax.train.schedule import Schedule
from cljax.train.step import Lane, Positions, fill_slots
from cljax.train.task import shuffled

# A stacked measurement may be as large as the model, so the device holds few at a time.
STACKED_BATCHES = 64


class Unheard(LookupError):
    """A strategy asked for the recordings of a task that has none."""


@dataclasses.dataclass(frozen=True, eq=False)
class LiveTask:
    """Implements `cljax.strategies.Task` for one seed.

    Attributes:
        name: The task's name; with the seed, the source of all its random numbers.
        dev_feed: Gives the dev set, when a strategy asks for it.
        team: Its team and its place there, if its passes run as lanes with others'.
    """

    name: str
    index: int
    seed: int
    strategy: Strategy
    schedule: Schedule
    network: Network
    feed: Feed
    untrained: State
    dev_feed: Callable[[], Feed] | None = None
    team: "tuple[_Team, int] | None" = None

    @property
    def dev(self) -> "LiveTask":
        return dataclasses.replace(self, feed=self.dev_feed(), team=None) if self.dev_feed else self

    @property
    def augmented(self) -> "LiveTask":
        if self.feed.split.views == 1:
            return self
        feed = Feed(self.feed.split.every_view(), self.feed.pool_rows)
        return dataclasses.replace(self, feed=feed, team=None)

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
        self._check_heard()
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
        strategy, schedule = jax.tree.map(np.float32, (self.strategy, self.schedule))
        rest: Any = (
            np.int32(self.index),
            self._entropy,
            self.schedule.class_weights(self.labels),
            frozen,
        )
        lane = Lane(strategy, schedule, state, *rest)
        if self.network.stores_16_bits and jax.tree.leaves(lane.directions):
            return lane.with_notes(_in_16_bits(lane.directions))
        return lane

    def total(self, measure: Measure, state: State, *, whole_batches: bool = False) -> Tree:
        pieces = self._pieces(_Pass(measure, whole_batches, stack=False), state)
        return jax.tree.map(lambda *parts: np.sum(parts, axis=0), *pieces)

    def stack(self, measure: Measure, state: State) -> Tree:
        pieces = self._pieces(_Pass(measure, whole_batches=True, stack=True), state)
        return jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)

    def each(self, measure: Measure, state: State) -> Iterator[Tree]:
        self._check_heard()
        left = len(self.labels)
        for (piece,) in _Pass(measure, whole_batches=False, stack=True).run([(self, state)]):
            yield jax.tree.map(lambda x, left=left: x.reshape(-1, *x.shape[2:])[:left], piece)
            left -= math.prod(jax.tree.leaves(piece)[0].shape[:2])

    def _check_heard(self) -> None:
        if not len(self.labels):
            raise Unheard

    def _pieces(self, wanted: "_Pass", state: State) -> Sequence[Tree]:
        self._check_heard()
        ready = self.team[0].claim(self.team[1], wanted, state) if self.team else None
        return ready or [piece for (piece,) in wanted.run([(self, state)])]


@jax.jit
def _in_16_bits(directions: Entries) -> Entries:
    # A unit row needs no range, and float16 keeps a digit more than the activations' bfloat16.
    return optax.tree.cast(directions, jnp.float16)


Member = tuple[LiveTask, State]


def _lane(task: LiveTask, state: State) -> Lane:
    return task.lane(state._replace(notes={}))


class _Pass(NamedTuple):
    measure: Measure
    whole_batches: bool
    stack: bool

    def run(self, members: Sequence[Member], width: int = 1) -> Iterator[list[Tree]]:
        """For each stretch of batches, every member's sum or stack."""
        (task, state), layout = members[0], on_one_device(width)
        lanes, size = [_lane(*member) for member in members], task.schedule.batch_size
        utterances = used = len(task.labels)
        if self.whole_batches and utterances >= size:
            used -= utterances % size
        orders = [shuffled(x, task.schedule.epochs, utterances) for x in layout.padded(lanes)]
        batches = np.stack([into_batches(order[:used], size) for order in orders])
        program = layout.program(_over_batches(self.measure, task.shared(state), self.stack))
        stacked = layout.stack(lanes)
        for pool, positions, first, count in task.feed.chunks(batches, layout.everywhere, size):
            slots = min(positions.shape[1], STACKED_BATCHES) if self.stack else positions.shape[1]
            positions = np.pad(positions, [(0, 0), (0, -positions.shape[1] % slots), (0, 0)])
            for start in range(0, count, slots):
                filled = np.int32(min(slots, count - start))
                own = stacked, positions[:, start : start + slots]
                found = jax.device_get(program(own, (task.network, pool, first + start, filled)))
                if self.stack:
                    found = jax.tree.map(lambda x, filled=filled: x[:, :filled], found)
                yield unstack(found, len(lanes))


class _Team:
    """Members about to run one hook in turn, which will most likely ask for the same passes."""

    def __init__(self, members: Sequence[Member], width: int) -> None:
        self._members, self._width = members, width
        self._leaves = [by_path(state._replace(notes={})) for _, state in members]
        self._ready: dict[tuple[int, _Pass], Sequence[Tree]] = {}

    def claim(self, place: int, wanted: _Pass, state: State) -> Sequence[Tree] | None:
        """A member's pieces, if it measures the state it was given. The first runs everyone's."""
        asked, given = by_path(state._replace(notes={})), self._leaves[place]
        if asked.keys() != given.keys() or any(asked[path] is not given[path] for path in given):
            return None
        if place == 0:
            try:
                each = zip(*wanted.run(self._members, self._width), strict=True)
                self._ready |= {(other, wanted): pieces for other, pieces in enumerate(each)}
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
        return self._ready.pop((place, wanted), None)


def in_teams(members: Sequence[Member], width: int) -> list[LiveTask]:
    """The same tasks, with `total` and `stack` running as lanes among those that are alike.

    A hook stays a function of one training. Call it for each member in order.
    """
    tasks, alike = [task for task, _ in members], defaultdict(list)
    for number, (task, state) in enumerate(members if width > 1 else ()):
        alike[task.name, _lane(task, state).shape(), task.shared(state)].append(number)
    for numbers in alike.values():
        for chosen in itertools.batched(numbers, width):
            team = _Team([members[number] for number in chosen], width)
            for place, number in enumerate(chosen):
                tasks[number] = dataclasses.replace(tasks[number], team=(team, place))
    return tasks


@cache
def _over_batches(measure: Measure, shared: tuple[str, ...], stack: bool) -> LaneFunction:
    def over_batches(
        own: tuple[Lane, Positions], common: tuple[Network, Pool, Any, Any], _: Any
    ) -> Tree:
        (lane, positions), (network, pool, first, count) = own, common

        def penalty(output: Any) -> jax.Array:
            return jnp.asarray(sum(lane.schedule.penalties(output).values()))

        @jax.jit
        def one(slot: jax.Array) -> Tree:
            step = lane.step(jnp.int32(lane.schedule.epochs), first + slot)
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

    return over_batches
