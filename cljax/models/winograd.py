"""A CPU's convolution between many channels, with a third of the multiplications.

An image is cut into cells of a few pixels. Each cell and the kernel are evaluated as polynomials
at a few points, multiplied there by one matrix product for each point, and interpolated back.

References:
    Lavin and Gray, Fast Algorithms for Convolutional Neural Networks, CVPR 2016.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cljax.models.convolution import Kernel, Pixels
from cljax.models.tiles import Tiling, blank

# With infinity. More points would save more multiplications, and lose more digits.
POINTS = (0.0, 1.0, -1.0, 2.0, -2.0)
OUTPUTS_BY_TAPS = {1: 1, 2: 3, 3: 4}
TILE_BYTES = 2_000_000

Tile = Float[Array, "row column batch_channel"]


class Image(NamedTuple):
    """A function of each pixel of some arrays, which is only ever worked out for one tile."""

    arrays: tuple[Pixels, ...]
    of_tiles: Callable[..., Tile] = lambda x: x


class _Axis(NamedTuple):
    """What a cell's inputs, the kernel's taps and the cell's outputs contribute to each point."""

    inputs: np.ndarray
    taps: np.ndarray
    outputs: np.ndarray
    cells: Tiling
    size: int
    padding: int

    @property
    def step(self) -> int:
        return self.outputs.shape[1]

    @property
    def stride(self) -> int:
        """The outputs of one tile."""
        return self.cells.rows * self.step

    def start(self, tile: Array) -> Array:
        """A tile's first output. The last tile moves back, to end with the image."""
        return jnp.minimum(tile * self.stride, max(self.size - self.stride, 0))

    def written(self, tile: Array) -> tuple[Array, Array]:
        """Where a tile's outputs lie, and which of them no earlier tile has."""
        places = self.start(tile) + jnp.arange(self.stride)
        return places, (places >= tile * self.stride) & (places < self.size)

    def read(self, tile: Array, size: int) -> tuple[Array, Array]:
        """Where its inputs lie, and which of them are within an image of this size."""
        places = self.start(tile) + jnp.arange(self.stride + self.taps.shape[1] - 1) - self.padding
        return places, (places >= 0) & (places < size)


@cache
def _transforms(taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    outputs = OUTPUTS_BY_TAPS[taps]
    points = np.array(POINTS[: outputs + taps - 2])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([points[:, None] ** np.arange(terms), np.eye(terms)[-1:]])

    interpolation = np.linalg.inv(evaluation(outputs + taps - 1)).T.round(12)
    # The kernel takes the fractions, which leaves small integers for the images.
    scale = np.abs(np.where(interpolation, interpolation, np.inf)).min(1, keepdims=True)
    return (interpolation / scale).round(), evaluation(taps) * scale, evaluation(outputs)


def _axes(x: Pixels, kernel: Kernel, row_padding: int) -> tuple[_Axis, _Axis]:
    """Rows and columns, cut so that a tile's points stay in cache."""
    height, width = len(x) + 2 * row_padding - len(kernel) + 1, x.shape[1]
    rows, columns = (_transforms(taps) for taps in kernel.shape[:2])
    cells = TILE_BYTES // (4 * len(rows[0]) * len(columns[0]) * x.shape[2] * max(kernel.shape[2:]))
    across = Tiling.within(-(-width // columns[2].shape[1]), cells)
    down = Tiling.within(-(-height // rows[2].shape[1]), cells // across.rows)
    return (
        _Axis(*rows, down, height, row_padding),
        _Axis(*columns, across, width, kernel.shape[1] // 2),
    )


def _mix(matrix: np.ndarray, parts: Sequence[Array], axis: int = 0) -> Array:
    def combine(row: np.ndarray) -> Array:
        terms = [x if c == 1 else x * float(c) for c, x in zip(row, parts, strict=True) if c]
        return reduce(jnp.add, terms)

    # Without the barrier, XLA would work this out again for each of its uses.
    return lax.optimization_barrier(jnp.stack([combine(row) for row in matrix], axis))


def _evaluate(tile: Tile, axes: Sequence[_Axis], matrices: Sequence[np.ndarray]) -> Array:
    """Gives `[point, point, cell, cell, batch * channel]`."""
    tile = lax.optimization_barrier(tile)
    for number, (axis, matrix) in enumerate(zip(axes, matrices, strict=True)):
        reach = axis.stride - axis.step + 1
        starts = range(matrix.shape[1])
        parts = [lax.slice_in_dim(tile, s, s + reach, axis.step, 2 * number) for s in starts]
        tile = _mix(matrix, parts, number)
    return tile


def _interpolate(points: Array, rows: _Axis, columns: _Axis) -> Tile:
    y = points.reshape(len(rows.taps), len(columns.taps), rows.cells.rows, columns.cells.rows, -1)
    y = _mix(columns.outputs.T, jnp.unstack(y, axis=1), 3)
    return _mix(rows.outputs.T, jnp.unstack(y), 1).reshape(rows.stride, columns.stride, -1)


def _take(image: Image, rows: tuple[Array, Array], columns: tuple[Array, Array]) -> Tile:
    """The pixels at some places, with zeros where they are not wanted."""
    places, wanted = (rows[0][:, None], columns[0][None]), rows[1][:, None] & columns[1][None]
    flat = [x.reshape(*x.shape[:2], -1) for x in image.arrays]
    tiles = [x.at[places].get(mode="clip", wrap_negative_indices=False) for x in flat]
    return image.of_tiles(*tiles) * wanted[..., None].astype(jnp.float32)


class Convolved(NamedTuple):
    """The output, each channel's sums, and the kernel's cotangent if it was asked for."""

    output: Pixels
    sums: tuple[Float[Array, " channel"], ...]
    dkernel: Any


def convolve(
    image: Image,
    kernel: Kernel,
    row_padding: int,
    finish: Callable[..., tuple[Tile, tuple[Tile, ...]]] = lambda y, *_: (y, ()),
    cotangent: Image | None = None,
) -> Convolved:
    """A convolution that keeps the width, by a kernel of up to three taps each way.

    It has no gradient of its own.

    Args:
        finish: Takes a tile of the convolution, and that of each of the cotangent's arrays. Gives
            the output's tile, and others to add up over the places.
        cotangent: Of the convolution, for the kernel's.
    """
    x, (inputs, outputs) = image.arrays[0], kernel.shape[2:]
    rows, columns = axes = _axes(x, kernel, row_padding)
    to_points, batch = np.kron(rows.taps, columns.taps).astype(np.float32), x.shape[2]
    factors = jnp.tensordot(to_points, kernel.reshape(-1, inputs, outputs), 1)

    def visit(carry: tuple[Array, Array], tile: Array) -> tuple[Any, Any]:
        (canvas, dfactors), (row, column) = carry, tile
        taken = _take(image, rows.read(row, len(x)), columns.read(column, x.shape[1]))
        points = _evaluate(taken, axes, (rows.inputs, columns.inputs))
        points = points.reshape(len(factors), -1, inputs)
        y = _interpolate(points @ factors, rows, columns)
        written, beside = (rows.written(row), columns.written(column)), []
        if cotangent:
            dpoints = _evaluate(_take(cotangent, *written), axes, (rows.outputs, columns.outputs))
            dfactors += points.mT @ dpoints.reshape(len(factors), -1, outputs)
            beside = [
                _take(Image((a,)), *[(p, p >= 0) for p, _ in written]) for a in cotangent.arrays
            ]
        y, terms = finish(y, *beside)
        fresh = (written[0][1][:, None] & written[1][1][None])[..., None].astype(jnp.float32)
        sums = tuple((term * fresh).sum((0, 1)) for term in terms)
        corner = rows.start(row), columns.start(column), jnp.int32(0)
        canvas = lax.dynamic_update_slice(canvas, y[: rows.size, : columns.size], corner)
        return (canvas, dfactors), sums

    start = blank((rows.size, columns.size, batch * outputs), kernel), jnp.zeros_like(factors)
    tiles = jnp.array([*np.ndindex(rows.cells.count, columns.cells.count)], np.int32)
    (y, dfactors), sums = lax.scan(visit, start, tiles)
    return Convolved(
        y.reshape(*y.shape[:2], batch, outputs),
        tuple(total.reshape(-1, outputs).sum(0) for total in sums),
        jnp.tensordot(to_points.T, dfactors, 1).reshape(kernel.shape),
    )
