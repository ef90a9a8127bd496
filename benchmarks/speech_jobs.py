"""The deepfake detectors' work on noise, in cljax."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cljax.models.backbones import Backbone, cast_weights
from cljax.models.compute import Compute
from cljax.models.speech import HEAD_ONLY
from cljax.sweeps.timing import Job
from cljax.systems import System
from cljax.systems.features import frozen_program
from cljax.systems.frames import METHODS
from cljax.train.devices import Hardware
from cljax.train.feed import Feed
from cljax.train.methods import parse_methods
from cljax.train.passes import LiveTask
from cljax.train.problem import Network, Split
from cljax.train.step import Lane, begin
from cljax.train.task import Runner


@dataclasses.dataclass(frozen=True)
class Ours:
    """Jobs that go through the same calls as a sweep. A unit is one batch."""

    backbone: Backbone | None
    system: System
    batch_size: int
    precision: Any = "float32"
    steps: int = 2

    @functools.cached_property
    def _system(self) -> System:
        """With any backbone's shape, so that none is downloaded."""
        stored: dict[str, Any] = {"stored_config": self.backbone.config} if self.backbone else {}
        schedule = dataclasses.replace(self.system.schedule, batch_size=self.batch_size)
        return dataclasses.replace(
            self.system, schedule=schedule, compute=Compute(self.precision), **stored
        )

    @functools.cached_property
    def runner(self) -> Runner:
        network = Network(self._system.module())
        if self.backbone:
            weights = cast_weights(self.backbone.weights, self.precision)
            network = Network(network.module, {"backbone": weights})
        layout = Hardware(split_batches=False).layout(1, self.batch_size)
        return Runner(layout, jax.device_put(network, layout.everywhere))

    def _feed(self, names: tuple[str, ...], steps: int) -> Feed:
        rng, rows = np.random.default_rng(0), steps * self.batch_size
        shapes = self._system.blank().row(names)
        noise = jax.tree.map(lambda x: rng.normal(size=(rows, *x.shape)).astype(x.dtype), shapes)
        split = Split(
            np.arange(rows, dtype=np.int32) % 2, lambda at: jax.tree.map(lambda x: x[at], noise)
        )
        return Feed(split, self.steps * self.batch_size)

    def _second_task(self, name: str) -> Lane:
        schedule = self._system.schedule
        (method,) = parse_methods(name, self.system.parts, schedule, METHODS)
        strategy, network = method.strategy, self.runner.network
        state = network.initialise(
            0, jax.tree.map(lambda x: x[0], self._feed((), 1).split.read(np.arange(1)))
        )
        feed = self._feed(strategy.inputs, self.steps)
        first, second = (
            LiveTask(str(i), i, 0, strategy, schedule, network, feed, state) for i in (0, 1)
        )
        state = strategy.start_task(state, first)
        state = strategy.finish_task(
            state._replace(notes=strategy.recall([], first.shared(state))), first
        )
        note, state = strategy.note(state, first), strategy.start_task(state, second)
        return second.lane(state._replace(notes=strategy.recall([note], second.shared(state))))

    def training(self, method: str) -> Job:
        """Steps of a method's second task, late enough for every part of it to be at work."""
        lane, layout = self._second_task(method), self.runner.layout
        stacked, progress = layout.stack([lane]), layout.stack([jax.jit(begin)(lane)[0]])

        def epoch(steps: int) -> Callable[[], Any]:
            feed, last = self._feed(lane.strategy.inputs, steps), lane.schedule.epochs - 1
            return lambda: jax.block_until_ready(
                self.runner.train_epoch([lane], stacked, progress, feed, last)
            )

        return Job(epoch(self.steps), self.steps, epoch(1))

    def scoring(self) -> Job:
        """Inference, from cached features or from waveforms."""
        lane, feed = self._second_task("sequential"), self._feed((), self.steps)
        run = functools.partial(
            self.runner.evaluate, [lane.strategy], [lane.start], feed, self.batch_size
        )
        return Job(run, self.steps)

    def caching(self, clips: int) -> Job:
        """The backbone's output, from waveforms. A unit is one clip."""
        assert self.backbone
        shape = clips, self.system.preprocessing.samples
        noise = np.random.default_rng(0).standard_normal(shape, np.float32)
        program = frozen_program(self.backbone.config, HEAD_ONLY)
        weights = self.runner.network.constants["backbone"]
        return Job(lambda: np.asarray(program(weights, noise)["encoded"]).astype(np.float16), clips)
