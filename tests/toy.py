"""A benchmark small enough to train hundreds of times: points in a plane, a two-layer model."""

import dataclasses
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pandas as pd

from cljax.data.cache import digest
from cljax.data.corpus import Corpus
from cljax.models.layers import BatchNorm, Linear
from cljax.models.output import Output
from cljax.runs.spec import RunSpec
from cljax.strategies.base import BEAMFORMER
from cljax.sweeps.experiment import Setup
from cljax.systems.base import ARRAY, System
from cljax.train.devices import Hardware
from cljax.train.feed import Feed
from cljax.train.passes import LiveTask
from cljax.train.problem import ArraySource
from cljax.train.schedule import Schedule
from cljax.train.task import Runner

SCHEDULE = Schedule(epochs=3, batch_size=4, learning_rate=0.05)
WIDTH = 6


class Front(nn.Module):
    @nn.compact
    def __call__(self, x, *, train):
        # A bias here would have only rounding for a gradient, which Adam would magnify.
        x = nn.Dense(12, use_bias=False, name="linear")(x)
        return jnp.tanh(BatchNorm(12, name="norm")(x, train=train))


class ToyModel(nn.Module):
    dropout: float = 0.0

    fixed_features = staticmethod(jnp.asarray)

    @nn.compact
    def __call__(self, x, *, train):
        hidden = Front(name="beamformer")(x, train=train)
        embedding = jnp.tanh(Linear(8, name="hidden")(hidden))
        embedding = nn.Dropout(self.dropout, deterministic=not train)(embedding)
        penalties = {"sparsity": jnp.abs(hidden).sum()}
        return Output(Linear(2, name="output")(embedding), penalties, {"embedding": embedding})


def toy_data(tasks=3, train=16, seed=0):
    """In each task the classes differ along another axis. Task k has 4k more training rows."""
    rng, rows, points = np.random.default_rng(seed), [], []
    for task in range(tasks):
        for split, count in (("train", train + 4 * task), ("dev", 10), ("test", 14)):
            labels = np.arange(count) % 2
            x = rng.normal(size=(count, WIDTH))
            x[:, task] += 3 * labels - 1.5
            points.append(x)
            rows += [
                (f"{task}{split}{i}", int(y), str(task + 1), split) for i, y in enumerate(labels)
            ]
    return pd.DataFrame(rows, columns=["id", "label", "task", "split"]), np.concatenate(
        points, dtype="f"
    )


@dataclasses.dataclass(frozen=True, eq=False)
class ToySystem(System):
    """It holds its inputs, so that even a problem for estimates can be trained."""

    model: nn.Module = ToyModel(dropout=0.1)  # noqa: RUF009
    schedule: Schedule = SCHEDULE
    name: str = "toy"
    points: np.ndarray | None = None

    offers = (BEAMFORMER, ARRAY)

    def module(self):
        return self.model

    def blank(self, rows=1):
        return ArraySource(self.points)

    def prepare(self, corpus, on_progress=None):
        return self.blank(), digest(self.points.tolist())

    def cache_bytes(self, corpus, strategies):
        return 0


def toy_corpus(table):
    return Corpus(Path("toy"), table, tuple(table["task"].unique()), simulated=True)


def toy(table=None, points=None, *, method_defaults=None, **changes):
    """A `Setup`, by default of `toy_data()`. The changes are the system's."""
    if table is None:
        table, points = toy_data()
    system = ToySystem(points=points, **changes)
    return Setup(toy_corpus(table), system, RunSpec(benchmark="remasc"), method_defaults)


def live_task(strategy, index=0, *, benchmark=None, seed=0, pool_rows=32, **schedule):
    """Task `index + 1` of a benchmark, as a strategy sees it."""
    benchmark = benchmark or toy(model=ToyModel())
    problem, name = benchmark.problem(), str(index + 1)
    feed = Feed(problem.split("train", [name], strategy.inputs), pool_rows)
    untrained = problem.network.initialise(seed, problem.source.row(()))
    schedule = dataclasses.replace(benchmark.system.schedule, **schedule)
    return LiveTask(name, index, seed, strategy, schedule, problem.network, feed, untrained)


def train(tasks, states, hardware=Hardware()):  # noqa: B008
    """Trains lanes together, selecting on the training set."""
    layout = hardware.layout(len(tasks), tasks[0].schedule.batch_size)
    lanes = [task.lane(state) for task, state in zip(tasks, states, strict=True)]
    return Runner(layout, tasks[0].network).train_task(lanes, tasks[0].feed, tasks[0].feed)


def learn_in_turn(strategy, count, **settings):
    """Yields each task's start state, end state and note."""
    state, notes = None, []
    for index in range(count):
        task = live_task(strategy, index, **settings)
        start = strategy.start_task(state or task.untrained, task)
        start = start._replace(notes=strategy.recall(notes, task.shared(start)))
        state = strategy.finish_task(train([task], [start])[0].state, task)
        notes.append(strategy.note(state, task))
        yield start, state, notes[-1]
