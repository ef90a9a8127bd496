"""Attention over fully connected graphs of temporal and spectral nodes."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cljax.models.compute import Compute
from cljax.models.layers import BatchNorm, Linear

Nodes = Float[Array, "batch _node _width"]

GRAPH_TEMPERATURE = 2.0
MIXED_TEMPERATURE = 100.0
NODE_DROPOUT = 0.2
POOL_DROPOUT = 0.3
_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = -1.6732632423543772 * _SELU_SCALE


class Graph(NamedTuple):
    """Two kinds of node, and one master node that listens to them all."""

    temporal: Nodes
    spectral: Nodes
    master: Nodes


@jax.custom_jvp
def selu(x: Array) -> Array:
    """SELU, by `exp` rather than the far slower `expm1`: the error stays below 1e-6."""
    return _SELU_SCALE * jnp.maximum(x, 0) + _SELU_FLOOR * (1 - jnp.exp(jnp.minimum(x, 0)))


selu.defjvps(lambda dx, y, x: dx * jnp.where(x > 0, _SELU_SCALE, y - _SELU_FLOOR))


class PairAttention(nn.Module):
    """Updates each node, or else the master, from all nodes, by a score of their products.

    Attributes:
        temporal_nodes: If given, this many of the first nodes are temporal and the rest spectral.
            Temporal, cross and spectral pairs then have a scoring vector each.
    """

    features: int
    temperature: float
    compute: Compute
    temporal_nodes: int | None = None

    @nn.compact
    def __call__(self, nodes: Nodes, master: Nodes | None = None) -> Nodes:
        scores = self._between(nodes) if master is None else self._score(master * nodes).mT
        heard = nn.softmax(scores / self.temperature) @ nodes
        own = Linear(self.features, name="own")(nodes if master is None else master)
        return Linear(self.features, name="neighbours")(heard) + own

    @nn.nowrap
    def _between(self, nodes: Nodes) -> Float[Array, "batch node node"]:
        # Scores are symmetric, so each pair is worked out once.
        count = nodes.shape[1]
        first, second = np.triu_indices(count)
        pair = np.empty((count, count), int)
        pair[first, second] = pair[second, first] = np.arange(len(first))
        spectral = (np.arange(count) >= (self.temporal_nodes or count)).astype(int)
        scores = self._score(nodes[:, first] * nodes[:, second])
        return scores[:, pair, np.add.outer(spectral, spectral)]

    @nn.nowrap
    def _score(self, products: Float[Array, "batch pair width"]) -> Float[Array, "batch pair kind"]:
        kinds = [""] if self.temporal_nodes is None else ["temporal_", "cross_", "spectral_"]
        start = nn.initializers.normal((2 / (self.features + 1)) ** 0.5)
        vectors = [self.param(f"{kind}vector", start, (self.features,)) for kind in kinds]
        hidden = Linear(self.features, name="pair")(products.astype(self.compute.precision))
        return jnp.tanh(hidden) @ jnp.stack(vectors, 1)


class GraphLayer(nn.Module):
    """Lets nodes of one kind attend to each other."""

    features: int
    compute: Compute

    @nn.compact
    def __call__(self, x: Nodes, *, train: bool, drop: bool) -> Nodes:
        x = nn.Dropout(NODE_DROPOUT, name="dropout")(x, deterministic=not drop)
        x = PairAttention(self.features, GRAPH_TEMPERATURE, self.compute, name="nodes")(x)
        return selu(BatchNorm(self.features, name="norm")(x, train=train))


class MixedLayer(nn.Module):
    """Lets nodes of both kinds attend to each other, and the master attend to them."""

    features: int
    compute: Compute

    @nn.compact
    def __call__(self, graph: Graph, *, train: bool, drop: bool) -> Graph:
        _, count, width = graph.temporal.shape
        temporal = Linear(width, name="temporal")(graph.temporal)
        spectral = Linear(width, name="spectral")(graph.spectral)
        x = jnp.concatenate([temporal, spectral], 1)
        x = nn.Dropout(NODE_DROPOUT, name="dropout")(x, deterministic=not drop)
        settings = (self.features, MIXED_TEMPERATURE, self.compute)
        master = PairAttention(*settings, name="master")(x, graph.master)
        x = PairAttention(*settings, temporal_nodes=count, name="nodes")(x)
        x = selu(BatchNorm(self.features, name="norm")(x, train=train))
        return Graph(x[:, :count], x[:, count:], master)


class Pool(nn.Module):
    """Keeps the better share of the nodes, best first, each scaled by its score."""

    share: float = 0.5

    @nn.compact
    def __call__(self, x: Nodes, *, drop: bool) -> Float[Array, "batch kept width"]:
        dropped = nn.Dropout(POOL_DROPOUT, name="dropout")(x, deterministic=not drop)
        merit = Linear(1, name="score")(dropped)
        # Ranked before the sigmoid, which rounds large scores to a tie.
        kept = max(int(x.shape[1] * self.share), 1)
        _, best = jax.lax.top_k(jax.lax.stop_gradient(merit[..., 0]), kept)
        return jnp.take_along_axis(x * nn.sigmoid(merit), best[..., None], 1, mode="clip")
