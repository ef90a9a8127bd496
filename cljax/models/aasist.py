"""SSL-AASIST: the head that classifies a speech backbone's output."""

from dataclasses import dataclass
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cljax.errors import InputError
from cljax.models.compute import Compute
from cljax.models.convolution import Pixels
from cljax.models.graph import Graph, GraphLayer, MixedLayer, Nodes, Pool, selu
from cljax.models.layers import BatchNorm, Conv, Linear, conv_norm
from cljax.models.output import Output
from cljax.models.pooling import max_pool

POOL_SIZE = 3
BRANCH_DROPOUT = 0.2
EMBEDDING_DROPOUT = 0.5
_UNUSED_NORM = "unused_norm"


@dataclass(frozen=True)
class AasistSizes:
    """The architecture's sizes. The defaults are the paper's.

    Attributes:
        projection: Features kept of each frame. Every three become one spectral node.
        block_widths: The channels of each residual block.
        attention_width: The hidden channels of the map that gathers the image into nodes.
        graph_width: Of the nodes before the two branches.
        branch_width: Of the nodes within them. The embedding is five times as wide.
    """

    projection: int = 128
    block_widths: tuple[int, ...] = (32, 32, 64, 64, 64, 64)
    attention_width: int = 128
    graph_width: int = 64
    branch_width: int = 32


PUBLISHED_SIZES = AasistSizes()


def is_unused(path: str) -> bool:
    """Whether a variable, named by its "/"-joined path, has no effect on the output.

    All blocks but the first own a batch norm whose result the authors' model discards. These
    count towards the published size, and get neither updates nor weight decay there.
    """
    return _UNUSED_NORM in path.split("/")


class ResidualBlock(nn.Module):
    """Two convolutions, of which the first adds a row and the second takes one away."""

    width: int
    first: bool
    compute: Compute

    @nn.compact
    def __call__(self, x: Pixels, *, train: bool) -> Pixels:
        inputs = x.shape[3]
        if not self.first and self.is_initializing():
            BatchNorm(inputs, name=_UNUSED_NORM).running()
        conv = partial(Conv, features=self.width, compute=self.compute)
        y = conv_norm(
            x,
            conv(inputs, taps=(2, 3), row_padding=1, name="conv1"),
            BatchNorm(self.width, name="norm"),
            selu,
            conv(self.width, taps=(2, 3), row_padding=0, name="conv2"),
            train=train,
        )
        return y + (x if inputs == self.width else conv(inputs, taps=(1, 3), name="shortcut")(x))


class NodeMaker(nn.Module):
    """Averages an image along each axis, with learned weights: columns and rows become nodes."""

    width: int
    compute: Compute

    @nn.compact
    def __call__(self, x: Pixels, *, train: bool) -> tuple[Nodes, Nodes]:
        rows, _, _, channels = x.shape
        x = selu(BatchNorm(channels, name="norm_in")(x, train=train))
        conv = partial(Conv, taps=(1, 1), compute=self.compute)
        hidden = selu(conv(channels, self.width, name="conv1")(x))
        hidden = BatchNorm(self.width, name="norm")(hidden, train=train)
        merit = conv(self.width, channels, name="conv2")(hidden)
        temporal, spectral = (_weighted_mean(x, merit, axis) for axis in (0, 1))
        positions = self.param("positions", nn.initializers.normal(1.0), (rows, channels))
        return temporal, spectral + positions[None]


class Branch(nn.Module):
    """Two mixed layers with a pool between them, starting from a learned master node."""

    width: int
    share: float
    compute: Compute

    @nn.compact
    def __call__(self, temporal: Nodes, spectral: Nodes, *, train: bool, drop: bool) -> Graph:
        batch, _, inputs = temporal.shape
        master = self.param("master", nn.initializers.normal(1.0), (inputs,))
        graph = Graph(temporal, spectral, jnp.broadcast_to(master, (batch, 1, inputs)))
        graph = MixedLayer(self.width, self.compute, name="layer1")(graph, train=train, drop=drop)
        graph = graph._replace(
            temporal=Pool(self.share, name="temporal_pool")(graph.temporal, drop=drop),
            spectral=Pool(self.share, name="spectral_pool")(graph.spectral, drop=drop),
        )
        change = MixedLayer(self.width, self.compute, name="layer2")(graph, train=train, drop=drop)
        return jax.tree.map(jnp.add, graph, change)


class Aasist(nn.Module):
    """Residual convolutions over features and time, then graph attention over both axes.

    It takes any number of frames from three, and any width; the first input fixes the width.

    Attributes:
        dropout: Whether training drops activations, drawing from the stream `dropout`.

    References:
        Tak et al., Automatic Speaker Verification Spoofing and Deepfake Detection Using
        wav2vec 2.0 and Data Augmentation, Odyssey 2022.
    """

    sizes: AasistSizes = PUBLISHED_SIZES
    compute: Compute = Compute()
    dropout: bool = True

    @nn.compact
    def __call__(self, features: Float[Array, "batch frame width"], *, train: bool) -> Output:
        sizes, compute, drop = self.sizes, self.compute, train and self.dropout
        if min(features.shape[1], sizes.projection) < POOL_SIZE:
            raise InputError(
                f"The head got {features.shape[1]} frames and a projection of {sizes.projection}, "
                f"but needs at least {POOL_SIZE} of each. Use longer clips or a wider projection."
            )
        x = Linear(sizes.projection, name="projection")(features.astype(compute.precision))
        x = first_image(pooled_patches(x), train=train)
        for number, width in enumerate(sizes.block_widths, start=1):
            x = ResidualBlock(width, number == 1, compute, name=f"block{number}")(x, train=train)
        made = NodeMaker(sizes.attention_width, compute, name="node_maker")(x, train=train)
        widths = sizes.graph_width, sizes.branch_width
        return classify_nodes(made, widths, (0.5, 0.5, 0.5), compute, train=train, drop=drop)


def classify_nodes(
    made: tuple[Nodes, Nodes],
    widths: tuple[int, int],
    shares: tuple[float, float, float],
    compute: Compute,
    *,
    train: bool,
    drop: bool,
) -> Output:
    """The graph layers and the read-out, as layers of the calling module.

    Args:
        made: The temporal and the spectral nodes.
        widths: Of the nodes before the two branches, and within them.
        shares: How many nodes the temporal pool keeps, the spectral one, and those in the branches.
    """
    nodes = []
    for kind, x, share in zip(("temporal", "spectral"), made, shares, strict=False):
        layer = GraphLayer(widths[0], compute, name=f"{kind}_layer")
        nodes.append(Pool(share, name=f"{kind}_pool")(layer(x, train=train, drop=drop), drop=drop))
    graphs = [
        Branch(widths[1], shares[2], compute, name=name)(*nodes, train=train, drop=drop)
        for name in ("branch1", "branch2")
    ]
    # All nodes of both branches in one array, since every dropout costs compilation time.
    both = jnp.stack([jnp.concatenate(graph, 1) for graph in graphs])
    both = nn.Dropout(BRANCH_DROPOUT, name="branch_dropout")(both, deterministic=not drop)
    ends = [graphs[0].temporal.shape[1], both.shape[2] - 1]
    merged = jnp.split(jnp.maximum(*both), ends, 1)
    embedding = nn.Dropout(EMBEDDING_DROPOUT, name="dropout")(
        _summarise(Graph(*merged)), deterministic=not drop
    )
    return Output(Linear(2, name="output")(embedding), {}, {"embedding": embedding})


def pooled_patches(x: Float[Array, "*batch frame feature"]) -> Float[Array, "*batch column row"]:
    """The maximum of each whole 3 x 3 patch."""
    return max_pool(max_pool(x, POOL_SIZE, x.ndim - 2), POOL_SIZE, x.ndim - 1)


def first_image(x: Float[Array, "batch column row"], *, train: bool) -> Pixels:
    """One channel, normalised by a layer of the calling module, and activated."""
    return selu(BatchNorm(1, name="norm")(x[..., None], train=train)).transpose(2, 1, 0, 3)


def _weighted_mean(x: Pixels, merit: Pixels, axis: int) -> Nodes:
    """The sum of `x * softmax(merit)`, dividing after the sum to save passes over the image."""
    weights = jnp.exp(merit - jax.lax.stop_gradient(merit).max(axis, keepdims=True))
    return ((x * weights).sum(axis) / weights.sum(axis)).swapaxes(0, 1)


def _summarise(graph: Graph) -> Float[Array, "batch embedding"]:
    parts = [part for x in graph[:2] for part in (jnp.abs(x).max(1), x.mean(1))]
    return jnp.concatenate([*parts, graph.master[:, 0]], 1)
