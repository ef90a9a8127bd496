"""Timing the engine on noise, and projecting the time of the full ReMASC study from that."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import numpy as np

from cljax.models.compute import Compute
from cljax.optim.paths import by_path
from cljax.presets.remasc import PAPER, PAPER_SEEDS
from cljax.strategies import STRATEGIES
from cljax.sweeps.timing import Job, Timing, in_threads, race, training_job
from cljax.systems import System
from cljax.train.calls import lanes_that_fit, threads_that_fit
from cljax.train.devices import Hardware, tree_bytes
from cljax.train.feed import Feed
from cljax.train.lineage import ancestry
from cljax.train.methods import parse_methods
from cljax.train.passes import LiveTask
from cljax.train.plan import parse_orderings, prefix_tree, sequences
from cljax.train.problem import Network, Split
from cljax.train.step import Lane
from cljax.train.task import Runner

METHODS = ("naive", "ewc", "gpm", "tsb")
MICROPHONES = 4
# XLA's scratch memory is mapped anew for each call, so a short call would mostly time that.
STEPS_PER_CALL = 16
# A batch adds at most one direction, and the study's later tasks follow 355 batches on average.
GPM_RANK = 384
# Six orderings of five seeds learn the same task at the same depth.
TABLE_LANES = 30
DEVICE_2_UTTERANCES = {
    "train": {"1": 391, "2": 2447, "3": 964, "4": 1388},
    "dev": {"1": 112, "2": 423, "3": 157, "4": 244},
    "test": {"1": 1439, "2": 744, "3": 1302, "4": 1053},
}


@dataclasses.dataclass(frozen=True)
class Workload:
    """M-ALRAD on noise, through the same calls that a sweep makes.

    Attributes:
        batches: How many the device's pool holds, and one call covers.
        gpm_rank: The directions that GPM protects in each tensor that is large enough.
    """

    system: System = PAPER
    compute: Compute = dataclasses.field(default_factory=Compute)
    hardware: Hardware = dataclasses.field(default_factory=Hardware)
    batches: int = STEPS_PER_CALL
    gpm_rank: int = GPM_RANK

    @property
    def batch_size(self) -> int:
        return self.system.schedule.batch_size

    @property
    def _network(self) -> Network:
        return dataclasses.replace(self.system, compute=self.compute).network

    @property
    def _row(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((MICROPHONES, self.system.preprocessing.samples), np.float32)

    def feed(self, batches: int) -> Feed:
        """Noise of both classes, in a pool whose shape does not depend on `batches`."""
        rows = batches * self.batch_size
        noise = np.random.default_rng(0).random((rows, *self._row.shape), np.float32) * 2 - 1
        split = Split(np.arange(rows, dtype=np.int32) % 2, lambda positions: noise[positions])
        return Feed(split, self.batches * self.batch_size)

    def task(self, method: str, index: int, batches: int = 1) -> LiveTask:
        """A method's view of the task at some place in an ordering."""
        strategy, network = STRATEGIES[method](), self._network
        feed, untrained = self.feed(batches), network.initialise(0, self._row)
        return LiveTask("noise", index, 0, strategy, self.system.schedule, network, feed, untrained)

    def lane(self, method: str) -> Lane:
        """A later task's training, with random notes of the size that real ones have."""
        task, rng = self.task(method, index=1), np.random.default_rng(0)
        state = task.strategy.start_task(task.untrained, task)
        params = by_path(state.params)

        def directions(size: int) -> np.ndarray:
            rows = rng.random((min(self.gpm_rank, size), size), np.float32)
            rows -= 0.5
            rows *= math.sqrt(12 / size)  # Nearly orthonormal, if the rows are long.
            return rows

        note = {"fisher": {path: rng.random(x.shape, np.float32) for path, x in params.items()}}
        if method == "gpm":
            note = {"directions": {path: directions(x.size) for path, x in params.items()}}
        return task.lane(state._replace(notes=task.strategy.recall([note], task.shared(state))))

    def runner(self, lanes: int) -> Runner:
        """The network, placed for this many lanes."""
        layout = self.hardware.layout(lanes, self.batch_size)
        return Runner(layout, jax.device_put(self._network, layout.everywhere))

    def lanes_that_fit(self, lane: Lane, wanted: int) -> int:
        """How many of the wanted lanes a sweep would train at once, over all local devices."""
        plain_bytes = partial(self._plain_bytes, lane)
        per_device = lanes_that_fit(self.hardware, lane, plain_bytes, tree_bytes(self._network))
        return min(per_device * jax.local_device_count(), wanted)

    def threads_that_fit(self, lane: Lane) -> int:
        """How many calls a sweep would run side by side."""
        pool_bytes = self.batches * self.batch_size * tree_bytes(self._row)
        return threads_that_fit(self.hardware, lane, partial(self._plain_bytes, lane), pool_bytes)

    def _plain_bytes(self, lane: Lane) -> int:
        alone = dataclasses.replace(self, hardware=Hardware(split_batches=False)).runner(1)
        whole = alone.lane_bytes(lane, self._row, self.batches * self.batch_size)
        return whole - tree_bytes(lane.directions)

    def training(self, lane: Lane, lanes: int = 1, steps: int | None = None) -> Job:
        """An epoch of copies of a lane. A unit is one step of one lane."""
        feeds = self.feed(steps or self.batches), self.feed(1)
        return training_job(self.runner(lanes), [lane] * lanes, *feeds)

    def scoring(self, lane: Lane, lanes: int = 1) -> Job:
        """Inference with copies of a lane's first state. A unit is one utterance of one lane."""
        runner = self.runner(lanes)

        def evaluate(feed: Feed) -> Callable[[], Any]:
            own = [lane.strategy] * lanes, [lane.start] * lanes
            return lambda: runner.evaluate(*own, feed, self.batch_size)

        units = lanes * self.batches * self.batch_size
        return Job(evaluate(self.feed(self.batches)), units, evaluate(self.feed(1)))


class TableWork(NamedTuple):
    """What the paper's table takes: four methods, 24 orderings, five seeds and the references.

    Attributes:
        steps: By method. An end-of-task pass counts as one more epoch.
        scored: Utterances through the model in inference, once for each of TSB's beamformers.
        steps_by_lanes: The trainings' steps, by how many of them can share a call.
    """

    trainings: int
    steps: dict[str, int]
    scored: int
    steps_by_lanes: Mapping[int, int] = MappingProxyType({})

    def hours(
        self,
        step_seconds: Mapping[str, float],
        utterance_seconds: float,
        lanes: int = 1,
        call_seconds: float = 0.0,
    ) -> float:
        """The time that it takes. Methods without a time of their own get naive's.

        Args:
            lanes: How many the steps were timed with.
            call_seconds: The part of a step that lanes share, so that fewer each pay more of it.
        """
        schedule = sum(
            steps * step_seconds.get(method, step_seconds["naive"])
            for method, steps in self.steps.items()
        )
        narrow = sum(
            steps * call_seconds * max(1 / fewer - 1 / lanes, 0)
            for fewer, steps in self.steps_by_lanes.items()
        )
        return (schedule + narrow + self.scored * utterance_seconds) / 3600


def table_work() -> TableWork:
    """Counts the work of the default recipe on the real device 2."""
    schedule, counts = PAPER.schedule, DEVICE_2_UTTERANCES
    methods = parse_methods(",".join([*METHODS, "single", "joint"]), PAPER.parts, schedule, {})
    orderings = parse_orderings("all", list(counts["train"]))
    nodes = prefix_tree(
        sequence
        for m in methods
        for sequence in sequences(m.name, m.describe(), orderings, PAPER_SEEDS)
    )

    def utterances(split: str, tasks: Sequence[str]) -> int:
        return sum(counts[split][task] for task in tasks)

    steps: Counter[str] = Counter()
    steps_by_lanes: Counter[int] = Counter()
    alike = Counter((node.method, len(node.prefix), node.tasks) for node in nodes)
    scored = 0
    for node in nodes:
        batches = schedule.steps_per_epoch(utterances("train", node.tasks))
        steps[node.method] += schedule.epochs * batches
        steps_by_lanes[alike[node.method, len(node.prefix), node.tasks]] += (
            schedule.epochs * batches
        )
        passes = len(node.prefix) if node.method == "tsb" else 1
        held_out = schedule.epochs * utterances("dev", node.tasks)
        scored += passes * (held_out + sum(counts["test"].values()))
    for note in {note for node in nodes for note in ancestry(node)}:
        if STRATEGIES[note.method]().takes_notes:
            steps[note.method] += schedule.steps_per_epoch(utterances("train", note.tasks))
    return TableWork(len(nodes), dict(steps), scored, dict(steps_by_lanes))


class Throughput(NamedTuple):
    """A machine's rates over all lanes. `lanes` and `steps_per_second` are by method."""

    lanes: dict[str, int]
    steps_per_second: dict[str, float]
    scored_per_second: float
    warm_up_seconds: float
    study_hours: float


def measure_throughput(workload: Workload, rounds: int = 3) -> Throughput:
    """Times naive's and GPM's steps and scoring, with the lanes that the study would use."""
    lanes: dict[str, int] = {}
    timings: dict[str, Timing] = {}
    # One method at a time, since each may fill the device's memory.
    for method in ("gpm", "naive"):
        lane = workload.lane(method)
        width, threads = workload.lanes_that_fit(lane, TABLE_LANES), workload.threads_that_fit(lane)
        lanes[method] = width * threads
        timings |= race({method: in_threads(workload.training(lane, width), threads)}, rounds)
    timings |= race({"scoring": in_threads(workload.scoring(lane, width), threads)}, rounds)
    step_seconds = {method: timings[method].seconds for method in lanes}
    few, call_seconds = PAPER_SEEDS, 0.0
    if width > few:
        # First tasks and references have only their seeds for lanes.
        timings |= race({"few": workload.training(lane, few)}, rounds)
        slower = max(timings["few"].seconds - step_seconds["naive"], 0)
        call_seconds = slower / (1 / few - 1 / lanes["naive"])
    return Throughput(
        lanes,
        {method: 1 / seconds for method, seconds in step_seconds.items()},
        1 / timings["scoring"].seconds,
        sum(timing.warm_up_seconds for timing in timings.values()),
        table_work().hours(step_seconds, timings["scoring"].seconds, lanes["naive"], call_seconds),
    )


def describe_devices() -> str:
    """The local devices, in words."""
    return f"{jax.local_device_count()} × {jax.local_devices()[0].device_kind}"
