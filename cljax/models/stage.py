"""Convolution, batch norm, activation and a second convolution, as one operation on tiles.

The wide activations in the middle hold nearly all of a model's memory traffic, so they are worked
on one tile at a time. The first convolution gathers its taps before its product and
the second scatters them after: both shift only the narrow side. See docs/architecture.md.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from cljax.models.compute import Compute
from cljax.models.convolution import Canvas, Index, Padded, Planes, Window
from cljax.models.norm import Channels, Moments, gain_and_bias, norm_cotangents, normalise
from cljax.models.tiles import Tiling, blank

Tile = Float[Array, "_channel _place"]
Matrix = Float[Array, "_patch _channel"]
Groups = Float[Array, "group bin place"]


class StageWeights(NamedTuple):
    """The first convolution, the norm's scale and shift, and the second convolution, if any."""

    first: Matrix
    scale: Channels
    shift: Channels
    last: Matrix | None


@dataclass(frozen=True)
class Stage:
    """The fixed parts of a stage.

    Attributes:
        first: Slides over the input.
        activate: Treats each place of a tile on its own, or pools its rows.
        last: Slides over the output, from which it would gather one patch for each activation.
        outputs: The output's channels.
    """

    first: Window
    activate: Callable[[Tile], Tile]
    last: Window
    outputs: int
    compute: Compute

    @property
    def tiling(self) -> Tiling:
        return self.first.tiling

    def product(self, a: Array, b: Array) -> Array:
        a, b = self.compute.operand(a), self.compute.operand(b)
        return jnp.matmul(a, b, preferred_element_type=jnp.float32)

    def sum_of_outer_products(self, a: Tile, b: Tile) -> Array:
        a, b = self.compute.operand(a), self.compute.operand(b)
        return jnp.inner(a, b, preferred_element_type=jnp.float32)

    def finish(self, canvas: Canvas, index: Index, z: Tile, last: Matrix | None) -> Canvas:
        """Adds a normalised tile's part to the output."""
        active = self.activate(z)
        patches = active if last is None else self.product(last, active)
        return self.last.scatter(canvas, index, patches)

    def undo_finish(
        self, doutput: Padded, index: Index, z: Tile, back: Matrix | None
    ) -> tuple[Tile, Matrix | None]:
        """The cotangents of `finish`'s tile and matrix, given that matrix transposed."""
        active, pull_back = jax.vjp(self.activate, z)
        dpatches = self.last.gather(doutput, index)
        if back is None:
            return pull_back(dpatches.astype(z.dtype))[0], None
        dlast = self.sum_of_outer_products(dpatches, active)
        return pull_back(self.product(back, dpatches))[0], dlast


def infer(stage: Stage, x: Planes, weights: StageWeights, moments: Moments) -> Planes:
    """Runs the stage with given statistics of the first convolution's output."""
    gain, bias = gain_and_bias(weights.scale, weights.shift, moments)
    return convolve(stage, x, weights.first * gain, bias, weights.last)


def train(stage: Stage, x: Planes, weights: StageWeights) -> tuple[Planes, Moments]:
    """Runs the stage with the batch's own statistics, and returns them without a gradient."""
    y, moments = _train(stage, x, weights)
    return y, lax.stop_gradient(moments)


# Matrices are transposed ahead of the loops: inside, XLA would fold the transpose into the product
# and choose a slower kernel for it.
def _transposed(last: Matrix | None) -> Array | None:
    return None if last is None else last.T


def _convolve_forward(
    stage: Stage, x: Planes, first: Matrix, bias: Channels, last: Matrix | None
) -> tuple[Planes, Any]:
    padded, widening = stage.first.pad(stage.compute.stored(x)), first.T

    def visit(output: Canvas, index: Index) -> Any:
        z = stage.product(widening, stage.first.gather(padded, index)) + bias[:, None]
        return stage.finish(output, index, z, last), None, None

    output, _, _ = stage.tiling.scan(visit, stage.last.canvas(stage.outputs))
    return stage.last.crop(output), (padded, first, bias, last)


def _convolve_backward(stage: Stage, saved: Any, doutput: Planes) -> Any:
    x, first, bias, last = saved
    doutput = stage.last.pad(stage.compute.stored(doutput))
    widening, back = first.T, _transposed(last)

    def visit(dx: Canvas, index: Index) -> Any:
        patches = stage.first.gather(x, index)
        z = stage.product(widening, patches) + bias[:, None]
        dz, dlast = stage.undo_finish(doutput, index, z, back)
        dx = stage.first.scatter(dx, index, stage.product(first, dz))
        return dx, (stage.sum_of_outer_products(patches, dz), dz.sum(1), dlast), None

    dx, sums, _ = stage.tiling.scan(visit, stage.first.canvas(len(x)))
    return stage.first.crop(dx), *sums


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def convolve(stage: Stage, x: Planes, first: Matrix, bias: Channels, last: Matrix | None) -> Planes:
    """Runs the stage with a bias in place of the norm. Its gradient recomputes each tile."""
    return _convolve_forward(stage, x, first, bias, last)[0]


convolve.defvjp(_convolve_forward, _convolve_backward)


def _train_forward(stage: Stage, x: Planes, weights: StageWeights) -> tuple[Any, Any]:
    padded, widening = stage.first.pad(stage.compute.stored(x)), weights.first.T
    # A sum of squares loses the variance to rounding unless it is taken near the mean. Moving the
    # patches moves each channel by a constant, which the norm takes out again.
    centre = stage.compute.stored(x.reshape(len(x), -1).mean(1))
    moved_by = (widening * jnp.tile(centre, len(weights.first) // len(x))).sum(1)

    def widen(_: None, index: Index) -> Any:
        y = stage.product(widening, stage.first.gather(padded, index, centre))
        return None, (y.sum(1), (y * y).sum(1)), stage.compute.stored(y)

    shape = stage.tiling.count, len(widening), stage.tiling.rows * stage.first.pitch
    _, sums, stored = stage.tiling.scan(widen, None, store=blank(shape, centre))
    mean, square = (total / stage.first.patch_count for total in sums)
    moments = Moments(mean, jnp.maximum(square - mean**2, 0))

    def narrow(output: Canvas, index: Index, y: Tile) -> Any:
        z = normalise(y, weights.scale, weights.shift, moments)
        return stage.finish(output, index, z, weights.last), None, None

    output, _, _ = stage.tiling.scan(narrow, stage.last.canvas(stage.outputs), stored)
    result = stage.last.crop(output), moments._replace(mean=mean + moved_by)
    return result, (padded, centre, stored, weights, moments)


def _train_backward(stage: Stage, saved: Any, cotangents: Any) -> tuple[Planes, StageWeights]:
    x, centre, stored, weights, moments = saved
    doutput, back = stage.last.pad(stage.compute.stored(cotangents[0])), _transposed(weights.last)

    def undo_narrow(_: None, index: Index, y: Tile) -> Any:
        z = normalise(y, weights.scale, weights.shift, moments)
        dz, dlast = stage.undo_finish(doutput, index, z, back)
        return None, (dz.sum(1), (dz * y).sum(1), dlast), stage.compute.stored(dz)

    _, (dshift, dz_y, dlast), dstored = stage.tiling.scan(
        undo_narrow, None, stored, store=blank(stored.shape, doutput)
    )
    gain, _ = gain_and_bias(weights.scale, weights.shift, moments)
    dscale, slope, offset = norm_cotangents(
        weights.scale, moments, dshift, dz_y - moments.mean * dshift, stage.first.patch_count
    )

    def undo_widen(dx: Canvas, index: Index, y: Tile, dz: Tile) -> Any:
        dy = dz * gain[:, None] - y * slope[:, None] - offset[:, None]
        dx = stage.first.scatter(dx, index, stage.product(weights.first, dy))
        return dx, stage.sum_of_outer_products(stage.first.gather(x, index, centre), dy), None

    dx, dfirst, _ = stage.tiling.scan(undo_widen, stage.first.canvas(len(x)), stored, dstored)
    return stage.first.crop(dx), StageWeights(dfirst, dscale, dshift, dlast)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _train(stage: Stage, x: Planes, weights: StageWeights) -> tuple[Planes, Moments]:
    return _train_forward(stage, x, weights)[0]


_train.defvjp(_train_forward, _train_backward)


@jax.custom_vjp
def pool(groups: Groups) -> Float[Array, "group place"]:
    """The maximum plus the mean of each group's bins."""
    # One reduction with two results takes a third of the time of `max` and `mean` on the CPU.
    highest, total = lax.reduce(
        (groups, groups), (-jnp.inf, 0.0), lambda a, b: (jnp.maximum(a[0], b[0]), a[1] + b[1]), [1]
    )
    return highest + total / groups.shape[1]


def _pool_backward(groups: Groups, cotangent: Array) -> tuple[Groups]:
    bins, highest = groups.shape[1], groups.argmax(1)
    # Joined rather than broadcast: XLA would not vectorise a broadcast within a flat tile.
    parts = [cotangent * ((highest == row).astype(groups.dtype) + 1 / bins) for row in range(bins)]
    return (jnp.concatenate(parts, 1).reshape(groups.shape),)


pool.defvjp(lambda groups: (pool(groups), groups), _pool_backward)
