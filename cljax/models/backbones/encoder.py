"""The stack of transformer or conformer layers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from cljax.errors import InputError
from cljax.models.backbones.attention import Prefix, bucketed_bias, self_attention
from cljax.models.backbones.config import BackboneConfig
from cljax.models.backbones.frozen import Layer, normalise, recomputed
from cljax.models.backbones.layout import Weights, activation_dtype

_Attend = Callable[[Array, Array], tuple[Array, Any]]


def stored_prefix(rows: Float[Array, "*batch row width"], queries: Array) -> Prefix:
    """Takes the first half of the rows as keys and the second half as values."""
    keys, values = jnp.split(rows, 2, axis=-2)
    return Prefix(keys=keys, values=values)


class PrefixSegment(NamedTuple):
    """Consecutive layers that get a prefix.

    Attributes:
        first_layer: Where the segment starts, counting from 0.
        params: A tree of arrays whose leading axis runs over the segment's layers.
        choose: A pure function of one layer's `params` and its unscaled queries
            `[batch, frame, head, head_width]`.
    """

    first_layer: int
    params: Any
    choose: Callable[[Any, Array], Prefix] = stored_prefix


class Encoded(NamedTuple):
    """What `encode` returns. Under `jit`, a part that is not used is not computed.

    Attributes:
        layer_means: The time mean of each layer's output, before any final norm.
        layer_deviations: Its standard deviation over time.
        aux: For each prefix segment, its prefixes' `aux` with a leading layer axis.
    """

    hidden: Float[Array, "batch frame width"]
    layer_means: Float[Array, "layer batch width"]
    layer_deviations: Float[Array, "layer batch width"]
    aux: tuple[Any, ...]


def encode(
    config: BackboneConfig,
    weights: Weights,
    hidden: Float[Array, "batch frame width"],
    *,
    tokens: Float[Array, "layer batch token width"] | None = None,
    prefix: Sequence[PrefixSegment] | None = None,
    updates: Weights | None = None,
    final_norm: bool = True,
    dtype: DTypeLike | None = None,
    remat: bool = False,
) -> Encoded:
    """Runs the layers on the output of `embed`. The weights get no gradient.

    Args:
        tokens: Prompt tokens, put before the audio in each layer and dropped after it. Their
            batch axis may have size 1.
        prefix: Segments in ascending order that do not overlap.
        updates: For some of attention's projections, by name, `down` `[layer, width, rank]` and
            `up` `[layer, rank, width]`. Their product acts as if added to the kernel, which is
            never copied, so lanes share it.
        final_norm: Apply the norm that follows a pre-norm model's layers. Others have none.
        dtype: The type of the operands of the large matrix products; by default the one given to
            `cast_weights`. An accelerator stores their results in it too. Sums, norms, the
            softmax and what passes from layer to layer are float32.
        remat: Keep only each layer's input for the backward pass, and recompute the rest.
    """
    weights = lax.stop_gradient(weights)
    dtype = jnp.dtype(dtype or weights["layers"]["attention"]["query"]["kernel"].dtype)
    attention = dict(weights["layers"]["attention"])
    for name, update in (updates or {}).items():
        attention[name] = attention[name] | {"update": update}
    stacks = weights["layers"] | {"attention": attention}
    batch, frames, width = hidden.shape
    if tokens is not None and (tokens.ndim != 4 or len(tokens) != config.layers):
        raise ValueError(
            f"Expected tokens [{config.layers}, batch, token, {width}], got {tokens.shape}."
        )
    token_count = 0 if tokens is None else tokens.shape[2]
    distance_bias = None
    if config.family == "wavlm":
        distance_bias = bucketed_bias(
            config, weights["distance_bias"], frames, token_count + frames
        )

    def step(segment: PrefixSegment | None, x: Array, inputs: Any) -> tuple[Array, Any]:
        index, layer_tokens, params = inputs
        layer = Layer(stacks, index, dtype, config.norm_epsilon)
        attend = partial(
            self_attention,
            config,
            layer["attention"],
            distance_bias=distance_bias,
            choose_prefix=None if segment is None else partial(segment.choose, params),
        )
        rows = [x]
        if layer_tokens is not None:
            rows = [jnp.broadcast_to(layer_tokens, (batch, token_count, width)).astype(x.dtype), x]
        block = _conformer_block if config.is_conformer else _transformer_block
        x, aux = block(config, layer, rows, attend)
        return x, ((x.mean(1), x.std(1)), aux)

    hidden, moments, aux = jnp.asarray(hidden, activation_dtype(weights)), [], []
    for start, stop, segment in _spans(config.layers, prefix or ()):
        body = partial(step, segment)
        inputs = (
            jnp.arange(start, stop),
            None if tokens is None else tokens[start:stop],
            None if segment is None else segment.params,
        )
        hidden, (span_moments, span_aux) = lax.scan(
            recomputed(body) if remat else body, hidden, inputs
        )
        moments.append(span_moments)
        if segment is not None:
            aux.append(span_aux)
    if final_norm and config.pre_norm and not config.is_conformer:
        hidden = normalise(weights["norm"], hidden, config.norm_epsilon)
    means, deviations = (jnp.concatenate(spans) for spans in zip(*moments, strict=True))
    return Encoded(hidden, means, deviations, tuple(aux))


def _spans(
    layers: int, segments: Sequence[PrefixSegment]
) -> Iterator[tuple[int, int, PrefixSegment | None]]:
    """Covers all layers with the segments and the gaps between them."""
    done = 0
    for segment in segments:
        start = segment.first_layer
        stop = start + len(jax.tree.leaves(segment.params)[0])
        if start < done:
            raise ValueError("Prefix segments must be in ascending order and must not overlap.")
        if stop > layers:
            raise InputError(
                f"A prefix reaches layer {stop}, but the backbone has {layers}. "
                "Use a deeper backbone or fewer prompted layers."
            )
        if start > done:
            yield done, start, None
        yield start, stop, segment
        done = stop
    if done < layers:
        yield done, layers, None


def _feed_forward(config: BackboneConfig, layer: Layer, x: Array) -> Array:
    return layer["down"].linear(layer.activate(config.activation, layer["up"].linear(x)))


def _transformer_block(
    config: BackboneConfig, layer: Layer, rows: list[Array], attend: _Attend
) -> tuple[Array, Any]:
    """`rows` holds any tokens, then the audio. The tokens serve as keys and values only."""
    attention_norm, feed_forward = layer["attention"]["norm"], layer["feed_forward"]
    context = [*map(attention_norm.normalise, rows)] if config.pre_norm else rows
    mixed, aux = attend(context[-1], jnp.concatenate([*map(layer.stored, context)], 1))
    x = rows[-1] + mixed
    if config.pre_norm:
        return x + _feed_forward(config, feed_forward, feed_forward["norm"].normalise(x)), aux
    x = attention_norm.normalise(x)
    return feed_forward["norm"].normalise(x + _feed_forward(config, feed_forward, x)), aux


def _conformer_block(
    config: BackboneConfig, layer: Layer, rows: list[Array], attend: _Attend
) -> tuple[Array, Any]:
    """The convolution carries the tokens into the audio, so they stay until it has run."""

    def half_step(part: Layer, x: Array) -> Array:
        return x + 0.5 * _feed_forward(config, part, part["norm"].normalise(x))

    x = half_step(layer["feed_forward_in"], jnp.concatenate(rows, 1))
    context = layer["attention"]["norm"].normalise(x)
    mixed, aux = attend(context, context)
    x += mixed
    x += _causal_convolution(config, layer["convolution"], x)
    audio = x[:, -rows[-1].shape[1] :]
    return layer["norm"].normalise(half_step(layer["feed_forward_out"], audio)), aux


def _causal_convolution(config: BackboneConfig, layer: Layer, x: Array) -> Array:
    @recomputed
    def depthwise(doubled: Array) -> Array:
        taps = layer["taps"].read()[:, 0].T
        padded = jnp.pad(jax.nn.glu(doubled), ((0, 0), (len(taps) - 1, 0), (0, 0)))
        return jnp.asarray(sum(padded[:, i : i + x.shape[1]] * tap for i, tap in enumerate(taps)))

    y = depthwise(layer["up"].linear(layer["norm"].normalise(x)))
    return layer["down"].linear(layer.activate(config.activation, layer["inner_norm"].normalise(y)))
