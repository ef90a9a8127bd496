"""Patches of images, which turn a convolution into one matrix product.

A row of `Planes` holds that row of every image in the batch. Flattened, each tap of a kernel is
then one contiguous shift, masked where it would read the neighbouring image.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, UInt

from cljax.models.tiles import Tiling

# An axis whose name starts with _ may differ between a function's arrays.
Pixels = Float[Array, "_height width batch _channel"]
Planes = Float[Array, "_channel _height batch width"]
Kernel = Float[Array, "rows columns inputs outputs"]
Padded = Float[Array, "_channel _padded_place"]
Canvas = Float[Array, "_channel _padded_place"]
Patches = Float[Array, "column_row_channel place"]
Index = UInt[Array, ""]


def to_planes(x: Pixels) -> Planes:
    return x.transpose(3, 0, 2, 1)


def to_pixels(x: Planes) -> Pixels:
    return x.transpose(1, 3, 2, 0)


def turned(kernel: Kernel) -> Float[Array, "rows columns outputs inputs"]:
    """The kernel of the transposed convolution."""
    return kernel[::-1, ::-1].mT


def pixel_patches(
    x: Pixels, taps: tuple[int, ...], row_padding: int
) -> Float[Array, "new_height width batch row_column_channel"]:
    """What each tap of a kernel reads."""
    rows, columns = taps
    padded = jnp.pad(x, ((row_padding,) * 2, (columns // 2,) * 2, (0, 0), (0, 0)))
    height, width = len(padded) - rows + 1, x.shape[1]
    return jnp.concatenate([padded[r : r + height, c : c + width] for r, c in np.ndindex(taps)], 3)


def kernel_matrix(kernel: Kernel) -> Float[Array, "column_row_input outputs"]:
    """A kernel in the order of `Patches`."""
    return kernel.swapaxes(0, 1).reshape(-1, kernel.shape[3])


@dataclass(frozen=True)
class Window:
    """A kernel sliding over planes with stride 1, keeping their width, one tile at a time.

    `gather` reads a tile's patches from `pad(x)`. Its transpose is `scatter` onto a `canvas`,
    followed by `crop`.

    Attributes:
        taps: The kernel's rows and its (odd number of) columns.
        row_padding: Zero rows above the planes, and as many below.
        tiling: Of the rows of patches.
    """

    taps: tuple[int, int]
    row_padding: int
    tiling: Tiling
    batch: int
    width: int

    @property
    def pitch(self) -> int:
        """The places in one row."""
        return self.batch * self.width

    @property
    def patch_count(self) -> int:
        return self.tiling.height * self.pitch

    @property
    def _height(self) -> int:
        return self.tiling.height + self.taps[0] - 1 - 2 * self.row_padding

    @property
    def _padded_height(self) -> int:
        return self.tiling.count * self.tiling.rows + self.taps[0] - 1

    def _inside(self, columns: np.ndarray) -> Bool[Array, "column place"]:
        """Where these columns of taps read their own image."""
        # A constant is faster in a loop, but one the size of the batch would be slow to compile.
        numpy: Any = np if self.tiling.count > 1 else jnp
        place = numpy.arange(self.tiling.rows * self.pitch)
        read = place[None] % self.width + columns[:, None] - self.taps[1] // 2
        return (read >= 0) & (read < self.width)

    def _drop_overhang(self, tile: Array, index: Index) -> Array:
        height, rows, count = self.tiling.height, self.tiling.rows, self.tiling.count
        if rows * count == height:
            return tile
        remaining = (height - index.astype(jnp.int32) * rows) * self.pitch
        # Multiplied, because `where` on such a mask is not vectorised on the CPU.
        return tile * (jnp.arange(rows * self.pitch) < remaining).astype(tile.dtype)

    def pad(self, x: Planes) -> Padded:
        margin = self.taps[1] // 2
        below = self._padded_height - self.row_padding - self._height
        ends = (self.row_padding * self.pitch + margin, below * self.pitch + margin)
        return jnp.pad(x.reshape(len(x), -1), ((0, 0), ends))

    def gather(self, x: Padded, index: Index, centre: Array | None = None) -> Patches:
        """What each tap reads, less each channel's `centre`. Patches past the end are zero."""
        (rows, columns), places = self.taps, self.tiling.rows * self.pitch
        shifts = (np.arange(columns)[:, None] + np.arange(rows) * self.pitch).astype(np.uint32)
        # One gather runs three times faster on the CPU than a concatenation of slices.
        read = partial(lax.dynamic_slice_in_dim, x, slice_size=places, axis=1)
        patches = jax.vmap(read)(index * places + shifts.ravel())
        if columns > 1:
            patches = jnp.where(self._inside(np.arange(columns).repeat(rows))[:, None], patches, 0)
        if centre is not None:
            patches -= centre[:, None]
        return self._drop_overhang(patches, index).reshape(-1, places)

    def canvas(self, channels: int) -> Canvas:
        return jnp.zeros((channels, self._padded_height * self.pitch))

    def scatter(self, canvas: Canvas, index: Index, patches: Patches) -> Canvas:
        """Adds each value of the patches to the place that its tap reads."""
        strip, start = self._overlap(patches, index), index * patches.shape[1]
        if self.tiling.count == 1:
            return canvas + strip
        if self.taps[0] > 1:
            strip += lax.dynamic_slice_in_dim(canvas, start, strip.shape[1], 1)
        return lax.dynamic_update_slice_in_dim(canvas, strip, start, 1)

    def _overlap(self, patches: Patches, index: Index) -> Array:
        """One tile's part of the canvas."""
        (rows, columns), places = self.taps, patches.shape[1]
        # Slices of the flat array need no padding: what they take from a neighbour is masked.
        flat, size, strips = patches.ravel(), patches.size // (rows * columns), []
        for row in range(rows):
            shifted = []
            for column, inside in enumerate(self._inside(np.arange(columns)[::-1])):
                start = (column * rows + row) * size + columns // 2 - column
                part = flat[start : start + size].reshape(-1, places)
                shifted.append(part if column == columns // 2 else jnp.where(inside, part, 0))
            strip = reduce(jnp.add, shifted)
            # What rows past the end add by the other taps is cropped.
            if row < rows - 1 - self.row_padding:
                strip = self._drop_overhang(strip, index)
            strips.append(
                jnp.pad(strip, ((0, 0), (row * self.pitch, (rows - 1 - row) * self.pitch)))
            )
        return reduce(jnp.add, strips)

    def crop(self, canvas: Canvas) -> Planes:
        kept = canvas[:, self.row_padding * self.pitch :][:, : self._height * self.pitch]
        return kept.reshape(len(canvas), -1, self.batch, self.width)
