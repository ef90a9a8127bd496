"""The bytes that a method keeps, and the time that its inference takes."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.interpreters.partial_eval import dce_jaxpr

from cljax.diagnostics.cases import METHOD, Case, Examined, mean_by
from cljax.diagnostics.ranks import unpadded
from cljax.optim.paths import Tree
from cljax.strategies.base import State, Strategy
from cljax.sweeps.timing import Job, race
from cljax.train.devices import tree_bytes
from cljax.train.problem import Network

TIMED_UTTERANCES = 64
TIMING_SECONDS = 5.0
FEWEST_ROUNDS, MOST_ROUNDS = 3, 31
INFERENCE, NEXT_TASK, NOTES = "Inference (bytes)", "Next task (bytes)", "Of which notes (bytes)"
TIME = "Inference time (× plain)"
NOTE = (
    "After the last task. Inference is the arrays that scoring reads; the next task needs the "
    "whole checkpoint and the notes. A frozen backbone counts in the time, not in the bytes. Times "
    "are medians over interleaved rounds, against one plain detector on this machine."
)


def inference_bytes(strategy: Strategy, network: Network, state: State, row: Tree) -> int:
    """The size of the state's arrays on which the logits depend."""
    inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), row)

    def logits(state: State, network: Network, inputs: Tree) -> jax.Array:
        return strategy.forward(network, state, inputs, None)[0].logits

    _, used = dce_jaxpr(jax.make_jaxpr(logits)(state, network, inputs).jaxpr, [True])
    return tree_bytes(list(itertools.compress(jax.tree.leaves(state), used)))


def measure(run: Examined, case: Case) -> Iterator[dict[str, Any]]:
    """The sizes after the last task."""
    strategy, state = case.method.strategy, case.states[-1]
    row = run.problem.source.row(strategy.inputs)
    note_bytes = tree_bytes(unpadded(case.recalled(len(case.notes))))
    yield {
        INFERENCE: inference_bytes(strategy, run.problem.network, state, row),
        NEXT_TASK: tree_bytes(state) + note_bytes,
        NOTES: note_bytes,
    }


def _scoring(run: Examined, strategy: Strategy, state: State) -> Job:
    """Scores some test utterances of all tasks, starting from their waveforms."""
    system, runner = run.plan.setup.system, run.runner
    size, everything = system.schedule.batch_size, run.problem.rows("test")
    batches = -(-TIMED_UTTERANCES // size)
    rows = everything[np.linspace(0, len(everything) - 1, batches * size).astype(int)]
    feed = run.feed(rows, strategy.inputs, size, len(rows))
    strategies, states = runner.layout.stack([(jax.tree.map(np.float32, strategy), state)])
    clips = np.zeros((len(rows), *system.preprocessing.shape), np.float32)

    def score() -> None:
        # Training reads a backbone's results from a cache, but a new recording has none.
        system.inputs(clips, strategy.inputs, runner.network.constants)
        jax.block_until_ready(runner.score(strategies, states, feed, size))

    return Job(score)


def relative_times(run: Examined, finals: Mapping[str, tuple[Strategy, State]]) -> dict[str, float]:
    """Each method's time for inference, over that of one plain detector."""
    plain = Strategy(), run.problem.network.initialise(0, run.problem.source.row(()))
    jobs = {name: _scoring(run, *own) for name, own in {"": plain, **finals}.items()}
    lap_seconds = sum(timing.seconds for timing in race(jobs, 1).values())
    timings = race(jobs, int(np.clip(TIMING_SECONDS / lap_seconds, FEWEST_ROUNDS, MOST_ROUNDS)))
    return {name: timings[name].seconds / timings[""].seconds for name in finals}


def summarise(rows: pd.DataFrame, times: Mapping[str, float]) -> pd.DataFrame:
    """Each method's mean sizes, and its time."""
    means = mean_by(rows, []).round().astype(dict.fromkeys((INFERENCE, NEXT_TASK, NOTES), int))
    return means.assign(**{TIME: means[METHOD].map(times)})
