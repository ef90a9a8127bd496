"""The finished sequences that diagnostics look at, and a sample of their data."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property

import jax
import numpy as np
import pandas as pd

from cljax.runs.layout import RunPaths
from cljax.runs.store import RunStore, read_outcome
from cljax.strategies.base import Entries, State
from cljax.sweeps.experiment import Plan
from cljax.train.devices import Hardware
from cljax.train.feed import Feed
from cljax.train.lineage import Feeds, Lineage
from cljax.train.methods import Method, by_key
from cljax.train.passes import LiveTask
from cljax.train.plan import REFERENCES, Node, TaskSequence
from cljax.train.problem import Problem, Rows, Split
from cljax.train.task import Runner

METHOD, SEQUENCES = "Method", "Sequences"


@dataclasses.dataclass(frozen=True)
class Case:
    """One method's finished sequence.

    Attributes:
        states: After each task.
        notes: Of each task.
        last_task: As the method that trained on it saw it.
    """

    method: Method
    sequence: TaskSequence
    states: list[State]
    notes: list[Entries]
    last_task: LiveTask

    def recalled(self, tasks: int) -> Entries:
        """What the method makes of the first tasks' notes, for learning the next one."""
        shared = self.last_task.shared(self.states[tasks - 1])
        return self.last_task.strategy.recall(self.notes[:tasks], shared)


class _NotesInMemory(RunStore):
    """Holds the notes that have to be made again, so that the run folder stays as it is."""

    @cached_property
    def _made(self) -> dict[Node, Entries]:
        return {}

    def has_note(self, node: Node) -> bool:
        return node in self._made or super().has_note(node)

    def save_note(self, node: Node, note: Entries) -> None:
        self._made[node] = note

    def load_note(self, node: Node) -> Entries:
        return self._made[node] if node in self._made else super().load_note(node)


@dataclasses.dataclass(frozen=True, eq=False)
class Examined:
    """A run folder with its plan and its data."""

    paths: RunPaths
    plan: Plan
    problem: Problem
    hardware: Hardware

    @cached_property
    def feeds(self) -> Feeds:
        return Feeds(self.problem, self.hardware, self.plan.parents)

    @cached_property
    def runner(self) -> Runner:
        """One lane on one device."""
        layout = Hardware(split_batches=False).layout(1, 1)
        return Runner(layout, jax.device_put(self.problem.network, layout.everywhere))

    def choose(self, most: int) -> list[tuple[Method, TaskSequence]]:
        """Some finished sequences of each method: the same for all, unless one diverged."""
        sequences = self.plan.spec.sequences
        pairs = sorted({(c.ordering, c.seed) for c in sequences if c.name not in REFERENCES})
        turn = dict(zip(pairs, np.random.default_rng(0).permutation(len(pairs)), strict=True))
        chosen = []
        for method in (m for m in self.plan.methods if m.name not in REFERENCES):
            own = (sequence for sequence in sequences if sequence.name == method.name)
            finished = filter(self._finished, sorted(own, key=lambda c: turn[c.ordering, c.seed]))
            chosen += [
                (method, sequence) for _, sequence in zip(range(most), finished, strict=False)
            ]
        return chosen

    def _finished(self, sequence: TaskSequence) -> bool:
        outcome = read_outcome(self.paths, sequence.nodes()[-1])
        return outcome is not None and "failure" not in outcome

    def open(self, method: Method, sequence: TaskSequence) -> Case:
        """Reads a sequence's states and notes. Notes that were not kept are made again."""
        store = _NotesInMemory(self.paths.root, self.problem.table)
        lineage = Lineage(self.problem, by_key(self.plan.methods), self.feeds, store)
        trained = method.base or method
        own = [node._replace(method=trained.key) for node in sequence.nodes()]
        notes: list[Entries] = [{} for _ in own]
        if trained.strategy.takes_notes:
            lineage.ensure_note(own[-1])
            notes = [store.load_note(node) for node in own]
        states = [store.load_state(node) for node in sequence.nodes()]
        return Case(method, sequence, states, notes, lineage.task(own[-1]))

    def feed(self, rows: Rows, names: Sequence[str], batch_size: int, most: int) -> Feed:
        """Some rows of the corpus. Feeds of one `most` share their compiled programs."""
        source, inputs = self.problem.source, tuple(names)
        labels = self.problem.table["label"].to_numpy()[rows].astype(np.int32)
        split = Split(labels, lambda positions: source.read(rows[positions], inputs))
        return Feed(split, self.hardware.pool_rows(source.row(inputs), most, batch_size))


def mean_by(rows: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Means by method and keys, with the number of sequences behind each.

    The `SEQUENCES` column of `rows` numbers the sequence that a row comes from.
    """
    groups = rows.groupby([METHOD, *keys], sort=False)
    means = groups.mean(numeric_only=True)
    return means.assign(**{SEQUENCES: groups[SEQUENCES].nunique()}).reset_index()
