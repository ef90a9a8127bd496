"""The accelerator's form of a stage: one fused norm and activation between XLA's convolutions.

Nothing here merges the channels with another axis, so XLA is free to keep every wide array
channels-last, as cuDNN wants it. See docs/architecture.md.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from cljax.models.convolution import Planes
from cljax.models.norm import Channels, Moments, gain_and_bias, norm_cotangents

Activation = Callable[[Array], Array]
_PLACES = (1, 2, 3)


class Weights(NamedTuple):
    """The norm's scale and shift, and any pointwise convolution to a few channels after it."""

    scale: Channels
    shift: Channels
    mix: Float[Array, "channel output"] | None = None


def spread(channels: Channels) -> Array:
    """One value for each channel, shaped to meet planes."""
    return channels[:, None, None, None]


def infer(
    activate: Activation, bins: int | None, y: Planes, weights: Weights, moments: Moments
) -> Planes:
    """Normalises with given statistics and activates; then mixes, or pools each `bins` rows."""
    return _finish(activate, bins, y, weights, moments)[0]


def train(
    activate: Activation, bins: int | None, y: Planes, weights: Weights
) -> tuple[Planes, Moments]:
    """`infer` with the batch's own statistics, which it returns without a gradient."""
    output, moments = _train(activate, bins, y, weights)
    return output, lax.stop_gradient(moments)


def _normalised(y: Planes, weights: Weights, moments: Moments) -> Planes:
    gain, bias = gain_and_bias(weights.scale, weights.shift, moments)
    return y * spread(gain) + spread(bias)


def _finish(
    activate: Activation, bins: int | None, y: Planes, weights: Weights, moments: Moments
) -> tuple[Planes, Array | None]:
    """The output, and which row of each pooled group is its first highest."""
    if bins is None:
        active = activate(_normalised(y, weights, moments))
        if weights.mix is None:
            return active.astype(y.dtype), None
        return jnp.stack([(active * spread(column)).sum(0) for column in weights.mix.T]), None
    # Unrolled, a group is one thread's work; a reduction over so few rows would waste a warp.
    end = y.shape[1] // bins * bins
    rows = [lax.slice_in_dim(y, row, end, bins, axis=1) for row in range(bins)]
    rows = [activate(_normalised(row, weights, moments)) for row in rows]
    highest, winner = rows[0], jnp.zeros(rows[0].shape, jnp.uint8)
    for number, row in enumerate(rows[1:], start=1):
        higher = row > highest
        highest, winner = jnp.where(higher, row, highest), jnp.where(higher, number, winner)
    return (highest + reduce(jnp.add, rows) / bins).astype(y.dtype), winner


def _unpool(doutput: Planes, winner: Array, bins: int, height: int) -> Planes:
    def repeated(x: Array) -> Array:
        left_over = height - bins * x.shape[1]
        return jnp.pad(jnp.repeat(x, bins, 1), ((0, 0), (0, left_over), (0, 0), (0, 0)))

    row = (jnp.arange(height) % bins).astype(winner.dtype)[None, :, None, None]
    return repeated(doutput) * ((repeated(winner) == row).astype(jnp.float32) + 1 / bins)


def _train_forward(
    activate: Activation, bins: int | None, y: Planes, weights: Weights
) -> tuple[Any, Any]:
    # A sum of squares loses the variance to rounding unless it is taken near the mean.
    pivot = y[:, y.shape[1] // 2, 0, y.shape[3] // 2].astype(jnp.float32)
    moved = y - spread(pivot)
    mean = moved.mean(_PLACES)
    moments = Moments(mean + pivot, jnp.maximum((moved * moved).mean(_PLACES) - mean**2, 0))
    # Without the barriers, XLA shares work between the passes by storing it in float32.
    y, moments = lax.optimization_barrier((y, moments))
    output, winner = _finish(activate, bins, y, weights, moments)
    return (output, moments), (y, winner, weights, moments)


def _train_backward(activate: Activation, bins: int | None, saved: Any, cotangents: Any) -> Any:
    y, winner, weights, moments = saved

    def undo_finish(y: Planes, winner: Array, doutput: Planes) -> tuple[Planes, Array | None]:
        active, pull_back = jax.vjp(activate, _normalised(y, weights, moments))
        dactive, dmix = doutput, None
        if bins is not None:
            dactive = _unpool(doutput, winner, bins, y.shape[1])
        elif weights.mix is not None:
            each = [doutput[output : output + 1] for output in range(len(doutput))]
            dactive = reduce(jnp.add, map(jnp.multiply, each, map(spread, weights.mix.T)))
            dmix = jnp.stack([(active * one).sum(_PLACES) for one in each], 1)
        return pull_back(dactive.astype(active.dtype))[0], dmix

    wide = lax.optimization_barrier((y, winner, cotangents[0]))
    dz, dmix = undo_finish(*wide)
    sums = dz.sum(_PLACES), (dz * (wide[0] - spread(moments.mean))).sum(_PLACES), dmix
    wide, (dshift, dz_deviation, dmix) = lax.optimization_barrier((wide, sums))
    dscale, slope, offset = norm_cotangents(weights.scale, moments, dshift, dz_deviation, y[0].size)
    gain, _ = gain_and_bias(weights.scale, weights.shift, moments)
    dy = undo_finish(*wide)[0] * spread(gain) - wide[0] * spread(slope) - spread(offset)
    return dy.astype(y.dtype), Weights(dscale, dshift, dmix)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _train(
    activate: Activation, bins: int | None, y: Planes, weights: Weights
) -> tuple[Planes, Moments]:
    return _train_forward(activate, bins, y, weights)[0]


_train.defvjp(_train_forward, _train_backward)
