"""Choosing the form of convolution that is faster on the accelerator at hand.

How near cuDNN's grouped convolutions come to the memory's speed differs from card to card.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cljax.data.cache import build_once, cache_entry
from cljax.models.compute import Compute, on_cpu
from cljax.strategies.base import Strategy
from cljax.sweeps.timing import race, training_job
from cljax.train.calls import lanes_that_fit
from cljax.train.devices import Hardware, is_out_of_memory, on_one_device, tree_bytes
from cljax.train.feed import Feed
from cljax.train.passes import LiveTask
from cljax.train.plan import Node
from cljax.train.problem import Network, Problem, Split
from cljax.train.schedule import Schedule
from cljax.train.task import Runner
from cljax.version import versions

FORMS = ("native", "product")
TIMED_STEPS = 4
# About ten minutes of M-ALRAD on the fastest cards. The trial compiles two programs for nothing.
LEAST_TRAINED_UTTERANCES = 8_000_000


def with_faster_form(
    problem: Problem, schedule: Schedule, pending: Sequence[Node], hardware: Hardware
) -> Problem:
    """The problem with the form that this device is known to run faster, or is found to.

    Nothing changes on a CPU, for a model whose form is given, or if an unknown device has too
    little training ahead to repay the trial.
    """
    compute = getattr(problem.network.module, "compute", None)
    if on_cpu() or not isinstance(compute, Compute) or compute.convolution or not pending:
        return problem
    row, device = problem.source.row(()), jax.local_devices()[0].device_kind
    key = repr([device, versions("jaxlib"), problem.network.module, row, schedule.batch_size])
    uses = Counter(node.tasks for node in pending)
    sizes = [count * len(problem.rows("train", tasks)) for tasks, count in uses.items()]
    brief = schedule.epochs * sum(sizes) < LEAST_TRAINED_UTTERANCES
    if brief and not cache_entry("tuned", key).is_dir():
        return problem

    def try_both(folder: Path) -> None:
        lanes = max(Counter((n.method, len(n.prefix), n.tasks) for n in pending).values())
        seconds = {f: _step_seconds(_in_form(problem, f), schedule, lanes, hardware) for f in FORMS}
        (folder / "form").write_text(min(FORMS, key=seconds.__getitem__))

    return _in_form(problem, (build_once("tuned", key, try_both) / "form").read_text())


def _in_form(problem: Problem, form: str) -> Problem:
    module: Any = problem.network.module
    module = module.clone(compute=dataclasses.replace(module.compute, convolution=form))
    return dataclasses.replace(problem, network=Network(module, problem.network.constants))


def _step_seconds(problem: Problem, schedule: Schedule, lanes: int, hardware: Hardware) -> float:
    """The time of one lane's plain step on noise, among as many lanes as a sweep would take."""
    network, row, rng = problem.network, problem.source.row(()), np.random.default_rng(0)
    rows = TIMED_STEPS * schedule.batch_size

    def noise(places: np.ndarray) -> Any:
        return jax.tree.map(lambda x: rng.normal(size=(len(places), *x.shape)).astype(x.dtype), row)

    feed = Feed(Split(np.arange(rows, dtype=np.int32) % 2, noise), rows)
    untrained = network.initialise(0, row)
    lane = LiveTask("noise", 0, 0, Strategy(), schedule, network, feed, untrained).lane(untrained)
    try:
        alone = Runner(on_one_device(), network)
        fit = lanes_that_fit(
            hardware, lane, lambda: alone.lane_bytes(lane, row), tree_bytes(network)
        )
        lanes = min(lanes, fit * jax.local_device_count())
        layout = hardware.layout(lanes, schedule.batch_size)
        runner = Runner(layout, jax.device_put(network, layout.everywhere))
        return race({"": training_job(runner, [lane] * lanes, feed)}, rounds=3)[""].seconds
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return math.inf
