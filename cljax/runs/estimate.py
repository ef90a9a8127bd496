"""What an experiment would cost, found without training or decoding."""

from pathlib import Path
from typing import NamedTuple

import jax

from cljax.runs.config import extend
from cljax.runs.experiment import Experiment, Plan, notes_to_keep, plan, stored_config
from cljax.runs.store import RunStore
from cljax.train.devices import Hardware, tree_bytes
from cljax.train.lineage import Feeds, Lineage, ancestry
from cljax.train.methods import by_key
from cljax.train.plan import Node
from cljax.train.problem import Problem
from cljax.train.step import Lane
from cljax.train.sweep import Keeping
from cljax.train.task import Runner

SCORE_ROW_BYTES = 40


class Estimate(NamedTuple):
    """Counts, and sizes in bytes.

    Attributes:
        lane_bytes: The device memory of the largest training.
        shared_bytes: The device memory of the data pools and of any backbone.
        note_bytes: About the most that is held in notes at one time.
    """

    trainings: int
    trainings_left: int
    steps_left: int
    lane_bytes: int
    shared_bytes: int
    lanes_per_device: int
    cache_bytes: int
    result_bytes: int
    note_bytes: int


def rehearse(planned: Plan, problem: Problem, folder: Path) -> list[Lane]:
    """Sets up each method's first training, which raises if the method cannot have this model."""
    feeds, store = Feeds(problem, Hardware(), planned.parents), RunStore(folder, problem.table)
    return Lineage(problem, by_key(planned.methods), feeds, store).first_lanes(planned.parents)


def estimate(
    experiment: Experiment, folder: Path, hardware: Hardware, keeping: Keeping
) -> Estimate:
    """Sizes an experiment, of which a folder may already hold a part. It writes nothing."""
    planned, problem = plan(experiment), experiment.benchmark.sketch()
    config = extend(folder, stored_config(folder), planned.identity, planned.request)
    methods, lanes = by_key(planned.methods), rehearse(planned, problem, folder)
    store, nodes = RunStore(folder, problem.table), list(planned.parents)
    feeds = Feeds(problem, hardware, nodes)
    training = experiment.benchmark.training

    def batches(node: Node) -> int:
        return training.steps_per_epoch(feeds.sizes[node.tasks])

    runner = Runner(Hardware(split_batches=False).layout(1, training.batch_size), problem.network)
    step_bytes = max(
        (runner.lane_bytes(x, problem.source.row(x.strategy.inputs)) for x in lanes), default=0
    )
    sizes = [leaf.size for lane in lanes[:1] for leaf in jax.tree.leaves(lane.start.params)]

    def note_bytes(node: Node) -> int:
        method = methods[node.method]
        return 0 if method.fitted else method.strategy.note_bytes(sizes, batches(node))

    def fitted_bytes(node: Node) -> int:
        fitted = methods[node.method].fitted
        return fitted.memory_bytes(sizes, len(node.prefix)) if fitted else 0

    lane_bytes = step_bytes + max(sum(map(note_bytes, ancestry(node))) for node in nodes)
    notes = {note for node in nodes for note in ancestry(node)}
    # A bulky note that only one last task needs lives no longer than that training.
    brief, keeping = max(len(node.prefix) for node in nodes) - 1, notes_to_keep(keeping, config)
    kept = set(filter(keeping.keeps, notes | set(nodes)))
    notes = kept | {
        n for n in notes if len(n.prefix) < brief or not methods[n.method].strategy.bulky_notes
    }
    pool_bytes = max(
        tree_bytes(problem.source.row(method.strategy.inputs))
        * sum(feeds.of(method, split, None).pool_rows for split in ("train", "dev", "test"))
        for method in methods.values()
    )
    left = [node for node in nodes if not store.finished(node)]
    state_bytes = max((tree_bytes(jax.tree.leaves(lane.start)) for lane in lanes), default=0)
    # Directions skip the host, and are on the device twice: alone, and stacked.
    skips = any(method.strategy.direction_notes for method in methods.values())
    recalled_bytes = lane_bytes - step_bytes
    width = hardware.lanes_per_device(
        lambda: lane_bytes + skips * recalled_bytes,
        tree_bytes(problem.network),
        state_bytes + (not skips) * recalled_bytes,
    )
    return Estimate(
        trainings=len(nodes),
        trainings_left=len(left),
        steps_left=training.epochs * sum(batches(n) for n in left if not methods[n.method].fitted),
        lane_bytes=lane_bytes,
        shared_bytes=pool_bytes + tree_bytes(problem.network),
        lanes_per_device=width,
        cache_bytes=experiment.benchmark.cache_bytes(planned.methods),
        result_bytes=len(nodes) * (state_bytes + SCORE_ROW_BYTES * len(problem.rows("test")))
        + sum(map(fitted_bytes, nodes)),
        note_bytes=sum(map(note_bytes, notes)) + width * max(map(note_bytes, nodes)),
    )
