"""Bringing a split's utterances to the device, in pieces of one fixed shape.

A compiled loop takes a pool of utterances and the positions of each batch in it. A split that
fits the pool is sent once; a larger one streams through it. Either way the shapes depend on
neither the task nor the epoch, and memory does not grow with the corpus.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from cljax.optim.paths import Tree
from cljax.strategies.base import Batch
from cljax.train.problem import Rows, Split

PADDING = -1
Batches = Int[np.ndarray, "lane batch utterance"]


class Pool(NamedTuple):
    """Utterances on the device."""

    inputs: Tree
    labels: Int[Array, " row"]

    def batch(self, positions: Int[Array, " batch"]) -> Batch:
        """The utterances at some positions. Padding repeats the first row, with weight 0."""
        inputs, labels = jax.tree.map(lambda x: x[jnp.maximum(positions, 0)], self)
        return Batch(inputs, labels, (positions != PADDING).astype(jnp.float32))


class Chunk(NamedTuple):
    """Consecutive batches: the `count` first of `positions`, after `first` earlier ones."""

    pool: Pool
    positions: Batches
    first: np.int32
    count: np.int32  # type: ignore[assignment]


def into_batches(order: Rows, batch_size: int) -> Int[np.ndarray, "batch utterance"]:
    """Cuts an order into batches, padding the last."""
    padded = np.pad(order, (0, -len(order) % batch_size), constant_values=PADDING)
    return padded.reshape(-1, batch_size)


class Feed:
    """One split, and its pool while that stays on the device."""

    def __init__(self, split: Split, pool_rows: int) -> None:
        self.split, self.pool_rows = split, pool_rows
        self._resident: tuple[Any, Pool] | None = None
        self._sending = threading.Lock()

    def chunks(self, batches: Batches, sharding: Any, batch_size: int) -> Iterator[Chunk]:
        """Covers each lane's batches. The next chunk is read while the current one is in use.

        Args:
            batches: Positions in the split.
            sharding: Where the pool goes.
            batch_size: The usual size of a batch, which sets a chunk's length.
        """
        lanes, total, size = batches.shape
        slots = -(-self.pool_rows // batch_size)

        def chunk(first: int, pool: Pool, positions: np.ndarray) -> Chunk:
            padded = np.full((lanes, slots, size), PADDING, np.int32)
            padded[:, : positions.shape[1]] = positions
            return Chunk(pool, padded, np.int32(first), np.int32(int(positions.shape[1])))

        if len(self.split) <= self.pool_rows:
            with self._sending:
                if self._resident is None or self._resident[0] != sharding:
                    pool = self._pool(np.arange(len(self.split)), self.pool_rows, sharding)
                    self._resident = sharding, pool
                pool = self._resident[1]
            yield chunk(0, pool, batches)
            return

        rows_per_step = len(np.unique(batches.reshape(lanes, -1), axis=0)) * size
        pool_rows = max(self.pool_rows, rows_per_step)
        stride = min(pool_rows // rows_per_step, slots)

        def read(first: int) -> Chunk:
            wanted = batches[:, first : first + stride]
            rows = np.unique(wanted[wanted != PADDING])
            positions = np.where(wanted == PADDING, PADDING, np.searchsorted(rows, wanted))
            return chunk(first, self._pool(rows, pool_rows, sharding), positions)

        yield from _one_ahead(read, range(0, total, stride))

    def _pool(self, rows: Rows, pool_rows: int, sharding: Any) -> Pool:
        def padded(x: np.ndarray) -> np.ndarray:
            if len(x) == pool_rows:
                return x
            pool = np.zeros((pool_rows, *x.shape[1:]), x.dtype)
            pool[: len(x)] = x
            return pool

        pool = Pool(self.split.read(rows), self.split.labels[rows])  # type: ignore[arg-type]
        return jax.device_put(jax.tree.map(padded, pool), sharding)


def _one_ahead(read: Callable[[int], Chunk], starts: range) -> Iterator[Chunk]:
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read, starts[0])
        for start in starts[1:]:
            ready, coming = coming.result(), reader.submit(read, start)
            yield ready
        yield coming.result()
