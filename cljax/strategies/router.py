"""Recognising the task of a recording, from each task's means and covariance alone."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cljax.strategies.base import Entries

VARIANCE_FLOOR = 1e-4


def fit_router(tasks: Sequence[Entries], own_share: float, shrinkage: float) -> Entries:
    """One Gaussian for each task and class, so that a replay's colouring is not taken for a room.

    The covariances hold what varies within a task, talkers above all, and whitening discounts it.

    Args:
        tasks: Each task's class `means` and within-class `covariance`.
        own_share: The weight of a task's own covariance against that of all tasks.
        shrinkage: How far correlations are pulled to zero.
    """
    own = np.array([task["covariance"] for task in tasks], np.float64)
    mixed, diagonal = own_share * own + (1 - own_share) * own.mean(0), np.eye(own.shape[1])
    shrunk = mixed * (1 - shrinkage + shrinkage * diagonal) + VARIANCE_FLOOR * diagonal
    factors = np.linalg.cholesky(shrunk)
    router = {
        "means": np.array([task["means"] for task in tasks]),
        "whitening": np.linalg.inv(factors),
        "log_volume": np.linalg.slogdet(factors)[1],
    }
    return jax.tree.map(lambda x: x.astype(np.float32), router)


def log_likelihoods(
    router: Entries, features: Float[Array, "batch feature"]
) -> Float[Array, "batch task"]:
    """Of each task, up to a constant, with both classes equally likely."""
    offsets = features[:, None, None] - router["means"][None]
    whitened = jnp.einsum("tij,btcj->btci", router["whitening"], offsets, precision="highest")
    return jax.nn.logsumexp(-jnp.square(whitened).sum(3) / 2, 2) - router["log_volume"][None]
