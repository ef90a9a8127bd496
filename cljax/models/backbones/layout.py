"""A backbone's tree of weights: its names, its shapes and how it is filled.

Arrays keep PyTorch's axis order, so a kernel is `[output, input]`. Those under `layers` have a
further leading axis, the layer.
"""

import dataclasses
import hashlib
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import PRNGKeyArray

from cljax.models.backbones.config import MEL_BINS, BackboneConfig

Weights = dict[str, Any]

PROJECTION = "feature_projection.projection"
POSITIONAL_KERNEL = "encoder.pos_conv_embed.conv.weight"
# XLA's CPU client adopts a host buffer without copying it only if it is aligned like this.
_ALIGNMENT_BYTES = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    """A frozen model. `fingerprint` identifies its configuration and weights, for cache keys."""

    config: BackboneConfig
    weights: Weights = dataclasses.field(repr=False)
    fingerprint: str


@dataclasses.dataclass(frozen=True)
class Slot:
    """A tensor's name and shape in a transformers checkpoint. `{}` stands for the layer."""

    name: str
    shape: tuple[int, ...]


def _linear(name: str, *shape: int, bias: bool = True) -> Weights:
    kernel = {"kernel": Slot(f"{name}.weight", shape)}
    return kernel | {"bias": Slot(f"{name}.bias", shape[:1])} if bias else kernel


def _norm(name: str, width: int) -> Weights:
    return {"scale": Slot(f"{name}.weight", (width,)), "bias": Slot(f"{name}.bias", (width,))}


def _feed_forward(config: BackboneConfig, name: str, norm_name: str) -> Weights:
    return {
        "norm": _norm(norm_name, config.width),
        "up": _linear(f"{name}.intermediate_dense", config.feed_forward_width, config.width),
        "down": _linear(f"{name}.output_dense", config.width, config.feed_forward_width),
    }


def _attention(config: BackboneConfig, pattern: str, norm_name: str) -> Weights:
    parts = {"query": "q", "key": "k", "value": "v", "output": "out"}
    return {"norm": _norm(norm_name, config.width)} | {
        ours: _linear(pattern.format(theirs), config.width, config.width)
        for ours, theirs in parts.items()
    }


def _transformer_layer(config: BackboneConfig) -> Weights:
    attention = _attention(config, "attention.{}_proj", "layer_norm")
    if config.family == "wavlm":
        attention["gate"] = {
            "weight": Slot("attention.gru_rel_pos_linear.weight", (8, config.head_width)),
            "bias": Slot("attention.gru_rel_pos_linear.bias", (8,)),
            "scale": Slot("attention.gru_rel_pos_const", (1, config.heads, 1, 1)),
        }
    feed_forward = _feed_forward(config, "feed_forward", "final_layer_norm")
    return {"attention": attention, "feed_forward": feed_forward}


def _conformer_layer(config: BackboneConfig) -> Weights:
    width = config.width
    distances = config.max_left_distance + config.max_right_distance + 1
    table = Slot("self_attn.distance_embedding.weight", (distances, config.head_width))
    attention = _attention(config, "self_attn.linear_{}", "self_attn_layer_norm")
    return {
        "feed_forward_in": _feed_forward(config, "ffn1", "ffn1_layer_norm"),
        "attention": attention | {"distance_keys": table},
        "convolution": {
            "norm": _norm("conv_module.layer_norm", width),
            "up": _linear("conv_module.pointwise_conv1", 2 * width, width, 1, bias=False),
            "taps": Slot("conv_module.depthwise_conv.weight", (width, 1, config.depthwise_taps)),
            "inner_norm": _norm("conv_module.depthwise_layer_norm", width),
            "down": _linear("conv_module.pointwise_conv2", width, width, 1, bias=False),
        },
        "feed_forward_out": _feed_forward(config, "ffn2", "ffn2_layer_norm"),
        "norm": _norm("final_layer_norm", width),
    }


def _waveform_stem(config: BackboneConfig) -> Weights:
    convolutions, inputs = [], 1
    for index, (outputs, taps) in enumerate(
        zip(config.conv_channels, config.conv_taps, strict=True)
    ):
        name = f"feature_extractor.conv_layers.{index}"
        convolution = _linear(f"{name}.conv", outputs, inputs, taps, bias=config.conv_bias)
        if config.conv_norm == "layer" or index == 0:
            convolution["norm"] = _norm(f"{name}.layer_norm", outputs)
        convolutions.append(convolution)
        inputs = outputs
    shape = (config.width, config.width // config.position_groups, config.position_taps)
    stem = {
        "convolutions": convolutions,
        "position": _linear(POSITIONAL_KERNEL.removesuffix(".weight"), *shape),
        "norm": _norm("encoder.layer_norm", config.width),
    }
    if config.family == "wavlm":
        name = "encoder.layers.0.attention.rel_attn_embed.weight"
        return stem | {"distance_bias": Slot(name, (config.distance_buckets, config.heads))}
    return stem


def slots(config: BackboneConfig) -> Weights:
    """The tree of weights, with a `Slot` in place of each array."""
    if config.is_conformer:
        stem, features, layer = {}, 2 * MEL_BINS, _conformer_layer(config)
    else:
        stem, features = _waveform_stem(config), config.conv_channels[-1]
        layer = _transformer_layer(config)
    return stem | {
        "projection_norm": _norm("feature_projection.layer_norm", features),
        "projection": _linear(PROJECTION, config.width, features),
        "layers": jax.tree.map(lambda s: Slot("encoder.layers.{}." + s.name, s.shape), layer),
    }


def tensor_shapes(config: BackboneConfig) -> dict[str, tuple[int, ...]]:
    """The name and shape of each tensor that the backbone needs from a checkpoint."""
    return {
        slot.name.format(layer): slot.shape
        for slot in jax.tree.leaves(slots(config))
        for layer in range(config.layers)
    }


def assemble(config: BackboneConfig, tensor: Callable[[str], np.ndarray]) -> Weights:
    """Builds float32 weights from tensors, which it asks for by name, one at a time."""

    def fill(slot: Slot) -> jax.Array:
        if "{}" not in slot.name:
            return jnp.array(tensor(slot.name), jnp.float32)
        size_bytes = 4 * config.layers * math.prod(slot.shape)
        memory = np.empty(size_bytes + _ALIGNMENT_BYTES, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT_BYTES
        stack = memory[start : start + size_bytes].view(np.float32).reshape(-1, *slot.shape)
        for layer in range(config.layers):
            stack[layer] = tensor(slot.name.format(layer))
        return jax.device_put(stack, may_alias=True).block_until_ready()

    return jax.tree.map(fill, slots(config))


def random_tensor(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Values that keep activations near unit variance. None is exactly 0 or 1."""
    values = rng.random(shape, np.float32)
    values -= 0.5
    values *= math.sqrt(12 / math.prod(shape[1:])) if len(shape) > 1 else 0.2
    return values + 1 if name.endswith("norm.weight") else values


def random_backbone(config: BackboneConfig, key: PRNGKeyArray) -> Backbone:
    """An untrained backbone, for tests and timings."""
    seed = jax.random.key_data(key).tolist()
    rng, shapes = np.random.default_rng(seed), tensor_shapes(config)
    weights = assemble(config, lambda name: random_tensor(name, shapes[name], rng))
    return Backbone(config, weights, fingerprint(config, f"random {seed}"))


def fingerprint(config: BackboneConfig, content: str) -> str:
    """A short digest of a configuration and of a text that identifies the weights."""
    return hashlib.sha256(f"{config!r} {content}".encode()).hexdigest()[:32]


def cast_weights(weights: Weights, dtype: DTypeLike) -> Weights:
    """Stores the layers' kernels in `dtype`. Call it once, outside the training step.

    Norms, biases and everything ahead of the layers stay in float32.
    """

    def cast(path: tuple[Any, ...], array: jax.Array) -> jax.Array:
        return array.astype(dtype) if path[-1].key == "kernel" else array

    return weights | {"layers": jax.tree.map_with_path(cast, weights["layers"])}


def activation_dtype(weights: Weights) -> np.dtype:
    """float32, unless all the weights were widened to float64."""
    return weights["projection"]["kernel"].dtype
