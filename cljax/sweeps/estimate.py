"""What an experiment would cost, found without training or decoding."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from cljax.runs.spec import extended
from cljax.runs.store import RunStore
from cljax.strategies.base import State
from cljax.sweeps.experiment import Experiment, Plan, plan
from cljax.sweeps.folder import stored_spec
from cljax.train.devices import Hardware, on_one_device, tree_bytes
from cljax.train.feed import Feed
from cljax.train.lineage import Feeds, Lineage
from cljax.train.methods import Method, by_key
from cljax.train.passes import LiveTask
from cljax.train.problem import Problem, Split
from cljax.train.step import Lane
from cljax.train.task import Runner

SCORE_ROW_BYTES = 40


class Estimate(NamedTuple):
    """Counts, and sizes in bytes. What methods note of their tasks comes on top.

    Attributes:
        lane_bytes: The device memory of the largest first training.
        shared_bytes: The device memory of the data pools and of any backbone.
    """

    trainings: int
    trainings_left: int
    steps_left: int
    lane_bytes: int
    shared_bytes: int
    lanes_per_device: int
    cache_bytes: int
    result_bytes: int


def rehearse(planned: Plan, folder: Path) -> list[Lane]:
    """Checks the folder, and sets up each method's first training. It writes nothing."""
    stored_spec(folder)
    extended(folder, planned.spec)
    problem = planned.setup.problem()
    feeds, store = Feeds(problem, Hardware(), planned.parents), RunStore(folder, problem.table)
    return Lineage(problem, by_key(planned.methods), feeds, store).first_lanes(planned.parents)


def _fitted_bytes(method: Method, problem: Problem) -> int:
    """The state of a method without weights, from a fit on one blank utterance of each class."""
    strategy, source = method.strategy, problem.source
    blank = Split(np.arange(2, dtype=np.int32), lambda rows: source.read(0 * rows, strategy.inputs))
    feed, empty = Feed(blank, 2), State({}, {}, {}, {}, {})
    task = LiveTask("", 0, 0, strategy, method.schedule, problem.network, feed, empty)
    return tree_bytes(strategy.finish_task(empty, task))


def estimate(experiment: Experiment, folder: Path, hardware: Hardware) -> Estimate:
    """Sizes an experiment, of which a folder may already hold a part."""
    planned, setup = plan(experiment), experiment.setup
    methods, lanes, problem = by_key(planned.methods), rehearse(planned, folder), setup.problem()
    store, nodes = RunStore(folder, problem.table), list(planned.parents)
    feeds, schedule = Feeds(problem, hardware, nodes), setup.system.schedule
    runner, source = Runner(on_one_device(), problem.network), problem.source
    lane_bytes = max(
        (runner.lane_bytes(x, source.row(x.strategy.inputs)) for x in lanes), default=0
    )
    state_bytes = max((tree_bytes(lane.start) for lane in lanes), default=0)
    pool_bytes = max(
        tree_bytes(source.row(method.strategy.inputs))
        * sum(feeds.of(method, split, None).pool_rows for split in ("train", "dev", "test"))
        for method in methods.values()
    )
    left = [node for node in nodes if not store.finished(node)]
    trained = [n for n in left if not methods[n.method].fitted and not problem.is_given(n)]
    batches = sum(schedule.steps_per_epoch(feeds.sizes[node.tasks]) for node in trained)
    network_bytes, strategies = tree_bytes(problem.network), [m.strategy for m in planned.methods]
    fitted = {
        k: _fitted_bytes(m, problem) for k, m in methods.items() if not m.strategy.uses_weights
    }
    stored_bytes = sum(fitted.get(node.method, state_bytes) for node in nodes)
    return Estimate(
        trainings=len(nodes),
        trainings_left=len(left),
        steps_left=schedule.epochs * batches,
        lane_bytes=lane_bytes,
        shared_bytes=pool_bytes + network_bytes,
        lanes_per_device=max(
            hardware.lanes_per_device(lambda: lane_bytes, network_bytes, state_bytes),
            hardware.side_by_side(lambda: max(lane_bytes, 1)),
        ),
        cache_bytes=setup.system.cache_bytes(setup.corpus, strategies),
        result_bytes=stored_bytes + len(nodes) * SCORE_ROW_BYTES * len(problem.rows("test")),
    )
