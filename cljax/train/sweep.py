"""Training every node of a plan that a store does not hold yet."""

import contextlib
import dataclasses
import itertools
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from cljax.errors import InputError
from cljax.strategies.base import Strategy
from cljax.train.calls import Calls, Ready
from cljax.train.crew import Crew
from cljax.train.devices import Hardware, Layout, is_out_of_memory, on_one_device, tree_bytes
from cljax.train.lineage import Feeds, Lineage, ancestry
from cljax.train.mappings import drop_programs_if_crowded
from cljax.train.methods import Method, by_key
from cljax.train.passes import in_teams
from cljax.train.plan import Node, Ordering, share_out, whole_trees
from cljax.train.problem import Problem
from cljax.train.step import Lane, Scored
from cljax.train.store import Hosts, Store
from cljax.train.task import Runner, Snapshot, Trained, diverged

ON_ONE_HOST = Hosts()
PASS_LANES = 10
# How far ahead notes are made and states are read. Bulky notes wait on the disk.
PREPARED_NODES = 32


@dataclasses.dataclass(frozen=True)
class Keeping:
    """What a sweep stores besides results.

    Attributes:
        all_notes: Make every node's note and keep it, even if no training needs it.
        snapshot_seconds: The least time between two snapshots of an unfinished task.
        noted: An ordering whose notes at seed 0 are kept anyway, for updating its detector.
    """

    all_notes: bool = False
    snapshot_seconds: float = 60.0
    noted: Ordering = ()

    def keeps(self, note: Node) -> bool:
        """Whether a note is made and kept even if no training needs it."""
        return self.all_notes or (note.seed, note.prefix) == (0, self.noted[: len(note.prefix)])


class Sweep:
    """Trains a prefix tree level by level. Nodes that learn one task together are lanes."""

    def __init__(
        self,
        problem: Problem,
        methods: Sequence[Method],
        parents: Mapping[Node, Node | None],
        store: Store,
        hardware: Hardware = Hardware(),  # noqa: B008
        keeping: Keeping = Keeping(),
        hosts: Hosts = ON_ONE_HOST,
    ) -> None:
        self._problem, self._parents, self._store = problem, parents, store
        self._hardware, self._keeping, self._hosts = hardware, keeping, hosts
        self._methods = by_key(methods)
        self._feeds = Feeds(problem, hardware, parents)
        self._lineage = Lineage(problem, self._methods, self._feeds, store, hardware.shelf_bytes())
        self._calls = Calls(hardware, self._lane_bytes, tree_bytes(problem.network))
        alike = Counter((self._place_in_queue(node), node.method) for node in parents)
        self._most_alike = max(alike.values(), default=1)
        self._in_company = Counter(map(self._place_in_queue, parents))
        self._runner: Runner | None = None
        self._work_left: dict[Node, int] = {}
        self._waiting: Counter[Node] = Counter()
        self._report: Callable[[], None] = lambda: None

    def work(self, node: Node) -> int:
        """A node's steps. A closed-form fit counts as one epoch."""
        method = self._methods[node.method]
        epochs = 1 if method.fitted or self._problem.is_given(node) else method.schedule.epochs
        return epochs * method.schedule.steps_per_epoch(self._feeds.sizes[node.tasks])

    def pending(self) -> list[Node]:
        """The nodes that are neither finished nor cut off by a failure."""
        return [n for n in self._parents if not self._store.finished(n) and not self._cut_off(n)]

    def run(self, on_progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        """Trains this host's share of the pending nodes, counting steps. Waits for the others."""
        fits, pending = self._fits_and_trainings(self.pending())
        # A method that cannot work with this model says so now, not after others have trained.
        self._lineage.first_lanes(pending)
        self._hosts.wait("planned")
        host_of = share_out(pending, self.work, self._hosts.size)
        mine = [node for node in pending if host_of[node] == self._hosts.rank]
        fits = whole_trees(fits, *self._hosts)
        self._work_left = {node: self.work(node) for node in mine + fits}
        self._waiting = Counter(note for node in pending for note in ancestry(node))
        total = sum(self._work_left.values())
        reporting = threading.Lock()

        def report() -> None:
            with reporting:
                on_progress(total - sum(self._work_left.values()), total)

        self._report = report
        report()

        for node in filter(self._problem.is_given, mine):
            self._fit(node)
        self._train([n for n in mine if len(n.prefix) == 1 and not self._problem.is_given(n)])
        self._meet("first tasks")
        if self._hosts.size > 1:
            # Several hosts may need a first task's note, and only one may write it.
            self._take_notes([note for note in self._waiting if len(note.prefix) == 1])
            self._meet("first notes")
        self._train([node for node in mine if len(node.prefix) > 1])
        self._meet("later tasks")
        for node in sorted(fits, key=self._place_in_queue):
            self._fit(node)
        self._meet("fits")
        self._settle_notes()

    def score(self, method: Method, node: Node, split: str, tasks: tuple[str, ...]) -> Scored:
        """Scores a split of some tasks with a finished node's stored state."""
        size, state = method.schedule.batch_size, self._store.load_state(node)
        strategy = jax.tree.map(np.float32, method.strategy)
        drop_programs_if_crowded()
        runner = self._on(self._hardware.layout(1, size))
        return runner.evaluate([strategy], [state], self._feeds.of(method, split, tasks), size)[0]

    def _settle_notes(self) -> None:
        """Makes the notes that are to be kept, and drops the bulky ones that are not."""
        every_note = self._lineage.possible_notes(self._fits_and_trainings(list(self._parents))[1])
        for depth in sorted({len(note.prefix) for note in every_note}):
            level = [note for note in every_note if len(note.prefix) == depth]
            self._take_notes([note for note in level if self._keeping.keeps(note)])
            for note in self._my_turn(level):
                self._release(note)
            self._meet("notes")

    def _fits_and_trainings(self, nodes: list[Node]) -> tuple[list[Node], list[Node]]:
        fits = [node for node in nodes if self._methods[node.method].fitted]
        return fits, [node for node in nodes if not self._methods[node.method].fitted]

    def _fit(self, node: Node) -> None:
        method, borrowed = self._methods[node.method], self._lineage.borrowed(node)
        if self._cut_off(node):
            pass
        elif borrowed and self._store.failed(borrowed):
            self._store.save_failure(node, [], f"its training, by {borrowed.method}, diverged")
        else:
            drop_programs_if_crowded()
            self._problem.source.hold(node.tasks, method.strategy.inputs)
            alone = self._hardware.layout(1, method.schedule.batch_size)
            self._conclude([node], [self._lineage.fit(node)], self._on(alone))
        del self._work_left[node]
        self._report()

    def _meet(self, name: str) -> None:
        self._store.flush()
        self._hosts.wait(name)

    def _my_turn(self, notes: Sequence[Node]) -> list[Node]:
        noted = sorted(n for n in notes if self._methods[n.method].strategy.takes_notes)
        return noted[self._hosts.rank :: self._hosts.size]

    def _take_notes(self, notes: Sequence[Node]) -> None:
        trained = filter(self._lineage.trained, self._my_turn(notes))
        self._lineage.ensure_notes(trained, self._pass_width())

    def _pass_width(self) -> int:
        """The lanes of a pass over a task. Passes are brief, so one width serves them all."""
        if not self._hardware.vectorised:
            return 1
        return min(PASS_LANES, self._most_alike, self._calls.fewest_fitting or 1)

    def _release(self, note: Node) -> None:
        if self._methods[note.method].strategy.bulky_notes and not self._keeping.keeps(note):
            self._store.drop_note(note)

    def _cut_off(self, node: Node) -> bool:
        parent = self._parents[node]
        return parent is not None and (self._store.failed(parent) or self._cut_off(parent))

    def _train(self, nodes: Sequence[Node]) -> None:
        groups: dict[Hashable, list[Node]] = {}
        for node in sorted(nodes, key=self._place_in_queue):
            strategy = self._methods[node.method].strategy
            key = self._place_in_queue(node), jax.tree.structure(strategy)
            groups.setdefault(key, []).append(node)
        depth, place = 0, None
        with Crew() as crew, _explaining_memory():
            for group, following in itertools.pairwise([*groups.values(), []]):
                if place != (place := self._place_in_queue(group[0])):
                    crew.finish()  # The next task may need these results, or their inputs' room.
                if depth != (depth := len(group[0].prefix)):
                    self._note_parents([node for node in nodes if len(node.prefix) == depth])
                names = self._methods[group[0].method].strategy.inputs
                drop_programs_if_crowded()
                self._problem.source.hold(group[0].tasks, names)
                self._train_group(group, following, crew)
            crew.finish()

    def _note_parents(self, nodes: Sequence[Node]) -> None:
        """Takes small notes early, while the source may still hold the tasks they are about."""
        small = [node for node in nodes if not self._methods[node.method].strategy.bulky_notes]
        parents = [p for node in small if not self._cut_off(node) for p in ancestry(node)[-1:]]
        self._lineage.ensure_notes(parents, self._pass_width())

    def _place_in_queue(self, node: Node) -> Any:
        return len(node.prefix), node.tasks, self._methods[node.method].strategy.inputs

    def _train_group(self, group: Sequence[Node], following: Sequence[Node], crew: Crew) -> None:
        """Trains nodes that learn one task with one kind of strategy."""
        waiting = deque(group)

        def lanes() -> Iterator[Ready]:
            while waiting:
                if self._pass_width() > 1 and (len(group) - len(waiting)) % PREPARED_NODES == 0:
                    for prepare in self._preparations(waiting):
                        prepare()
                if self._cut_off(node := waiting.popleft()):
                    self._close(node)
                else:
                    yield Ready(node, self._lineage.lane(node), self._store.load_snapshot(node))

        for call in self._calls.form(lanes(), len(group)):
            nodes = [ready.node for ready in call]
            fitted = self._train_within_memory(call, waiting or following, crew)
            call.clear()  # Or its lanes would stay in memory while the next call fills.
            if not fitted:
                self._train_group(nodes, waiting or following, crew)

    def _preparations(self, nodes: Iterable[Node]) -> list[Callable[[], object]]:
        coming = itertools.islice(nodes, PREPARED_NODES)
        return self._lineage.preparations(coming, self._pass_width())

    def _lane_bytes(self, lane: Lane) -> int:
        names, size = lane.strategy.inputs, lane.schedule.batch_size
        row, rows = self._problem.source.row(names), self._feeds.pool_rows("train", names, size)
        return self._on(on_one_device()).lane_bytes(lane, row, rows)

    def _on(self, layout: Layout) -> Runner:
        if self._runner is None or self._runner.layout != layout:
            self._runner = None  # Frees the last copy of a backbone before making the next.
            self._runner = Runner(layout, jax.device_put(self._problem.network, layout.everywhere))
        return self._runner

    def _train_within_memory(self, call: list[Ready], coming: Iterable[Node], crew: Crew) -> bool:
        """False if the call did not fit, and its nodes need narrower ones."""
        try:
            self._train_together(call, coming, crew)
        except Exception as error:
            if not is_out_of_memory(error) or len(call) == 1:
                raise
            self._calls.halve(call)
            return False
        return True

    def _train_together(self, call: list[Ready], coming: Iterable[Node], crew: Crew) -> None:
        nodes, method = [ready.node for ready in call], self._methods[call[0].node.method]
        lanes, resumed = [ready.lane for ready in call], [r.snapshot for r in call if r.snapshot]
        train = self._feeds.of(method, "train", nodes[0].tasks)
        held_out = self._feeds.of(method, self._problem.selection, nodes[0].tasks)
        most = 1
        if self._in_company[self._place_in_queue(nodes[0])] > 1:
            row_bytes = tree_bytes(self._problem.source.row(method.strategy.inputs))
            most = self._calls.side_by_side(lanes[0], train.pool_rows * row_bytes)
        runner = dataclasses.replace(self._on(self._calls.layout(call)), stopped=crew.stopped)
        # The host is idle while an accelerator trains. A lone lane may need all of its memory.
        ahead = self._preparations(coming) if self._hardware.vectorised and len(call) > 1 else []
        epochs, saved_at = method.schedule.epochs, time.monotonic()

        def after_epoch(done: int, snapshots: Callable[[], list[Snapshot]]) -> None:
            nonlocal saved_at
            if time.monotonic() - saved_at >= self._keeping.snapshot_seconds:
                for node, snapshot in zip(nodes, snapshots(), strict=True):
                    self._store.save_snapshot(node, snapshot)
                saved_at = time.monotonic()
            self._work_left.update({n: self.work(n) * (epochs - done) // epochs for n in nodes})
            self._report()

        def work() -> list[Trained]:
            with _meanwhile(ahead):
                return runner.train_task(lanes, train, held_out, resumed, after_epoch)

        def then(results: list[Trained]) -> None:
            self._conclude(nodes, self._finish(nodes, results), runner)
            for node in nodes:
                self._close(node)

        crew.start(work, then, most)

    def _conclude(self, nodes: list[Node], results: list[Trained], runner: Runner) -> None:
        """Scores and stores nodes of one shape that learned one task."""
        method, states = self._methods[nodes[0].method], [result.state for result in results]
        size = method.schedule.batch_size
        strategies = jax.tree.map(np.float32, [self._methods[n.method].strategy for n in nodes])

        def scored(split: str, tasks: tuple[str, ...] | None) -> list[Scored]:
            return runner.evaluate(strategies, states, self._feeds.of(method, split, tasks), size)

        devs: Sequence[Scored | None] = [None] * len(nodes)
        if self._problem.selection == "dev" and self._feeds.sizes[nodes[0].tasks]:
            devs = [result.held_out for result in results]
            # Training has scored the dev set, unless it was resumed or its state has changed since.
            if not all(devs) or type(method.strategy).finish_task is not Strategy.finish_task:
                devs = scored("dev", nodes[0].tasks)
        for node, result, dev, test in zip(nodes, results, devs, scored("test", None), strict=True):
            history = result.history
            if diverged(history):
                epoch = next(e for e, figures in enumerate(history) if diverged([figures]))
                cause = f"a loss or a held-out score was not finite in epoch {epoch}"
                self._store.save_failure(node, history[: epoch + 1], cause)
            elif not all(np.isfinite(np.asarray(x.logits)).all() for x in (dev, test) if x):
                self._store.save_failure(node, history, "a dev or test score was not finite")
            else:
                earlier = [self._lineage.stored_as(parent) for parent in ancestry(node)]
                self._store.save_result(node, result, test, dev, earlier)

    def _finish(self, nodes: list[Node], results: list[Trained]) -> list[Trained]:
        members = [(self._lineage.task(n), r.state) for n, r in zip(nodes, results, strict=True)]
        return [
            result._replace(state=task.strategy.finish_task(result.state, task))
            for task, result in zip(in_teams(members, self._pass_width()), results, strict=True)
        ]

    def _close(self, node: Node) -> None:
        del self._work_left[node]
        self._waiting.subtract(ancestry(node))
        for note in ancestry(node):
            if self._waiting[note] == 0:
                self._release(note)
        self._report()


@contextlib.contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            "Training does not fit the device's memory. Try `recompute=True`, `lanes=1` or a "
            "smaller `memory_gb=`, which keep what has finished, or `precision=bfloat16` with a "
            "new `out=`."
        ) from error


@contextlib.contextmanager
def _meanwhile(steps: Sequence[Callable[[], object]]) -> Iterator[None]:
    """Runs steps in a thread during the block.

    A step that finds the device's memory full is left to whoever needs its result.
    """
    worker = ThreadPoolExecutor(1)
    try:
        futures = [worker.submit(step) for step in steps]
        yield
        for future in futures:
            if (error := future.exception()) and not is_out_of_memory(error):
                raise error
    finally:
        worker.shutdown(cancel_futures=True)
