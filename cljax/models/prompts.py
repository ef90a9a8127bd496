"""A bank of prompt experts: making them, routing between them, and keeping them apart."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

Prompt = Float[Array, "layer token width"]
Experts = Float[Array, "expert layer token width"]
# Relative to the rows' mean squared length. It keeps dependent rows invertible in float32.
_RIDGE = 1e-6


def unit(x: Float[ArrayLike, "*batch width"]) -> Float[Array, "*batch width"]:
    """Scales to length 1. Zero stays zero, with a finite gradient."""
    return jnp.asarray(x) * jax.lax.rsqrt(jnp.maximum(jnp.square(x).sum(-1, keepdims=True), 1e-24))


def cosine(a: Float[ArrayLike, "*batch width"], b: Float[ArrayLike, "*batch width"]) -> Array:
    """The cosine of the angle between vectors, with broadcasting."""
    return (unit(a) * unit(b)).sum(-1)


def similarity(
    queries: Float[ArrayLike, "batch width"], experts: Experts
) -> Float[Array, "batch expert"]:
    """The cosine between each query and each expert's mean token."""
    return cosine(jnp.asarray(queries)[:, None], experts.mean((1, 2))[None])


def drop_out(x: Array, rate: ArrayLike, key: PRNGKeyArray) -> Array:
    """Element-wise dropout, at a rate that may be traced."""
    return jnp.where(jax.random.uniform(key, x.shape) >= rate, x / (1 - rate), 0)


def orthonormal_rows(
    rng: np.random.Generator,
    shape: tuple[int, int, int],
    outside: np.ndarray | None = None,
    lowest: float = -1.0,
) -> Float[np.ndarray, "layer token width"]:
    """Random rows, orthonormal in each layer and orthogonal to that layer's rows of `outside`.

    They are made from uniform values between `lowest` and 1.
    """
    rows = np.linalg.qr(rng.uniform(lowest, 1, shape).mT).Q.mT
    if outside is not None:
        span = row_space(outside)
        rows = np.linalg.qr((rows - rows @ span.mT @ span).mT).Q.mT
    return rows.astype(np.float32)


def row_space(rows: Float[np.ndarray, "layer row width"]) -> Float[np.ndarray, "layer rank width"]:
    """An orthonormal basis of each layer's rows, with a row of zeros for each dependent one."""
    _, values, vectors = np.linalg.svd(np.asarray(rows, np.float64), full_matrices=False)
    return vectors * (values > 1e-6 * values[:, :1])[..., None]


def overlap(rows: Prompt, basis: Float[Array, "layer rank width"]) -> Float[Array, " layer"]:
    """The mean squared entry of Q basis^T, where Q is an orthonormal basis of `rows`.

    Written through the rows' Gram matrix, since the gradient of a QR factorisation is not finite
    when they are dependent.
    """
    count = rows.shape[1]
    gram = jnp.matmul(rows, rows.mT, precision="highest")
    inside = jnp.matmul(rows, basis.mT, precision="highest")
    ridge = _RIDGE * jnp.trace(gram, axis1=1, axis2=2) / count + 1e-12
    solved = jnp.linalg.solve(gram + ridge[:, None, None] * jnp.eye(count), inside)
    return (solved * inside).mean((1, 2))
