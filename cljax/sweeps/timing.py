"""Timing work fairly: compiled first, and in turn with its rivals."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax

from cljax.train.feed import Feed
from cljax.train.step import Lane, begin
from cljax.train.task import Runner


class Job(NamedTuple):
    """Work to time. Both functions return only when their work is done.

    Attributes:
        units: How many steps, utterances or the like one `run` covers.
        warm_up: A shorter call that compiles the same programs, if there is one.
    """

    run: Callable[[], Any]
    units: int = 1
    warm_up: Callable[[], Any] | None = None


class Timing(NamedTuple):
    """The median seconds for one unit, and the seconds of the untimed call that compiled."""

    seconds: float
    warm_up_seconds: float = 0.0


def race(
    jobs: Mapping[str, Job], rounds: int, clock: Callable[[], float] = time.perf_counter
) -> dict[str, Timing]:
    """Times jobs in turn, round after round, so that a machine's drift touches all alike."""

    def seconds(call: Callable[[], Any]) -> float:
        start = clock()
        call()
        return clock() - start

    warm_ups = {name: seconds(job.warm_up or job.run) for name, job in jobs.items()}
    laps = [{name: seconds(job.run) for name, job in jobs.items()} for _ in range(rounds)]
    return {
        name: Timing(statistics.median(lap[name] for lap in laps) / job.units, warm_ups[name])
        for name, job in jobs.items()
    }


def in_threads(job: Job, threads: int) -> Job:
    """Copies of a job, side by side."""

    def run() -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda _: job.run(), range(threads)))

    return Job(run, threads * job.units, job.warm_up)


def training_job(
    runner: Runner, lanes: Sequence[Lane], feed: Feed, brief: Feed | None = None
) -> Job:
    """An epoch of some lanes, after one on `brief` to warm up. A unit is one step of one lane."""
    stacked = runner.stack(lanes)
    progress = runner.layout.stack([jax.device_get(_begin(lanes[0])[0])] * len(lanes))

    def epoch(feed: Feed) -> Callable[[], Any]:
        return lambda: jax.block_until_ready(runner.train_epoch(lanes, stacked, progress, feed, 0))

    steps = lanes[0].schedule.steps_per_epoch(len(feed.split))
    return Job(epoch(feed), len(lanes) * steps, epoch(brief or feed))


_begin = jax.jit(begin)
