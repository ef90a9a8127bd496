"""Gradient projection memory."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import optax
from jax.errors import UnexpectedTracerError

from cljax.errors import InputError
from cljax.models.low_rank import LOW_RANK
from cljax.optim import extend_basis, missing_directions, principal_directions, project_away
from cljax.optim.paths import Tree, by_path
from cljax.strategies.base import Batch, Entries, Probe, State, Strategy, Task, settings
from cljax.strategies.checks import check_setting
from cljax.strategies.gradients import gradient

Directions = Iterator[tuple[str, np.ndarray]]
SMALLEST_CAPACITY = 64


def _batch_gradient(probe: Probe, batch: Batch) -> Tree:
    return gradient(probe, batch, train=True, regularised=True)


def _input_moments(probe: Probe, batch: Batch) -> Tree:
    output, _ = probe.model(probe.state, batch.inputs, None, watch_inputs=True)
    moments = by_path(output.intermediates["input_moments"])
    return {path: moment for path, moment in moments.items() if path in probe.shared}


def capacity(rank: int) -> int:
    """Rounds a rank up to 64, 96, 128, 192, 256 and so on, so that few shapes are compiled."""
    power = 2 ** math.ceil(math.log2(max(rank, SMALLEST_CAPACITY)))
    return power * 3 // 4 if SMALLEST_CAPACITY < rank <= power * 3 // 4 else power


@settings
class GPM(Strategy):
    """Keeps each step out of the subspaces that earlier tasks' gradients, or inputs, spanned.

    Attributes:
        bases: From each tensor's batch `gradients`, as in the ReMASC paper; or from each kernel's
            `inputs`, as in Saha et al., which also fixes biases and other vectors after one task.
        share: How much of the sum of singular values a task's directions must hold. For `inputs`,
            of their squares, and earlier directions count.
        novelty: The norm that a gradients' direction needs outside the basis to be added.
        accumulate: Protect all earlier tasks, not just the last.
        project: `step` constrains what is applied; clipping, weight decay and Adam move a
            projected `gradient` back into the subspace.
    """

    bases: Literal["gradients", "inputs"] = "gradients"
    share: float = 0.97
    novelty: float = 0.1
    accumulate: bool = True
    project: Literal["step", "gradient"] = "step"

    paper = "Saha, Garg and Roy, ICLR 2021"
    carries = "a basis for each tensor"
    starts_plain = True
    bulky_notes = True
    direction_notes = ("bases",)

    def __post_init__(self) -> None:
        check_setting("share", self.share, most=1)
        check_setting("novelty", self.novelty, most=0.99)

    def recall(self, notes: Sequence[Entries], shared: Sequence[str]) -> Entries:
        kept = [note["directions"] for note in (notes if self.accumulate else notes[-1:])]
        parts = {path: [new[path] for new in kept if path in new] for path in shared}
        ranks = {path: sum(map(len, rows)) for path, rows in parts.items() if rows}
        rows_each = capacity(max(ranks.values(), default=0))
        bases = {}
        for path, rank in ranks.items():
            size = parts[path][0].shape[1]
            bases[path] = np.zeros((min(rows_each, size), size), np.float32)
            np.concatenate(parts[path], out=bases[path][:rank])
        return {"bases": bases}

    def before_optimiser(self, state: State) -> optax.GradientTransformation:
        return project_away(state.notes["bases"] if self.project == "gradient" else {})

    def after_optimiser(self, state: State) -> optax.GradientTransformation:
        return project_away(state.notes["bases"] if self.project == "step" else {})

    def note(self, state: State, task: Task) -> Entries:
        find = self._input_directions if self.bases == "inputs" else self._gradient_directions
        found = find(state, task, state.notes["bases"] if self.accumulate else {})
        return {"directions": {path: new.astype(np.float32) for path, new in found if len(new)}}

    def _gradient_directions(self, state: State, task: Task, bases: Entries) -> Directions:
        for path, gradients in task.stack(_batch_gradient, state).items():
            new = principal_directions(gradients.reshape(len(gradients), -1), self.share)
            yield path, extend_basis(bases[path], new, self.novelty) if path in bases else new

    def _input_directions(self, state: State, task: Task, bases: Entries) -> Directions:
        moments = {}
        with contextlib.suppress(UnexpectedTracerError):  # A layer inside a scan or a remat.
            moments = task.total(_input_moments, state, whole_batches=True)
        if unseen := [p for p in task.shared(state) if p.endswith("kernel") and p not in moments]:
            raise InputError(
                f"gpm(bases=inputs) cannot see the inputs of {unseen[0]}. It knows plain dense and "
                "convolutional layers. Use gpm's default bases."
            )
        for path, moment in moments.items():
            basis = bases.get(path, np.zeros((0, len(moment))))
            yield path, missing_directions(basis, moment, self.share)
        # A vector is a kernel whose one input is constant, so one direction fixes all of it.
        # Low-rank updates are fixed likewise, since their inputs exist only inside a scan.
        params = by_path(state.params)
        for path in task.shared(state):
            if (params[path].ndim == 1 or path.startswith(f"{LOW_RANK}/")) and path not in bases:
                yield path, np.ones((1, 1))
