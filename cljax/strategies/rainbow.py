"""RainbowPrompt: each task's prefix evolves from its own base and those of earlier tasks."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cljax.models.backbones import PrefixSegment
from cljax.models.evolution import evolve, random_networks
from cljax.models.output import Output
from cljax.models.prompts import Prompt, cosine, unit
from cljax.optim.paths import Tree
from cljax.strategies import prompted
from cljax.strategies.base import Batch, Entries, Forward, State, Step, Task, settings
from cljax.strategies.checks import check_setting
from cljax.strategies.prompted import SMALL_VALUES, Prompted, draw

Bases = Float[Array, "task layer row width"]
HALF = -1


@settings
class Rainbow(Prompted):
    """Trains the current task's key and base, the evolution networks and the head.

    `state.memory` holds the finished `slot_keys`, `slot_bases` and `slot_prefixes`, and once the
    current task has ended, its `settled_prefix`. `state.running` says if that prefix is `evolved`.

    Attributes:
        length: The prefix's keys in a layer. It has as many values.
        layers: How many of the first layers have a prefix; 0 is all.
        own_layers: How many of those evolve the current base alone; by default half. The others,
            and always the last, draw on all tasks' bases.
        base_epochs: A task's first epochs use its base as the prefix, and the networks rest.
        key_weight: Of the loss that turns the key towards the task's queries.
        dropout: In the evolution networks.
        conditioning: How the key shapes a base. `softmax` scales each row by the softmax of the
            rows' products with the unit key, with a mean of 1. `mean` makes each the mean row.
        fit_keys_to: The `fakes`' queries, or those of `both` classes. Where tasks share their real
            speech, it draws all keys together.
        key_start: `small` values about zero, or `positive` ones up to 1. Those are too large for
            training to turn the key far.
    """

    length: int = 10
    layers: int = 0
    own_layers: int = HALF
    base_epochs: int = 5
    key_weight: float = 0.01
    dropout: float = 0.1
    conditioning: Literal["softmax", "mean"] = "softmax"
    fit_keys_to: prompted.KeyClasses = "fakes"
    key_start: Literal["small", "positive"] = "small"

    paper = "Hong, Kim and Kim, ICCV 2025"
    carries = "a key, a base and a prefix for each task, and the evolution networks"
    inputs = ("embedded", "summary")
    recorded = ("routing",)

    def __post_init__(self) -> None:
        prompted.check_sizes(length=self.length)
        check_setting("dropout", self.dropout, most=0.99)

    def start_task(self, state: State, task: Task) -> State:
        rng, width = task.rng(), task.model.config.width
        layers, memory = prompted.fit_layers(task, self.layers), dict(state.memory)
        own: Entries = {
            "key": draw(rng, SMALL_VALUES if self.key_start == "small" else (0, 1), width),
            "base": draw(rng, (0, 1), layers, 2 * self.length, width),
        }
        if task.index == 0:
            own["evolution"] = random_networks(rng, layers, width)
        else:
            old, prefix = state.params["prompts"], memory.pop("settled_prefix")
            own["evolution"] = old["evolution"]
            memory |= prompted.filed(
                state, slot_keys=old["key"], slot_bases=old["base"], slot_prefixes=prefix
            )
        running = state.running | {"evolved": np.zeros((), bool)}
        return prompted.with_prompts(state._replace(memory=memory, running=running), own)

    def first_epoch(self, path: str) -> int:
        return self.base_epochs if path.startswith("prompts/evolution/") else 0

    def per_task(self, path: str) -> bool:
        return path in ("prompts/key", "prompts/base")

    def _conditioned(self, bases: Bases, key: Float[Array, " width"]) -> Bases:
        if self.conditioning == "mean":
            return jnp.broadcast_to(bases.mean(2, keepdims=True), bases.shape)
        # The key routes at inference, so only the queries may move it.
        scores = bases @ unit(jax.lax.stop_gradient(key))
        return bases * bases.shape[2] * jax.nn.softmax(scores)[..., None]

    def own_prefix(self, state: State, step: Step | None) -> Prompt:
        """The current task's prefix: as a step trains it, or without a step as it is scored."""
        own = state.params["prompts"]
        bases = self._conditioned(prompted.all_slots(state, "slot_bases", own["base"]), own["key"])

        def evolved(tasks: slice, layers: slice, number: int) -> Prompt:
            networks = jax.tree.map(lambda x: x[layers], own["evolution"])
            key = None if step is None else jax.random.fold_in(step.key, number)
            return evolve(networks, bases[tasks, layers], self.dropout, key)

        depth = len(own["base"])
        split = depth // 2 if self.own_layers == HALF else min(self.own_layers, depth - 1)
        alone = evolved(slice(-1, None), slice(split), 1)
        together = evolved(slice(None), slice(split, None), 2)
        is_evolved = state.running["evolved"] if step is None else step.epoch >= self.base_epochs
        return jnp.where(is_evolved, jnp.concatenate([alone, together]), own["base"])

    def forward(
        self, model: Forward, state: State, inputs: Tree, step: Step | None, **parts: Any
    ) -> tuple[Output, Tree]:
        is_settled = step is None and "settled_prefix" in state.memory
        own = state.memory["settled_prefix"] if is_settled else self.own_prefix(state, step)
        rows, routing = prompted.choose_slot(state, inputs["summary"], own, step)
        output, batch_stats = model(state, inputs, step, prefix=[PrefixSegment(0, rows)], **parts)
        return prompted.with_routing(output, routing), batch_stats

    def losses(
        self, model: Forward, state: State, batch: Batch, output: Output, step: Step
    ) -> dict[str, Array]:
        match = cosine(batch.inputs["summary"], state.params["prompts"]["key"][None])
        return {
            "key_match": -self.key_weight * match @ prompted.key_shares(batch, self.fit_keys_to)
        }

    def observe(self, state: State, batch: Batch, output: Output, step: Step) -> Entries:
        return {"evolved": step.epoch >= self.base_epochs}

    def finish_task(self, state: State, task: Task) -> State:
        prefix = np.asarray(_compiled_prefix(self, state._replace(notes={}), None))
        return state._replace(memory=state.memory | {"settled_prefix": prefix})


_compiled_prefix = jax.jit(Rainbow.own_prefix)
