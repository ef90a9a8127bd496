"""Working through images a few rows at a time, so that wide activations stay in cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array


def blank(shape: tuple[int, ...], source: Array) -> Array:
    """An array for a loop to overwrite, filled with a value of `source`.

    XLA would make zeros once and copy them for each use, which takes twice the traffic.
    """
    return jnp.full(shape, source.ravel()[0])


@dataclass(frozen=True)
class Tiling:
    """Cuts `height` rows into `count` tiles of `rows` each. The last may reach past the end."""

    height: int
    rows: int
    count: int

    @classmethod
    def fit(cls, height: int, row_bytes: int, tile_bytes: int | None, group: int = 1) -> "Tiling":
        """The fewest even tiles within `tile_bytes` that split no `group` of rows.

        Under a limit there are at least two. A loop's operands are written to memory, which stops
        XLA from fusing whatever made them into every tap's read.
        """
        groups, count = -(-height // group), 1
        if tile_bytes is not None:
            count = max(-(-groups // max(tile_bytes // (row_bytes * group), 1)), 2)
        return cls(height, -(-groups // count) * group, count)

    @classmethod
    def within(cls, height: int, most_rows: int) -> "Tiling":
        """The fewest even tiles of at most so many rows, or else of one."""
        count = -(-height // max(most_rows, 1))
        return cls(height, -(-height // count), count)

    def pooled(self, group: int) -> "Tiling":
        """The same tiles once each whole group of rows has become one row."""
        return Tiling(self.height // group, self.rows // group, self.count)

    def scan(
        self,
        visit: Callable[..., tuple[Any, Any, Any]],
        canvas: Any,
        *stored: Array,
        store: Array | None = None,
    ) -> tuple[Any, Any, Any]:
        """Calls `visit(canvas, index, *stored_for_that_tile)` for each tile.

        Each call returns the updated canvas, sums over the tiles, and its part of `store`.
        """

        def turn(carry: tuple[Any, Any], tile: tuple[Array, ...]) -> tuple[Any, Any]:
            canvas, sums, kept = visit(carry[0], *tile)
            return (
                canvas,
                None
                if store is None
                else lax.dynamic_update_index_in_dim(carry[1], kept, tile[0], 0),
            ), sums

        indices = jnp.arange(self.count, dtype=jnp.uint32)
        (canvas, kept), sums = lax.scan(turn, (canvas, store), (indices, *stored))
        return canvas, jax.tree.map(lambda x: x.sum(0), sums), kept
