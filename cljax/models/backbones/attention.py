"""Self-attention with relative positions, prompt tokens and prefixes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cljax.models.backbones.config import BackboneConfig
from cljax.models.backbones.frozen import Layer, recomputed

# Unlike a plain flag, this is part of the key under which `jit` keeps what it has traced.
_portable = jax.make_user_context(False)


def portable_attention() -> AbstractContextManager[None]:
    """What is traced inside leaves cuDNN out, so that it can be exported for any platform."""
    return _portable(True)


class Prefix(NamedTuple):
    """Rows placed before a layer's projected keys and values. They have no position.

    Give either `keys` or `logits`. The batch axis may be left out.

    Attributes:
        logits: Enter the softmax as they are, unscaled, and are the same for every frame.
        aux: Any tree of arrays. `encode` returns it, stacked over the segment's layers.
    """

    values: Float[Array, "*batch row width"]
    keys: Float[Array, "*batch row width"] | None = None
    logits: Float[Array, "*batch head row"] | None = None
    aux: Any = None


ChoosePrefix = Callable[[Float[Array, "batch frame head head_width"]], Prefix]


def self_attention(
    config: BackboneConfig,
    layer: Layer,
    x: Float[Array, "batch frame width"],
    context: Float[Array, "batch token width"],
    distance_bias: Float[Array, "head frame token"] | None,
    choose_prefix: ChoosePrefix | None,
) -> tuple[Float[Array, "batch frame width"], Any]:
    """Lets `x` attend to `context`, which ends with `x`. Also returns the prefix's `aux`."""

    def split_heads(rows: Array) -> Array:
        rows = jnp.broadcast_to(rows, (len(x), *rows.shape[-2:])).astype(x.dtype)
        return rows.reshape(*rows.shape[:2], config.heads, config.head_width)

    # The other families' biases depend on the query, so fusing would still store every logit.
    fusable = config.family == "wav2vec2" and cudnn_supports(layer.dtype, config.head_width)
    if fusable and choose_prefix is None:
        # With every row as a query, no array is padded or cut between the two projections.
        tokens, even = context.shape[1], _even_length(context)
        parts = (split_heads(layer[name].linear(even)) for name in ("query", "key", "value"))
        mixed = _fused_attention([*parts], tokens, layer.dtype).reshape(even.shape)
        return layer["output"].linear(mixed)[:, tokens - x.shape[1] : tokens], None

    queries = split_heads(layer["query"].linear(x))
    keys = split_heads(layer["key"].linear(context))
    values = split_heads(layer["value"].linear(context))
    prefix = None if choose_prefix is None else choose_prefix(queries)
    if prefix is not None:
        if (prefix.keys is None) == (prefix.logits is None):
            raise ValueError("A Prefix needs either keys or logits, and not both.")
        values = jnp.concatenate([split_heads(prefix.values), values], 1)
        if prefix.keys is not None:
            keys = jnp.concatenate([split_heads(prefix.keys), keys], 1)
    prefix_logits = None if prefix is None else prefix.logits

    def attend(queries: Array, keys: Array, values: Array) -> Array:
        logits = jnp.einsum("bhqd,bhkd->bhqk", queries * config.head_width**-0.5, keys)
        bias = None
        if config.is_conformer:
            bias = _relative_key_bias(config, layer["distance_keys"].read(), queries)
        elif distance_bias is not None:
            bias = _gate(layer["gate"].read(), split_heads(x)) * distance_bias
        if bias is not None:
            logits += jnp.pad(bias, [(0, 0)] * 3 + [(keys.shape[2] - context.shape[1], 0)])
        if prefix_logits is not None:
            shape = (*logits.shape[:3], prefix_logits.shape[-1])
            logits = jnp.concatenate(
                [jnp.broadcast_to(prefix_logits[..., None, :], shape), logits], -1
            )
        return jax.nn.softmax(logits) @ values

    if fusable and prefix_logits is None:
        padded = [*map(_even_length, (queries, keys, values))]
        mixed = _fused_attention(padded, keys.shape[1], layer.dtype)[:, : x.shape[1]]
    else:
        by_head = (rows.swapaxes(1, 2) for rows in (queries, keys, values))
        mixed = recomputed(attend)(*by_head).swapaxes(1, 2)
    return layer["output"].linear(mixed.reshape(x.shape)), None if prefix is None else prefix.aux


def cudnn_supports(dtype: Any, head_width: int) -> bool:
    """Whether cuDNN's fused attention runs here: 16 bits, on an NVIDIA Ampere GPU or later."""
    fits = jnp.dtype(dtype).itemsize == 2 and head_width % 8 == 0 and head_width <= 128
    return fits and not _portable.value and _on_recent_nvidia_gpu()


def _on_recent_nvidia_gpu() -> bool:
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= 8


def _even_length(x: Array) -> Array:
    """JAX differentiates cuDNN's attention only at even lengths."""
    return jnp.pad(x, [(0, 0), (0, x.shape[1] % 2), *[(0, 0)] * (x.ndim - 2)])


def _fused_attention(even: list[Array], tokens: int, dtype: Any) -> Array:
    """Takes queries, keys and values of even lengths. Keys after the first `tokens` are masked."""
    # Its rule for `vmap` needs every argument mapped on axis 0, so all derive from one array.
    joined = jnp.concatenate(even, 1).astype(dtype)
    zeros = 0 * joined[:, 0, 0, 0].astype(jnp.int32)
    queries, keys, values = jnp.split(joined, np.cumsum([x.shape[1] for x in even[:2]]), 1)
    mixed = jax.nn.dot_product_attention(
        queries,
        keys,
        values,
        query_seq_lengths=zeros + queries.shape[1],
        key_value_seq_lengths=zeros + tokens,
        implementation="cudnn",
    )
    return mixed.astype(jnp.float32)


def bucketed_bias(
    config: BackboneConfig, table: Float[Array, "bucket head"], frames: int, tokens: int
) -> Float[Array, "head frame token"]:
    """WavLM's bias, by signed distance, for the last `frames` of `tokens` positions."""
    offsets = np.arange(tokens) - np.arange(tokens - frames, tokens)[:, None]
    distances = np.abs(offsets)
    per_side = config.distance_buckets // 2
    exact = per_side // 2
    far = np.log(np.maximum(distances, exact) / exact) / np.log(config.max_bucket_distance / exact)
    far = np.minimum(exact + far * (per_side - exact), per_side - 1).astype(int)
    return table.T[:, per_side * (offsets > 0) + np.where(distances < exact, distances, far)]


def _gate(
    gate: dict[str, Array], x: Float[Array, "batch frame head head_width"]
) -> Float[Array, "batch head frame 1"]:
    """How strongly WavLM applies its distance bias to each query."""
    sums = (x @ gate["weight"].T + gate["bias"]).reshape(*x.shape[:3], 2, -1).sum(-1)
    update, reset = jnp.split(jax.nn.sigmoid(sums).swapaxes(1, 2), 2, -1)
    return update * (reset * gate["scale"] - 1) + 2


def _relative_key_bias(
    config: BackboneConfig, table: Array, queries: Float[Array, "batch head frame head_width"]
) -> Float[Array, "batch head frame frame"]:
    """W2V-BERT's product of each query with a key for the clipped distance."""
    *leading, frames, head_width = queries.shape
    left = config.max_left_distance
    rows = np.clip(np.arange(-frames, frames + 1), -left, config.max_right_distance) + left
    by_offset = queries @ table[rows].T * head_width**-0.5
    # Reading the rows back one element shorter shifts row i by i, with no gather to differentiate.
    skewed = by_offset.reshape(*leading, -1)[..., frames:]
    return skewed.reshape(*leading, frames, 2 * frames)[..., :frames]
