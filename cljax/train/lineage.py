"""The state that a node starts from, and the notes that its ancestors left for it."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial

import jax
import numpy as np

from cljax.optim.paths import Tree
from cljax.strategies.base import Entries, State
from cljax.train.devices import Hardware
from cljax.train.feed import Feed
from cljax.train.methods import Method
from cljax.train.passes import LiveTask, in_teams
from cljax.train.plan import Node
from cljax.train.problem import Problem
from cljax.train.step import Lane
from cljax.train.store import Store
from cljax.train.task import Trained

FEEDS_KEPT = 4
NOTHING = State({}, {}, {}, {}, {})


def ancestry(node: Node) -> list[Node]:
    """The earlier prefixes under the node's own method, which is how notes are filed."""
    return [node._replace(prefix=node.prefix[:end]) for end in range(1, len(node.prefix))]


class Feeds:
    """The splits of a sweep, with pools of one size so that all tasks share their programs."""

    def __init__(self, problem: Problem, hardware: Hardware, nodes: Iterable[Node]) -> None:
        self._problem, self._hardware = problem, hardware
        task_sets = {node.tasks for node in nodes}
        self.sizes = {tasks: len(problem.rows("train", tasks)) for tasks in task_sets}
        held_out = [len(problem.rows(problem.selection, tasks)) for tasks in task_sets]
        self._largest_scored = max([len(problem.rows("test")), *held_out])
        self.get = functools.lru_cache(FEEDS_KEPT)(self._feed)

    def _feed(
        self, split: str, tasks: tuple[str, ...] | None, names: tuple[str, ...], batch_size: int
    ) -> Feed:
        rows = self.pool_rows(split, names, batch_size)
        return Feed(self._problem.split(split, tasks, names), rows)

    def pool_rows(self, split: str, names: tuple[str, ...], batch_size: int) -> int:
        """The utterances in each pool of a split."""
        largest = max(self.sizes.values()) if split == "train" else self._largest_scored
        return self._hardware.pool_rows(self._problem.source.row(names), largest, batch_size)

    def of(self, method: Method, split: str, tasks: tuple[str, ...] | None) -> Feed:
        """A split of some tasks, or of all, in the form that a method reads."""
        return self.get(split, tasks, method.strategy.inputs, method.schedule.batch_size)


class _Shelf:
    """The trees that were used last, up to a size."""

    def __init__(self, most_bytes: float) -> None:
        self._free_bytes = most_bytes
        self._trees: dict[Hashable, tuple[Tree, int]] = {}

    def get(self, key: Hashable, load: Callable[[], Tree], *, copy: bool = True) -> Tree:
        """The tree, read only if it is not here. A copy is safe from hooks that edit in place."""
        if key not in self._trees:
            tree = load()
            size = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(tree))
            self._trees[key] = tree, size
            self._free_bytes -= size
        tree, _ = self._trees[key] = self._trees.pop(key)
        while self._free_bytes < 0:
            self._free_bytes += self._trees.pop(next(iter(self._trees)))[1]
        return deepcopy(tree) if copy else tree


class Lineage:
    """Builds nodes' lanes from what the store holds. Missing notes are made when first needed.

    Siblings share the states and notes that were last read, up to `shelf_bytes`.
    """

    def __init__(
        self,
        problem: Problem,
        methods: Mapping[str, Method],
        feeds: Feeds,
        store: Store,
        shelf_bytes: float = 0,
    ) -> None:
        self._shelf = _Shelf(shelf_bytes)
        self._problem, self._methods, self._feeds, self._store = problem, methods, feeds, store
        self._untrained = functools.cache(
            lambda seed: problem.start or problem.network.initialise(seed, problem.source.row(()))
        )

    def task(self, node: Node) -> LiveTask:
        """The node's task, as its strategy sees it."""
        method, has_dev = self._methods[node.method], self._problem.selection == "dev"
        return LiveTask(
            node.prefix[-1],
            len(node.prefix) - 1,
            node.seed,
            method.strategy,
            method.schedule,
            self._problem.network,
            self._feeds.of(method, "train", node.tasks),
            self._untrained(node.seed) if method.base or not method.fitted else NOTHING,
            partial(self._feeds.of, method, "dev", node.tasks) if has_dev else None,
        )

    def stored_as(self, node: Node) -> Node:
        """The node that holds this one's weights: a first task may be another method's."""
        return node._replace(method=self._methods[node.method].key_at(len(node.prefix)))

    def borrowed(self, node: Node) -> Node | None:
        """The training that a closed-form method's node is fitted on."""
        base = self._methods[node.method].base
        return self.stored_as(node._replace(method=base.key)) if base else None

    def fit(self, node: Node) -> Trained:
        """A node that takes no steps: a published detector, or a closed-form method's memory."""
        borrowed, fitted = self.borrowed(node), self._methods[node.method].fitted
        if fitted is None:
            return Trained(self._untrained(node.seed), 0, [])
        trained = self._store.load_trained(borrowed) if borrowed else Trained(NOTHING, 0, [])
        state = trained.state
        for parent in ancestry(node)[-1:]:
            state = state._replace(memory=self._store.load_state(parent).memory | state.memory)
        return trained._replace(state=fitted.finish_task(state, self.task(node)))

    def lane(self, node: Node) -> Lane:
        """The node's training, ready to start."""
        earlier = ancestry(node)
        notes = self._notes(earlier)
        task = self.task(node)
        state = self._state(earlier[-1]) if earlier else task.untrained
        state = task.strategy.start_task(state, task)
        return task.lane(_recalling(state, notes, task))

    def first_lanes(self, nodes: Iterable[Node]) -> list[Lane]:
        """One first training of each method among the nodes."""
        firsts = {node.method: node for node in nodes if len(node.prefix) == 1}
        return [
            self.lane(node) for node in firsts.values() if not self._methods[node.method].fitted
        ]

    def possible_notes(self, trainings: Sequence[Node]) -> set[Node]:
        """Every note that could be made once these nodes are trained."""
        notes = {note for node in trainings for note in (*ancestry(node), node)}
        # In a run of one task, a method may have no node but another method's first one.
        for key in self._methods.keys() - {node.method for node in trainings}:
            first = self._methods[key].key_at(1)
            notes |= {node._replace(method=key) for node in trainings if node.method == first}
        return notes

    def ensure_note(self, node: Node) -> None:
        """Makes and stores a trained node's note, unless it is there."""
        self.ensure_notes([node], 1)

    def ensure_notes(self, nodes: Iterable[Node], width: int) -> None:
        """The same for many, whose passes over a task run `width` at a time."""
        for part in self._missing(nodes, width):
            self._make_notes(part, width)

    def preparations(self, nodes: Iterable[Node], width: int) -> list[Callable[[], object]]:
        """The steps that make these nodes' lanes quick to build, where their parents are done."""
        parents = {parent for node in nodes for parent in ancestry(node)[-1:]}
        done = [parent for parent in sorted(parents) if self.trained(parent)]
        notes = [partial(self._make_notes, part, width) for part in self._missing(done, width)]
        return [*notes, *(partial(self._read, parent) for parent in done)]

    def trained(self, node: Node) -> bool:
        """Whether the store holds a node's weights."""
        stored = self.stored_as(node)
        return self._store.finished(stored) and not self._store.failed(stored)

    def _missing(self, nodes: Iterable[Node], width: int) -> list[tuple[Node, ...]]:
        alike = defaultdict(list)
        for node in dict.fromkeys(nodes):
            strategy = self._methods[node.method].strategy
            if strategy.takes_notes and not self._store.has_note(node):
                alike[node.tasks, len(node.prefix), jax.tree.structure(strategy)].append(node)
        return [part for each in alike.values() for part in itertools.batched(each, width)]

    def _read(self, node: Node) -> None:
        self._state(node)
        if not self._methods[node.method].strategy.bulky_notes:
            self._notes([*ancestry(node), node])

    def _state(self, node: Node) -> State:
        stored = self.stored_as(node)
        return self._shelf.get(("state", stored), partial(self._store.load_state, stored))

    def _notes(self, nodes: Sequence[Node]) -> list[Entries]:
        def note(node: Node) -> Entries:
            if not self._methods[node.method].strategy.takes_notes:
                return {}
            if self._store.has_note(node):
                return self._shelved_note(node, partial(self._store.load_note, node))
            return self._make_note(node, self.task(node), self._state(node))

        return [note(node) for node in nodes]

    def _shelved_note(self, node: Node, load: Callable[[], Entries]) -> Entries:
        bulky = self._methods[node.method].strategy.bulky_notes
        return self._shelf.get(("note", node), load, copy=not bulky)

    def _make_notes(self, nodes: Sequence[Node], width: int) -> None:
        states = [self._state(node) for node in nodes]
        tasks = in_teams(list(zip(map(self.task, nodes), states, strict=True)), width)
        for node, task, state in zip(nodes, tasks, states, strict=True):
            if not self._store.has_note(node):
                self._make_note(node, task, state)

    def _make_note(self, node: Node, task: LiveTask, state: State) -> Entries:
        note = task.strategy.note(_recalling(state, self._notes(ancestry(node)), task), task)
        self._store.save_note(node, note)
        return self._shelved_note(node, lambda: note)


def _recalling(state: State, notes: list[Entries], task: LiveTask) -> State:
    return state._replace(notes=task.strategy.recall(notes, task.shared(state)))
