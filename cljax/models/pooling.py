"""Max pooling, whose gradient goes to the first of equal values, as PyTorch's does."""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array


def _members(x: Array, size: int, axis: int) -> list[Array]:
    end = x.shape[axis] // size * size
    return [lax.slice_in_dim(x, first, end, size, axis) for first in range(size)]


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _pool(x: Array, size: int, axis: int, length: int) -> Array:
    return reduce(jnp.maximum, _members(x, size, axis))


def _forward(x: Array, size: int, axis: int, length: int) -> tuple[Array, Array]:
    highest = _pool(x, size, axis, length)
    found = [member == highest for member in _members(x, size, axis)]
    winner = jnp.zeros(highest.shape, jnp.uint8)
    for number in reversed(range(size)):
        winner = jnp.where(found[number], number, winner)
    # A byte for each group, or XLA would keep the whole input for the backward pass.
    return lax.optimization_barrier((highest, winner))


def _backward(size: int, axis: int, length: int, winner: Array, cotangent: Array) -> Any:
    others = [number for number in range(winner.ndim + 1) if number != axis + 1]
    won = jnp.expand_dims(winner, axis + 1) == np.expand_dims(np.arange(size, dtype="u1"), others)
    groups = jnp.expand_dims(cotangent, axis + 1) * won.astype(cotangent.dtype)
    left_over = [(0, length % size * (number == axis)) for number in range(winner.ndim)]
    return (jnp.pad(lax.collapse(groups, axis, axis + 2), left_over),)


_pool.defvjp(_forward, _backward)


def max_pool(x: Array, size: int, axis: int) -> Array:
    """The maximum of each whole group of `size` neighbours along an axis."""
    return _pool(x, size, axis, x.shape[axis])
