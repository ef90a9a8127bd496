"""RF-Prompt: one prompt for real speech, and an inherited expert for each family of fakes."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cljax.errors import InputError
from cljax.models import prompts
from cljax.models.output import Output
from cljax.optim.paths import Tree
from cljax.strategies.base import Batch, Entries, Forward, State, Step, Task, settings
from cljax.strategies.checks import check_setting
from cljax.strategies.prompted import Prompted, mean_over_fakes, with_prompts, with_routing

RESIDUAL_SHARE = 0.1


def experts(state: State) -> prompts.Experts:
    """All experts so far, the current one last."""
    own = state.params["prompts"]
    current = own["expert"] if "expert" in own else own["residual"] + state.memory["bases"][-1]
    return jnp.stack([*state.memory.get("experts", ()), current])


@settings
class RFPrompt(Prompted):
    """Trains the real prompt, the current expert and the head.

    `state.memory` holds the finished `experts` and every expert's inherited part, in `bases`.

    Attributes:
        real_tokens: In each layer; 0 leaves the real prompt out.
        fake_tokens: In each layer.
        real_weight: Of the loss that holds the real prompt to the previous task's.
        orth_weight: Of the loss that keeps the residual orthogonal to earlier ones.
        real_layers: How many of the first layers the real loss covers; 0 is all.
        orth_layers: The same for the orthogonality loss.
        hold_real_by: The `cosine` of the tokens, or `distillation` of the layers' outputs (SPD).
        distil_reals_only: Whether distillation leaves out the fakes.
        distil_without_dropout: Whether its student pass has no dropout.
        routing: `uniform` weighs all experts alike.
        start: New rows are made orthonormal from `symmetric` values, or from `positive` ones.
            Those leave the experts' mean tokens nearly parallel; runs of cljax 0.1 had them.
        inherit: Start from the nearest earlier expert. Otherwise whole experts are orthogonal.
        parent_fakes: The nearest expert is judged on this many of the first fakes; 0 is all.
        decay_inherited: Whether weight decay shrinks the inherited part too.
        final_norm: Whether the backbone's last norm is applied, as for every other method.
        early_norm: Whether WavLM-Large has that norm before its layers.
    """

    real_tokens: int = 5
    fake_tokens: int = 5
    real_weight: float = 1.0
    orth_weight: float = 0.1
    real_layers: int = 0
    orth_layers: int = 0
    hold_real_by: Literal["cosine", "distillation"] = "cosine"
    distil_reals_only: bool = False
    distil_without_dropout: bool = False
    routing: Literal["soft", "uniform"] = "soft"
    temperature: float = 0.1
    dropout: float = 0.1
    start: Literal["symmetric", "positive"] = "symmetric"
    inherit: bool = True
    parent_fakes: int = 0
    decay_inherited: bool = False
    final_norm: bool = True
    early_norm: bool = False

    paper = "Xie et al., arXiv 2609.37586"
    carries = "the real prompt, and an expert and its base for each task"
    inputs = ("embedded", "query")
    recorded = ("routing",)
    later_settings = (
        *("real_weight", "orth_weight", "real_layers", "orth_layers"),
        *("hold_real_by", "distil_reals_only", "distil_without_dropout"),
        *("routing", "temperature", "inherit", "parent_fakes"),
    )

    def __post_init__(self) -> None:
        check_setting("temperature", self.temperature, positive=True)
        check_setting("dropout", self.dropout, most=0.99)

    def start_task(self, state: State, task: Task) -> State:
        config, rng = task.model.config, task.rng()
        if not 1 <= self.fake_tokens <= config.width or self.real_tokens > config.width:
            raise InputError(f"rfprompt takes up to {config.width} tokens, and 1 fake one or more.")
        shape = config.layers, self.fake_tokens, config.width
        own: Entries = {}
        memory: Entries = {}
        if task.index == 0:
            if self.real_tokens:
                own["real"] = self._rows(rng, (shape[0], self.real_tokens, shape[2]))
            base, residual = np.zeros(shape, np.float32), self._rows(rng, shape)
        else:
            if self.real_tokens:
                own["real"] = memory["previous_real"] = state.params["prompts"]["real"]
            earlier = memory["experts"] = np.asarray(experts(state))
            residuals = np.concatenate(earlier - state.memory["bases"], axis=1)
            memory["residual_space"] = prompts.row_space(residuals).astype(np.float32)
            base, residual = self._inherit(earlier, task, rng)
        memory["bases"] = np.stack([*state.memory.get("bases", ()), base])
        own |= {"expert": base + residual} if self.decay_inherited else {"residual": residual}
        return with_prompts(state, own, **memory)

    def _rows(self, rng: np.random.Generator, shape: Any, outside: Any = None) -> np.ndarray:
        return prompts.orthonormal_rows(rng, shape, outside, 0 if self.start == "positive" else -1)

    def _inherit(
        self, earlier: Any, task: Task, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        fresh = self._rows(rng, earlier.shape[1:], np.concatenate(earlier, axis=1))
        if not self.inherit:
            return np.zeros_like(fresh), fresh
        query = mean_over_fakes(task, "query", self.parent_fakes)
        base = earlier[int(np.argmax(prompts.similarity(query[None], earlier)))]
        lengths = np.maximum(np.linalg.norm(base, axis=-1, keepdims=True), 1e-8)
        return base, RESIDUAL_SHARE * lengths * fresh

    def per_task(self, path: str) -> bool:
        return path in ("prompts/expert", "prompts/residual")

    def forward(
        self, model: Forward, state: State, inputs: Tree, step: Step | None, **parts: Any
    ) -> tuple[Output, Tree]:
        bank = experts(state)
        merit = prompts.similarity(inputs["query"], bank) / self.temperature
        routing = jax.nn.softmax(merit if self.routing == "soft" else jnp.zeros_like(merit))
        tokens = jnp.einsum("be,eltw->lbtw", routing, bank, precision="highest")
        if self.real_tokens:
            real = jnp.repeat(state.params["prompts"]["real"][:, None], len(routing), axis=1)
            tokens = jnp.concatenate([real, tokens], axis=2)
        if step is not None:
            tokens = prompts.drop_out(tokens, self.dropout, jax.random.fold_in(step.key, 1))
        norms = {"final_norm": self.final_norm, "early_norm": self.early_norm}
        output, batch_stats = model(state, inputs, step, tokens=tokens, **norms, **parts)
        return with_routing(output, routing), batch_stats

    def losses(
        self, model: Forward, state: State, batch: Batch, output: Output, step: Step
    ) -> dict[str, Array]:
        if "experts" not in state.memory:
            return {}
        residual = experts(state)[-1] - state.memory["bases"][-1]
        overlaps = prompts.overlap(residual, state.memory["residual_space"])
        terms = {"expert_overlap": self.orth_weight * overlaps[: self.orth_layers or None].mean()}
        if self.real_tokens:
            drift = self._real_drift(model, state, batch, step)
            terms["real_drift"] = self.real_weight * drift[: self.real_layers or None].mean()
        return terms

    def _real_drift(self, model: Forward, state: State, batch: Batch, step: Step) -> Array:
        """For each layer, how far the real prompt has turned from the previous task's."""
        real, previous = state.params["prompts"]["real"], state.memory["previous_real"]
        if self.hold_real_by == "cosine":
            return 1 - prompts.cosine(real, previous).mean(1)
        fixed = jax.lax.stop_gradient(state)

        def layer_means(real: Array, step: Step | None) -> Array:
            changed = with_prompts(fixed, fixed.params["prompts"] | {"real": real})
            # The main pass already holds one backbone's worth of activations.
            output, _ = model(changed, batch.inputs, step, recompute=True)
            return output.intermediates["layer_means"]

        student = layer_means(real, None if self.distil_without_dropout else step)
        turned = 1 - prompts.cosine(student, layer_means(previous, None))
        counted = 1 - batch.labels if self.distil_reals_only else jnp.ones(len(batch.labels))
        return (turned * counted[None]).sum(1) / jnp.maximum(counted.sum(), 1)
