"""Losses and gradients that the training step and several methods share."""

from collections.abc import Callable

import jax
import optax
from jaxtyping import Array, Float

from cljax.models.compute import map_rows
from cljax.models.output import Output
from cljax.optim.paths import Tree, by_path, replace_paths
from cljax.strategies.base import Batch, Probe


def cross_entropy(output: Output, batch: Batch) -> Float[Array, ""]:
    """The mean over a batch, under its weights."""
    losses = optax.softmax_cross_entropy_with_integer_labels(output.logits, batch.labels)
    return (losses * batch.weights).sum() / batch.weights.sum()


def gradient(
    probe: Probe, batch: Batch, *, train: bool, regularised: bool = False
) -> dict[str, Array]:
    """The cross-entropy's gradient at each shared parameter, by path."""
    params = probe.state.params

    def loss(shared: dict[str, Array]) -> Array:
        state = probe.state._replace(params=replace_paths(params, shared))
        output, _ = probe.model(state, batch.inputs, probe.step if train else None)
        return cross_entropy(output, batch) + (probe.penalty(output) if regularised else 0)

    return jax.grad(loss)({path: by_path(params)[path] for path in probe.shared})


def sum_over_utterances(measure: Callable[[Batch], Tree], batch: Batch) -> Tree:
    """Measures each utterance as a batch of its own, and adds up under the batch's weights."""

    def weighted(utterance: Batch) -> Tree:
        alone = jax.tree.map(lambda x: x[None], utterance._replace(weights=jax.numpy.ones(())))
        return jax.tree.map(lambda x: x * utterance.weights, measure(alone))

    return jax.tree.map(lambda x: x.sum(0), map_rows(weighted, batch))
