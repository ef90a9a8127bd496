"""Gradient projection memory's constraint."""

import jax
import jax.numpy as jnp
import optax
from jax.experimental.layout import Layout, with_layout_constraint

from cljax.optim.paths import Tree, by_path, edit_updates


def project_away(bases: Tree) -> optax.GradientTransformation:
    """Removes the part of each update that would disturb earlier tasks.

    For a basis B with orthonormal rows, an update U becomes U - B^T (B U). Chain it last: Adam
    and weight decay would otherwise move the step back into the protected subspace.

    Args:
        bases: A `[rank, size]` matrix for each protected parameter, as a subtree or keyed by
            paths. `size` is the parameter's, or for a kernel that of its input axes, which come
            first. Rows of zeros are allowed, and change nothing.

    Example:
        >>> import numpy as np
        >>> tx = optax.chain(optax.sgd(1.0), project_away({"w": np.array([[1.0, 0.0]])}))
        >>> params = {"w": np.zeros(2)}
        >>> tx.update({"w": np.array([3.0, 4.0])}, tx.init(params))[0]["w"].tolist()
        [0.0, -4.0]

    References:
        Saha, Garg and Roy, Gradient Projection Memory for Continual Learning, ICLR 2021.
    """
    basis_at = by_path(bases)

    def project(path: str, update: jax.Array, _: jax.Array | None) -> jax.Array:
        basis = basis_at[path]
        if update.size == basis.shape[1]:
            # Left to itself, a GPU's compiler makes a transposed copy of every basis.
            basis = with_layout_constraint(jnp.asarray(basis), Layout((0, 1)))
            # As exact products, these would take ten times longer on a CPU.
            inside = jnp.sum(basis * jnp.reshape(update, (1, -1)), 1, keepdims=True)
            return update - jnp.sum(basis * inside, 0).reshape(update.shape)
        columns = update.reshape(basis.shape[1], -1)
        # An accelerator's default products keep three digits, which would leak into the subspace.
        inside = jnp.einsum("rs,sc->rc", basis, columns, precision="highest")
        shadow = jnp.einsum("rs,rc->sc", basis, inside, precision="highest")
        return update - shadow.reshape(update.shape)

    return edit_updates(basis_at, project)
