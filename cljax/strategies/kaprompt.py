"""KA-Prompt: a shared prefix, and a keyed one for each task that is aligned with earlier ones."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from cljax.models.backbones import PrefixSegment
from cljax.models.output import Output
from cljax.models.prompts import cosine
from cljax.optim.paths import Tree
from cljax.strategies import prompted
from cljax.strategies.base import Batch, Entries, Forward, State, Step, Task, settings
from cljax.strategies.gradients import cross_entropy
from cljax.strategies.prompted import SMALL_VALUES, Prompted, draw, nearest_key, with_prompts


def _segments(prompts: Entries, task_prefix: Array) -> list[PrefixSegment]:
    if "general" not in prompts:
        return [PrefixSegment(0, task_prefix)]
    general = prompts["general"]
    return [PrefixSegment(0, general), PrefixSegment(len(general), task_prefix)]


@settings
class KAPrompt(Prompted):
    """Trains the general prefix, the current task's key and prefix, and the head.

    `state.memory` holds the finished `slot_keys` and `slot_prefixes`, and in `aligned_with` the
    previous task's head and general prefix.

    Attributes:
        general_length: The general prefix's keys in a layer. It has as many values.
        task_length: The same for a task's prefix.
        general_layers: How many of the first layers have the general prefix. On a shallow backbone
            it leaves the last layer to the task's.
        task_layers: How many of the next layers have the task's prefix, as far as there are any.
        key_weight: Of the loss that turns the key towards the task's queries.
        align_weight: Of the previous head's cross-entropy, under a mix of the current prefix and
            the nearest earlier one.
        fit_keys_to: The `fakes`' queries, or those of `both` classes. Where tasks share their real
            speech, it draws all keys together.
        parent_fakes: A slot starts as the one nearest to this many of the first fakes; 0 is all.
    """

    general_length: int = 2
    task_length: int = 10
    general_layers: int = 2
    task_layers: int = 3
    key_weight: float = 0.5
    align_weight: float = 1.0
    fit_keys_to: prompted.KeyClasses = "fakes"
    parent_fakes: int = 0

    paper = "Xu et al., ICML 2025"
    carries = "a key and a prefix for each task, the general prefix, and the old head and prefix"
    inputs = ("embedded", "summary")
    recorded = ("routing",)
    later_settings = ("align_weight", "parent_fakes")

    def __post_init__(self) -> None:
        prompted.check_sizes(general_length=self.general_length, task_length=self.task_length)
        prompted.check_sizes(task_layers=self.task_layers)

    def start_task(self, state: State, task: Task) -> State:
        if task.index == 0:
            return with_prompts(state, self._first_prompts(task))
        own = state.params["prompts"]
        slots = prompted.filed(state, slot_keys=own["key"], slot_prefixes=own["prefix"])
        query = prompted.mean_over_fakes(task, "summary", self.parent_fakes)
        parent = int(nearest_key(query[None], slots["slot_keys"])[0])
        copied = {"key": slots["slot_keys"][parent], "prefix": slots["slot_prefixes"][parent]}
        previous = {"params": state.params, "batch_stats": state.batch_stats}
        return with_prompts(state, own | copied, aligned_with=previous, **slots)

    def _first_prompts(self, task: Task) -> Entries:
        rng, depth, width = task.rng(), task.model.config.layers, task.model.config.width
        below = min(self.general_layers, depth - 1)
        above = min(self.task_layers, depth - below)
        own = {
            "key": draw(rng, SMALL_VALUES, width),
            "prefix": draw(rng, SMALL_VALUES, above, 2 * self.task_length, width),
        }
        if below:
            own["general"] = draw(rng, SMALL_VALUES, below, 2 * self.general_length, width)
        return own

    def per_task(self, path: str) -> bool:
        return path in ("prompts/key", "prompts/prefix")

    def forward(
        self, model: Forward, state: State, inputs: Tree, step: Step | None, **parts: Any
    ) -> tuple[Output, Tree]:
        if "prefix" in parts:  # The alignment pass brings its own.
            return model(state, inputs, step, **parts)
        own = state.params["prompts"]
        rows, routing = prompted.choose_slot(state, inputs["summary"], own["prefix"], step)
        output, batch_stats = model(state, inputs, step, prefix=_segments(own, rows), **parts)
        return prompted.with_routing(output, routing), batch_stats

    def losses(
        self, model: Forward, state: State, batch: Batch, output: Output, step: Step
    ) -> dict[str, Array]:
        own, queries = state.params["prompts"], batch.inputs["summary"]
        shares = prompted.key_shares(batch, self.fit_keys_to)
        distance = (1 - cosine(queries, own["key"][None])) @ shares
        terms = {"key_distance": self.key_weight * distance}
        if "aligned_with" in state.memory:
            nearest = nearest_key(queries, state.memory["slot_keys"])
            earlier = jnp.asarray(state.memory["slot_prefixes"])[nearest]
            mixed = ((own["prefix"][None] + earlier) / 2).swapaxes(0, 1)
            previous = state._replace(**state.memory["aligned_with"])
            segments = _segments(previous.params["prompts"], mixed)
            aligned, _ = model(previous, batch.inputs, None, prefix=segments)
            terms["alignment"] = self.align_weight * cross_entropy(aligned, batch)
        return terms
