"""The cotangent of a convolution's kernel, with a third of the multiplications.

The image and the output's cotangent are cut into cells of a few pixels, which are taken as
polynomials and evaluated at a few points. One matrix product for each point then adds up the
cells, and the kernel is interpolated from those.

References:
    Lavin and Gray, Fast Algorithms for Convolutional Neural Networks, CVPR 2016.
"""

from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from cljax.models.convolution import Kernel, Pixels
from cljax.models.tiles import Tiling

# With infinity. More points would save more multiplications, and lose more digits.
POINTS = (0.0, 1.0, -1.0, 2.0, -2.0)
OUTPUTS_BY_TAPS = {1: 1, 2: 3, 3: 4}
TILE_BYTES = 2_000_000


class _Transforms(NamedTuple):
    """What a cell's inputs, the kernel's taps and the cell's outputs contribute to each point."""

    inputs: np.ndarray
    taps: np.ndarray
    outputs: np.ndarray


@cache
def _transforms(taps: int) -> _Transforms:
    outputs = OUTPUTS_BY_TAPS[taps]
    points = np.array(POINTS[: outputs + taps - 2])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([points[:, None] ** np.arange(terms), np.eye(terms)[-1:]])

    inputs = np.linalg.inv(evaluation(outputs + taps - 1)).T.round(12)
    # The kernel takes the fractions, which leaves small integers for the images.
    scale = np.abs(np.where(inputs, inputs, np.inf)).min(1, keepdims=True)
    return _Transforms((inputs / scale).round(), evaluation(taps) * scale, evaluation(outputs))


def _take(x: Pixels, corner: Array, size: np.ndarray) -> Array:
    """A tile `[row, column, batch * channel]`, with zeros where it reaches past the image."""
    rows, columns = corner[0] + jnp.arange(size[0])[:, None], corner[1] + jnp.arange(size[1])[None]
    inside = (rows >= 0) & (rows < len(x)) & (columns >= 0) & (columns < x.shape[1])
    tile = lax.collapse(x, 2).at[rows, columns].get(mode="clip", wrap_negative_indices=False)
    return tile * inside[..., None].astype(x.dtype)


def _evaluate(tile: Array, matrices: Sequence[np.ndarray], steps: Sequence[int]) -> Array:
    """Gives `[point, point, cell, cell, batch * channel]`, for cells so many pixels apart."""
    for number, (matrix, step) in enumerate(zip(matrices, steps, strict=True)):
        # Without the barrier, XLA would work the tile out again for each of its uses.
        tile, axis, terms = lax.optimization_barrier(tile), 2 * number, matrix.shape[1]
        reach = tile.shape[axis] - terms + 1
        parts = [lax.slice_in_dim(tile, at, at + reach, step, axis) for at in range(terms)]
        sums = [[x * float(c) for c, x in zip(row, parts, strict=True) if c] for row in matrix]
        tile = jnp.stack([reduce(jnp.add, each) for each in sums], number)
    return tile


def kernel_cotangent(x: Pixels, dy: Pixels, taps: tuple[int, ...], row_padding: int) -> Kernel:
    """For a convolution of `x` that keeps the width, and the cotangent `dy` of its output."""
    rows, columns = map(_transforms, taps)
    steps, points = [OUTPUTS_BY_TAPS[n] for n in taps], len(rows.taps) * len(columns.taps)
    channels = x.shape[3], dy.shape[3]
    cells = TILE_BYTES // (4 * points * x.shape[2] * max(channels))
    across = Tiling.within(-(-dy.shape[1] // steps[1]), cells)
    down = Tiling.within(-(-len(dy) // steps[0]), cells // across.rows)
    size = np.multiply((down.rows, across.rows), steps)

    def add_tile(total: Array, corner: Array) -> tuple[Array, None]:
        read = _take(x, corner - np.array([row_padding, taps[1] // 2]), size + taps - 1)
        left = _evaluate(read, (rows.inputs, columns.inputs), steps)
        right = _evaluate(_take(dy, corner, size), (rows.outputs, columns.outputs), steps)
        left, right = left.reshape(points, -1, channels[0]), right.reshape(points, -1, channels[1])
        return total + jnp.matmul(left.mT, right, precision="highest"), None

    corners = jnp.array(size * np.array([*np.ndindex(down.count, across.count)]))
    total, _ = lax.scan(add_tile, jnp.zeros((points, *channels)), corners)
    to_taps = np.kron(rows.taps, columns.taps).T.astype(np.float32)
    return jnp.tensordot(to_taps, total, 1, precision="highest").reshape(*taps, *channels)
