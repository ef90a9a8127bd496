"""Several methods at once."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import optax
from jaxtyping import Array

from cljax.models.output import Output
from cljax.optim.paths import Tree
from cljax.strategies.base import Batch, Entries, Forward, State, Step, Strategy, Task


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Combined(Strategy):
    """Applies each member's hooks in turn. The first member's forward pass is the outermost."""

    members: tuple[Strategy, ...]

    @property
    def inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(sorted({name for member in self.members for name in member.inputs}))

    @property
    def recorded(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for member in self.members for name in member.recorded)

    @property
    def keeps_audio(self) -> bool:  # type: ignore[override]
        return any(member.keeps_audio for member in self.members)

    @property
    def bulky_notes(self) -> bool:  # type: ignore[override]
        return any(member.bulky_notes for member in self.members)

    @property
    def direction_notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(name for member in self.members for name in member.direction_notes)

    @property
    def takes_notes(self) -> bool:
        return any(member.takes_notes for member in self.members)

    def _merged(self, entries_of: Callable[[Strategy], Entries]) -> Entries:
        merged: Entries = {}
        for entries in map(entries_of, self.members):
            if clash := sorted(merged.keys() & entries.keys()):
                raise ValueError(f"Two combined methods both use the names {clash}. Rename one's.")
            merged |= entries
        return merged

    def start_task(self, state: State, task: Task) -> State:
        return reduce(lambda state, member: member.start_task(state, task), self.members, state)

    def trains(self, path: str, task_index: int) -> bool:
        return all(member.trains(path, task_index) for member in self.members)

    def first_epoch(self, path: str) -> int:
        return max(member.first_epoch(path) for member in self.members)

    def per_task(self, path: str) -> bool:
        return any(member.per_task(path) for member in self.members)

    def recall(self, notes: Sequence[Entries], shared: Sequence[str]) -> Entries:
        return self._merged(lambda member: member.recall(notes, shared))

    def rehearse(self, state: State, batch: Batch, step: Step) -> Batch:
        return reduce(lambda batch, one: one.rehearse(state, batch, step), self.members, batch)

    def forward(
        self, model: Forward, state: State, inputs: Tree, step: Step | None, **parts: Any
    ) -> tuple[Output, Tree]:
        for member in reversed(self.members):
            model = partial(member.forward, model)
        return model(state, inputs, step, **parts)

    def losses(
        self, model: Forward, state: State, batch: Batch, output: Output, step: Step
    ) -> dict[str, Array]:
        return self._merged(lambda member: member.losses(model, state, batch, output, step))

    def observe(self, state: State, batch: Batch, output: Output, step: Step) -> Entries:
        return self._merged(lambda member: member.observe(state, batch, output, step))

    def before_optimiser(self, state: State) -> optax.GradientTransformation:
        return optax.chain(*(member.before_optimiser(state) for member in self.members))

    def after_optimiser(self, state: State) -> optax.GradientTransformation:
        return optax.chain(*(member.after_optimiser(state) for member in self.members))

    def finish_task(self, state: State, task: Task) -> State:
        return reduce(lambda state, member: member.finish_task(state, task), self.members, state)

    def note(self, state: State, task: Task) -> Entries:
        return self._merged(lambda member: member.note(state, task))


def combine(members: Sequence[Strategy]) -> Strategy:
    """One strategy that applies them all."""
    if len(members) > 1:
        return Combined(tuple(members))
    return members[0] if members else Strategy()
