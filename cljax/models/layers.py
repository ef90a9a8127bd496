"""Layers that start, normalise and update as PyTorch's do."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cljax.models import grouped, native, stage, wide
from cljax.models.compute import Compute
from cljax.models.convolution import (
    Pixels,
    Planes,
    Window,
    kernel_matrix,
    to_pixels,
    to_planes,
    turned,
)
from cljax.models.native import Activation
from cljax.models.norm import Moments, normalise_last_axis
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

    def __call__(self, x: Pixels) -> Pixels:
        if not self.compute.wide:
            y = grouped.convolve(to_planes(x), self.kernel, self.padding, self.compute.precision)
            return to_pixels(self.add_bias(y))
        y = wide.convolve(self.padding, x.astype(jnp.float32), self.kernel)
        return y + self.bias_or_zero()[None, None, None]

    def add_bias(self, y: Planes) -> Planes:
        flat = self.compute.flat(y, 1)
        bias = jnp.expand_dims(self.bias_or_zero(), range(1, flat.ndim))
        return (flat + bias).astype(y.dtype).reshape(y.shape)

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
    """Batch norm over the last axis. Running statistics move by 0.1 and use the n - 1 variance."""

    channels: int

    def setup(self) -> None:
        shape = (self.channels,)
        self.scale = self.param("scale", nn.initializers.ones, shape)
        self.bias = self.param("bias", nn.initializers.zeros, shape)
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        self.var = self.variable("batch_stats", "var", jnp.ones, shape)

    def __call__(
        self, x: Float[Array, "*place channel"], *, train: bool
    ) -> Float[Array, "*place channel"]:
        given = None if train else self.running()
        y, moments = normalise_last_axis(x.astype(jnp.float32), self.scale, self.bias, given)
        if train:
            self.track(moments, x.size // self.channels)
        return y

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
    x: Pixels, conv: Conv, norm: BatchNorm, activate: Activation, then: Conv, *, train: bool
) -> Pixels:
    """Computes `then(activate(norm(conv(x))))` with less memory traffic than those calls take.

    `activate` must treat each value on its own.
    """
    if not conv.compute.wide or not conv.fuses():
        return to_pixels(conv_norm_planes(to_planes(x), conv, norm, activate, then, train=train))
    form = partial(_wide_stage, conv, activate, then)
    y = _tracked(form, x, x.shape[:3], conv, norm, then, train=train)
    return y + then.bias_or_zero()[None, None, None]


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
    """`conv_norm` in the layout that suits a CPU when few channels go in and come out.

    Given `pooled_rows` and no `then`, each so many rows become one: their maximum plus their mean.
    Rows that fill no group are left out.
    """
    if not conv.fuses():
        y = to_planes(conv(to_pixels(x)))
        y = native.infer(
            activate, pooled_rows, y, native.Weights(norm.scale, norm.bias), norm.running()
        )
        return to_planes(then(to_pixels(y))) if then else y
    form = _native_stage if conv.compute.native else _product_stage
    run = partial(form, conv, activate, then, pooled_rows)
    y = _tracked(run, x, x.shape[1:], conv, norm, then, train=train)
    return then.add_bias(y) if then else y


def _tracked(
    form: Callable[..., tuple[Array, Moments]],
    x: Array,
    places: tuple[int, ...],
    conv: Conv,
    norm: BatchNorm,
    then: Conv | None,
    *,
    train: bool,
) -> Array:
    """Runs a form of the stage on the layers' variables, all but the last bias."""
    # The norm subtracts the first bias again, so it only ever needs to meet the mean.
    bias, running = conv.bias_or_zero(), norm.running()
    run = partial(form, None if train else running._replace(mean=running.mean - bias))
    weights = conv.kernel, norm.scale, norm.bias, then.kernel if then else None
    y, moments = (jax.checkpoint(run) if train and conv.compute.recompute else run)(x, *weights)
    if train:
        count = conv.new_height(places[0]) * math.prod(places[1:])
        norm.track(moments._replace(mean=moments.mean + bias), count)
    return y


def _wide_stage(
    conv: Conv, activate: Activation, then: Conv, given: Moments | None, x: Pixels, *weights: Any
) -> tuple[Pixels, Moments]:
    first, scale, shift, last = weights
    y = wide.convolve(conv.padding, x.astype(jnp.float32), first)
    z, moments = normalise_last_axis(y, scale, shift, given)
    return wide.convolve(then.padding, activate(z), last), moments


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
    last = kernel_matrix(turned(last)) if then else None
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
