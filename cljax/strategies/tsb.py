"""Task-specific beamformers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cljax.models.output import Output
from cljax.optim.paths import Tree
from cljax.strategies.base import (
    BEAMFORMER,
    Entries,
    Forward,
    State,
    Step,
    Strategy,
    Task,
    settings,
)


def _beamformer(state: State) -> Entries:
    return {"params": state.params["beamformer"], "batch_stats": state.batch_stats["beamformer"]}


def _with_beamformer(state: State, beamformer: Entries) -> State:
    return state._replace(
        params=state.params | {"beamformer": beamformer["params"]},
        batch_stats=state.batch_stats | {"beamformer": beamformer["batch_stats"]},
    )


@settings
class TSB(Strategy):
    """Trains a new beamformer for each task, and at inference averages the logits of all.

    The finished ones are in `state.memory["beamformers"]`, oldest first, out of training's reach.
    """

    paper = "Neri and Casciotti"
    carries = "one beamformer a task"
    needs = (BEAMFORMER,)
    role = BEAMFORMER
    starts_plain = True

    def start_task(self, state: State, task: Task) -> State:
        if task.index == 0:
            return state
        finished = [*state.memory.get("beamformers", []), _beamformer(state)]
        state = state._replace(memory=state.memory | {"beamformers": finished})
        return _with_beamformer(state, jax.tree.map(np.asarray, _beamformer(task.untrained)))

    def per_task(self, path: str) -> bool:
        return path.startswith("beamformer/")

    def forward(
        self, model: Forward, state: State, inputs: Tree, step: Step | None, **parts: Any
    ) -> tuple[Output, Tree]:
        if step is not None or "beamformers" not in state.memory:
            return model(state, inputs, step, **parts)
        bank = jax.tree.map(
            lambda *leaves: jnp.stack(leaves), *state.memory["beamformers"], _beamformer(state)
        )
        outputs = jax.lax.map(
            lambda one: model(_with_beamformer(state, one), inputs, None, **parts)[0], bank
        )
        return jax.tree.map(lambda each: each.mean(0), outputs), state.batch_stats
