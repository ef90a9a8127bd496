"""Layers that start, normalise and update as PyTorch's do. Images are channels-first."""

import math
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cljax.models import grouped, native, stage
from cljax.models.compute import Compute
from cljax.models.convolution import Images, Planes, Window, kernel_matrix, to_images, to_planes
from cljax.models.native import Activation
from cljax.models.norm import Moments, normalise
from cljax.models.tiles import Tiling

NORM_MOMENTUM = 0.1
MOST_MIXED_CHANNELS = 4


def uniform(bound: float) -> nn.initializers.Initializer:
    """Draws initial values evenly from `-bound` to `bound`."""
    return partial(jax.random.uniform, minval=-bound, maxval=bound)


class Linear(nn.Module):
    """An affine map of the last axis."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        start = uniform(x.shape[-1] ** -0.5)
        kernel = self.param("kernel", start, (x.shape[-1], self.features))
        bias = self.param("bias", start, (self.features,))
        return jnp.matmul(x, kernel.astype(x.dtype), preferred_element_type=jnp.float32) + bias


class Conv(nn.Module):
    """A two-dimensional convolution with stride 1 that keeps the width.

    Attributes:
        taps: The kernel's rows and its (odd number of) columns.
        row_padding: Zero rows above and below; the default keeps the height of an odd kernel.
    """

    inputs: int
    features: int
    taps: tuple[int, int]
    row_padding: int | None = None
    use_bias: bool = True
    compute: Compute = Compute()

    def setup(self) -> None:
        start = uniform((math.prod(self.taps) * self.inputs) ** -0.5)
        self.kernel = self.param("kernel", start, (*self.taps, self.inputs, self.features))
        self.bias = self.param("bias", start, (self.features,)) if self.use_bias else None

    def __call__(self, x: Images) -> Float[Array, "batch features new_height width"]:
        bias = self.bias_or_zero()
        if self.compute.native:
            y = grouped.convolve(to_planes(x), self.kernel, self.padding, self.compute.precision)
            return to_images((y + native.spread(bias)).astype(y.dtype))
        planes = to_planes(x.astype(jnp.float32))
        parts = _stage(planes.shape, self, lambda z: z)
        return to_images(stage.convolve(parts, planes, kernel_matrix(self.kernel), bias, None))

    @property
    def padding(self) -> int:
        return self.taps[0] // 2 if self.row_padding is None else self.row_padding

    def new_height(self, height: int) -> int:
        return height + 2 * self.padding - self.taps[0] + 1

    def fuses(self) -> bool:
        """Whether `conv_norm` may use its kernel without calling it."""
        return True

    def bias_or_zero(self) -> Float[Array, "features"]:
        return jnp.zeros(self.features) if self.bias is None else self.bias


class BatchNorm(nn.Module):
    """Batch norm over axis 1. Running statistics move by 0.1 and use the n - 1 variance."""

    channels: int

    def setup(self) -> None:
        shape = (self.channels,)
        self.scale = self.param("scale", nn.initializers.ones, shape)
        self.bias = self.param("bias", nn.initializers.zeros, shape)
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        self.var = self.variable("batch_stats", "var", jnp.ones, shape)

    def __call__(
        self, x: Float[Array, "batch channel *place"], *, train: bool
    ) -> Float[Array, "batch channel *place"]:
        flat = x.astype(jnp.float32).reshape(len(x), self.channels, -1)
        moments = self.running()
        if train:
            moments = Moments(flat.mean((0, 2)), flat.var((0, 2)))
            self.track(moments, x.size // self.channels)
        return normalise(flat, self.scale, self.bias, moments).reshape(x.shape)

    def running(self) -> Moments:
        """The statistics that inference uses."""
        return Moments(self.mean.value, self.var.value)

    def track(self, moments: Moments, count: int) -> None:
        """Moves the running statistics towards those of `count` values per channel."""
        if not self.is_initializing():
            unbiased = moments.variance * count / max(count - 1, 1)
            self.mean.value += NORM_MOMENTUM * (moments.mean - self.mean.value)
            self.var.value += NORM_MOMENTUM * (unbiased - self.var.value)


def conv_norm(
    x: Images,
    conv: Conv,
    norm: BatchNorm,
    activate: Activation,
    then: Conv | None = None,
    *,
    train: bool,
) -> Images:
    """Computes `then(activate(norm(conv(x))))` with less memory traffic than those calls take.

    `activate` must treat each value on its own.
    """
    return to_images(conv_norm_planes(to_planes(x), conv, norm, activate, then, train=train))


def conv_norm_planes(
    x: Planes,
    conv: Conv,
    norm: BatchNorm,
    activate: Activation,
    then: Conv | None = None,
    *,
    pooled_rows: int | None = None,
    train: bool,
) -> Planes:
    """`conv_norm` in its own layout, which saves transposing between stages.

    Given `pooled_rows` and no `then`, each so many rows become one: their maximum plus their mean.
    Rows that fill no group are left out.
    """
    if not conv.fuses():
        y = to_planes(conv(to_images(x)))
        y = native.infer(
            activate, pooled_rows, y, native.Weights(norm.scale, norm.bias), norm.running()
        )
        return to_planes(then(to_images(y))) if then else y
    # The norm subtracts the first bias again, so it only ever needs to meet the mean.
    bias, running, compute = conv.bias_or_zero(), norm.running(), conv.compute
    given = None if train else running._replace(mean=running.mean - bias)
    form = _native_stage if compute.native else _product_stage
    run = partial(form, conv, activate, then, pooled_rows, given)
    weights = conv.kernel, norm.scale, norm.bias, then.kernel if then else None
    y, moments = (jax.checkpoint(run) if train and compute.recompute else run)(x, *weights)
    if train:
        count = conv.new_height(x.shape[1]) * math.prod(x.shape[2:])
        norm.track(moments._replace(mean=moments.mean + bias), count)
    if then is None:
        return y
    flat = compute.flat(y, 1)
    last_bias = jnp.expand_dims(then.bias_or_zero(), range(1, flat.ndim))
    return (flat + last_bias).astype(y.dtype).reshape(y.shape)


def _native_stage(
    conv: Conv,
    activate: Activation,
    then: Conv | None,
    pooled_rows: int | None,
    given: Moments | None,
    x: Planes,
    *weights: Any,
) -> tuple[Planes, Moments]:
    (first, scale, shift, last), precision = weights, conv.compute.precision
    # Mixing to a few channels costs less than storing the activations for a convolution.
    mixes = then is not None and then.taps == (1, 1) and then.features <= MOST_MIXED_CHANNELS
    inner = native.Weights(scale, shift, last[0, 0] if mixes else None)
    y = grouped.convolve(x, first, conv.padding, precision)
    if given is None:
        y, moments = native.train(activate, pooled_rows, y, inner)
    else:
        y, moments = native.infer(activate, pooled_rows, y, inner, given), given
    return grouped.convolve(y, last, then.padding, precision) if then and not mixes else y, moments


def _product_stage(
    conv: Conv,
    activate: Activation,
    then: Conv | None,
    pooled_rows: int | None,
    given: Moments | None,
    x: Planes,
    *weights: Any,
) -> tuple[Planes, Moments]:
    (first, scale, shift, last), x = weights, x.astype(jnp.float32)
    parts = _stage(x.shape, conv, activate, then, pooled_rows)
    last = kernel_matrix(last[::-1, ::-1].mT) if then else None
    matrices = stage.StageWeights(kernel_matrix(first), scale, shift, last)
    if given is None:
        return stage.train(parts, x, matrices)
    return stage.infer(parts, x, matrices, given), given


def _stage(
    shape: tuple[int, ...],
    conv: Conv,
    activate: Activation,
    then: Conv | None = None,
    pooled_rows: int | None = None,
) -> stage.Stage:
    _, height, batch, width = shape
    height = conv.new_height(height)
    row_bytes = 4 * batch * width * (math.prod(conv.taps) * conv.inputs + conv.features)
    group = pooled_rows or 1
    tiling = Tiling.fit(height, row_bytes, conv.compute.tile_limit(), group)
    first = Window(conv.taps, conv.padding, tiling, batch, width)
    taps, padding = (then.taps, then.taps[0] - 1 - then.padding) if then else ((1, 1), 0)
    last = Window(taps, padding, tiling.pooled(group), batch, width)

    def pool(z: Array) -> Array:
        return stage.pool(activate(z.reshape(-1, group, first.pitch))).reshape(len(z), -1)

    outputs = (then or conv).features
    return stage.Stage(first, pool if pooled_rows else activate, last, outputs, conv.compute)


@jax.custom_jvp
def elu(x: Array) -> Array:
    """ELU, by `exp` rather than the far slower `expm1`: the error stays below 1e-7."""
    return jnp.maximum(x, 0) + (jnp.exp(jnp.minimum(x, 0)) - 1)


elu.defjvps(lambda dx, y, x: dx * (jnp.minimum(y, 0) + 1))
