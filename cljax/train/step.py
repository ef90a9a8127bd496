"""The pure functions of one lane: train on batches, score batches, keep the best epoch."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from cljax.metrics.device import eer
from cljax.models.output import bonafide_score
from cljax.optim.paths import Tree, by_path, replace_paths
from cljax.strategies.base import Batch, Entries, State, Step, Strategy
from cljax.strategies.gradients import cross_entropy
from cljax.train.feed import PADDING, Pool
from cljax.train.problem import Network
from cljax.train.schedule import Schedule

Positions = Int[Array, "slot batch"]
Scalar = Float[Array, ""]


class Moving(NamedTuple):
    """The part of a `State` that steps change. Parameters and statistics are keyed by path."""

    params: dict[str, Array]
    batch_stats: dict[str, Array]
    running: Entries


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lane:
    """One training: what stays fixed from its first step to its last.

    Attributes:
        start: The state that the task starts from.
        entropy: The seed and a number for the task, from which all random keys derive.
        frozen: The paths of the parameters and statistics that do not train.
    """

    strategy: Strategy
    schedule: Schedule
    start: State
    task_index: Int[Array, ""]
    entropy: UInt32[Array, " 2"]
    class_weights: Float[Array, " 2"]
    frozen: frozenset[str] = dataclasses.field(metadata={"static": True})

    @property
    def directions(self) -> Entries:
        """The strategy's `direction_notes`, which may be most of a lane's memory."""
        names = self.strategy.direction_notes
        return {name: note for name, note in self.start.notes.items() if name in names}

    def with_notes(self, entries: Entries) -> "Lane":
        """The lane, with these entries in place of its own."""
        start = self.start._replace(notes=self.start.notes | entries)
        return dataclasses.replace(self, start=start)

    def without_directions(self) -> "Lane":
        """The rest of the lane."""
        return self.with_notes(dict.fromkeys(self.directions))

    def shape(self) -> Hashable:
        """Equal for lanes that can share a call."""
        leaves = jax.tree.leaves(self.without_directions())
        widths = tuple(matrix.shape[1:] for matrix in jax.tree.leaves(self.directions))
        return jax.tree.structure(self), tuple(map(jnp.shape, leaves)), widths

    def moving(self, state: State) -> Moving:
        """Takes out of a state what steps change."""
        params, batch_stats = (
            {path: leaf for path, leaf in by_path(tree).items() if path not in self.frozen}
            for tree in (state.params, state.batch_stats)
        )
        return Moving(params, batch_stats, state.running)

    def state(self, moving: Moving) -> State:
        """Puts it back."""
        return self.start._replace(
            params=replace_paths(self.start.params, moving.params),
            batch_stats=replace_paths(self.start.batch_stats, moving.batch_stats),
            running=moving.running,
        )

    def step(self, epoch: Any, number: Any) -> Step:
        """The task, the epoch and the key of one step."""
        key: PRNGKeyArray = jax.random.wrap_key_data(self.entropy, impl="threefry2x32")
        return Step(
            self.task_index, epoch, jax.random.fold_in(jax.random.fold_in(key, epoch), number)
        )

    def optimiser(self, state: State, epoch: Any) -> optax.GradientTransformation:
        """Adam between the method's two transforms."""
        first_epochs = {path: self.strategy.first_epoch(path) for path in self.moving(state).params}
        return optax.chain(
            self.strategy.before_optimiser(state),
            self.schedule.optimiser(epoch, first_epochs),
            self.strategy.after_optimiser(state),
        )


class Best(NamedTuple):
    """The best epoch so far."""

    moving: Moving
    epoch: Int[Array, ""]
    eer: Scalar
    loss: Scalar


class Progress(NamedTuple):
    """A training between two steps."""

    moving: Moving
    optimiser: optax.OptState


def begin(lane: Lane) -> tuple[Progress, Best]:
    """A fresh optimiser, and a best epoch that any other beats."""
    moving, worst = lane.moving(lane.start), jnp.float32(jnp.inf)
    optimiser = lane.optimiser(lane.start, 0).init(moving.params)
    return Progress(moving, optimiser), Best(moving, jnp.int32(-1), worst, worst)


def train_step(
    network: Network, lane: Lane, progress: Progress, batch: Batch, step: Step
) -> tuple[Progress, dict[str, Scalar]]:
    """One optimiser step. Also returns the weighted terms of the loss."""
    strategy, before = lane.strategy, progress.moving
    model = partial(strategy.forward, network)
    batch = batch._replace(weights=lane.class_weights[batch.labels])
    batch = strategy.rehearse(lane.state(before), batch, step)

    def loss(params: dict[str, Array]) -> tuple[Array, Any]:
        state = lane.state(before._replace(params=params))
        output, batch_stats = model(state, batch.inputs, step)
        terms = {"cross_entropy": cross_entropy(output, batch)} | lane.schedule.penalties(output)
        terms |= strategy.losses(model, state, batch, output, step)
        return jnp.asarray(sum(terms.values())), (terms, output, batch_stats)

    gradients, (terms, output, batch_stats) = jax.grad(loss, has_aux=True)(before.params)
    state = lane.state(before)
    running = state.running | strategy.observe(state, batch, output, step)
    state = state._replace(batch_stats=batch_stats, running=running)
    optimiser = lane.optimiser(state, step.epoch)
    updates, optimiser_state = optimiser.update(gradients, progress.optimiser, before.params)
    moving = lane.moving(state)._replace(params=optax.apply_updates(before.params, updates))
    return Progress(moving, optimiser_state), terms


def train_batches(
    own: tuple[Lane, Progress, Positions],
    common: tuple[Network, Pool, Any, Any, Any],
    spread: Callable[[Batch], Batch],
) -> tuple[Progress, dict[str, Scalar]]:
    """Trains on a chunk's batches, and returns the sum of each loss term."""
    (lane, progress, positions), (network, pool, epoch, first, count) = own, common

    @jax.jit
    def advance(slot: Array, progress: Progress) -> tuple[Progress, dict[str, Scalar]]:
        batch = spread(pool.batch(positions[slot]))
        return train_step(network, lane, progress, batch, lane.step(epoch, first + slot))

    def body(slot: Array, carry: tuple[Progress, Tree]) -> tuple[Progress, Tree]:
        progress, terms = advance(slot, carry[0])
        return progress, jax.tree.map(jnp.add, carry[1], terms)

    zeros = optax.tree.zeros_like(advance.eval_shape(count, progress)[1])
    return jax.lax.fori_loop(jnp.int32(0), count, body, (progress, zeros))


def fill_slots(measure: Callable[[Array], Tree], slots: int, count: Any) -> Tree:
    """Stacks `measure(slot)` for the first `count` slots, leaving zeros in the others."""
    traced_once = jax.jit(measure)
    shapes = traced_once.eval_shape(count)

    def body(slot: Array, stacked: Tree) -> Tree:
        return jax.tree.map(lambda all_, new: all_.at[slot].set(new), stacked, traced_once(slot))

    zeros = jax.tree.map(lambda x: jnp.zeros((slots, *x.shape), x.dtype), shapes)
    return jax.lax.fori_loop(jnp.int32(0), count, body, zeros)


class Scored(NamedTuple):
    """A chunk's results, with `[slot, batch]` as the first axes. Padding is labelled -1."""

    logits: Array
    labels: Array
    recorded: Entries


def score_batches(
    own: tuple[Strategy, State, Positions],
    common: tuple[Network, Pool, Any],
    spread: Callable[[Batch], Batch],
) -> Scored:
    """Runs inference on a chunk's batches."""
    (strategy, state, positions), (network, pool, count) = own, common

    def score(slot: Array) -> tuple[Array, Entries]:
        inputs = spread(pool.batch(positions[slot])).inputs
        output, _ = strategy.forward(network, state, inputs, None)
        return output.logits, {name: output.intermediates[name] for name in strategy.recorded}

    logits, recorded = fill_slots(score, len(positions), count)
    return Scored(
        logits, jnp.where(positions == PADDING, PADDING, pool.labels[positions]), recorded
    )


def keep_best(
    own: tuple[Schedule, Moving, Best, Sequence[Scored]], epoch: Any, _: Any
) -> tuple[Best, dict[str, Scalar]]:
    """Compares an epoch's held-out scores with the best so far. Also returns its figures."""
    schedule, moving, best, scored = own
    logits = jnp.concatenate([chunk.logits.reshape(-1, 2) for chunk in scored])
    labels = jnp.concatenate([chunk.labels.reshape(-1) for chunk in scored])
    valid = labels != PADDING
    rate = eer(bonafide_score(logits), labels, valid)
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(labels, 0))
    loss = losses.mean(where=valid)
    better = rate < best.eer
    if schedule.break_ties_by_loss:
        better |= (rate == best.eer) & (loss < best.loss)
    figures = {"dev_eer": rate, "dev_loss": loss, "learning_rate": schedule.rate(epoch)}
    return optax.tree.where(better, Best(moving, epoch, rate, loss), best), figures
