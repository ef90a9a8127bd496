"""A frozen expert for each task, chosen for each recording by the sound of its room."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cljax.models.compute import map_rows
from cljax.models.output import Output, bonafide_score
from cljax.optim.paths import Tree
from cljax.strategies.base import (
    BEAMFORMER,
    Batch,
    Forward,
    Probe,
    State,
    Step,
    Strategy,
    Task,
    settings,
)
from cljax.strategies.calibration import fit_calibration
from cljax.strategies.checks import check_setting
from cljax.strategies.experts import compress, selector, snapshot
from cljax.strategies.moments import class_moments, fixed_features, labelled_features
from cljax.strategies.router import fit_router, log_likelihoods

_KEPT = ("experts", "calibration", "rooms", "router")


def _labelled_scores(probe: Probe, batch: Batch) -> tuple[Array, Array]:
    return bonafide_score(probe.model(probe.state, batch.inputs, None)[0].logits), batch.labels


@settings
class Routed(Strategy):
    """Keeps the weights that each task ended with, and scores a recording with one set of them.

    `state.memory` holds the `experts`, their `calibration` and the `rooms`' statistics, oldest
    first, and the `router` made from those. An expert after the first holds only what its task
    could change.

    Attributes:
        own_share: The weight of a room's own covariance against that of all rooms.
        shrinkage: How far the router pulls correlations to zero.
        rank: Keep each later expert's kernels as differences of this rank. 0 keeps them whole.
    """

    own_share: float = 0.3
    shrinkage: float = 0.2
    rank: int = 0

    paper = "cljax"
    carries = "an expert, and a mean and covariance, a task"
    needs = (BEAMFORMER,)
    role = BEAMFORMER
    recorded = ("routing",)
    closed_form = True

    def __post_init__(self) -> None:
        check_setting("own_share", self.own_share, most=1)
        check_setting("shrinkage", self.shrinkage, most=1)

    def forward(
        self, model: Forward, state: State, inputs: Tree, step: Step | None, **parts: Any
    ) -> tuple[Output, Tree]:
        if "router" not in state.memory:
            return model(state, inputs, step, **parts)
        experts = state.memory["experts"]
        select = selector(state, experts)

        def score(row: Tree, number: Array) -> Output:
            output = model(select(number), jax.tree.map(lambda x: x[None], row), None, **parts)[0]
            slope, offset = jnp.asarray(state.memory["calibration"])[number]
            logits = slope * output.logits[0] + offset * jnp.array([0.5, -0.5])
            inside = jax.tree.map(lambda x: x[0], output.intermediates)
            return Output(logits, {}, inside)

        fits = log_likelihoods(state.memory["router"], fixed_features(model, state, inputs))
        chosen = fits.argmax(1)
        # Each recording passes through one expert, so the cost does not grow with the tasks.
        output = map_rows(lambda pair: score(*pair), (inputs, chosen))
        routing = {"routing": jax.nn.one_hot(chosen, len(experts))}
        return output._replace(intermediates=output.intermediates | routing), state.batch_stats

    def finish_task(self, state: State, task: Task) -> State:
        memory = state.memory
        expert = snapshot(state, lambda path: task.index == 0 or task.trains(path))
        if self.rank and task.index:
            expert = compress(expert, memory["experts"][0], self.rank)
        experts = [*memory.get("experts", []), expert]
        unrouted = state._replace(memory={k: v for k, v in memory.items() if k not in _KEPT})
        alone = selector(unrouted, experts)(task.index)
        scores, labels = map(
            np.concatenate, zip(*task.dev.each(_labelled_scores, alone), strict=True)
        )
        line = np.array(fit_calibration(scores, labels), np.float32)
        moments = class_moments(task, labelled_features, alone)
        room = {"means": moments.means, "covariance": moments.covariance()}
        rooms = [*memory.get("rooms", []), jax.tree.map(lambda x: x.astype(np.float32), room)]
        grown = {
            "experts": experts,
            "calibration": np.array([*memory.get("calibration", []), line]),
            "rooms": rooms,
            "router": fit_router(rooms, self.own_share, self.shrinkage),
        }
        return state._replace(memory=memory | grown)
