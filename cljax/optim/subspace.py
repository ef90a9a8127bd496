"""Finding the subspaces that `project_away` protects. This runs on the host, in float64."""

import numpy as np
from jaxtyping import Float

Rows = Float[np.ndarray, "_rank size"]
# Eigenvalues of a Gram matrix below this share of the largest are rounding.
_NOISE = 1e-13
_FLOAT32_NOISE = 1e-6


def principal_directions(
    samples: Float[np.ndarray, "sample size"], share: float, *, power: int = 1
) -> Rows:
    """The fewest leading right singular vectors that hold `share` of the singular values' sum.

    Args:
        samples: One vector a row.
        share: Between 0 and 1.
        power: Sum the singular values (1) or their squares (2).
    """
    samples = np.asarray(samples, np.float64)
    wide = samples.shape[0] < samples.shape[1]
    # The small Gram matrix gives the same vectors as an SVD, many times faster.
    squares, vectors = np.linalg.eigh(samples @ samples.T if wide else samples.T @ samples)
    real = squares > _NOISE * squares[-1]
    values, vectors = np.sqrt(squares[real][::-1]), vectors.T[real][::-1]
    before = np.cumsum(values**power) - values**power
    kept = before < share * np.sum(values**power)
    return (vectors[kept] / values[kept, None]) @ samples if wide else vectors[kept]


def extend_basis(basis: Rows, candidates: Rows, novelty: float) -> Rows:
    """The rows to append to an orthonormal basis so that it takes in the new candidates.

    A candidate is new if its part outside the basis, and outside the candidates accepted before
    it, has a norm above `novelty`.
    """
    basis, rows = np.asarray(basis, np.float64), np.asarray(candidates, np.float64)
    # Dividing by small norms magnifies rounding, which the second pass removes.
    for least_norm in (max(novelty, 1e-4), 0.5):
        outside = rows - (rows @ basis.T) @ basis
        rows = _orthonormalising_mix(outside @ outside.T, least_norm) @ outside
    return rows


def missing_directions(basis: Rows, moment: Float[np.ndarray, "size size"], share: float) -> Rows:
    """The fewest rows to append to an orthonormal basis for it to hold `share` of an energy.

    `moment` is the sum of x x^T over some inputs, whose energy is its trace. What the basis holds
    already counts, as in equation 9 of Saha et al. Rows of zeros in the basis are allowed.
    """
    basis, moment = np.asarray(basis, np.float64), np.asarray(moment, np.float64)
    inside, axes = np.linalg.eigh(basis.T @ basis)
    free = axes.T[inside < 0.5]
    energies, vectors = np.linalg.eigh(free @ moment @ free.T)
    # In rising order, each partial sum is what stays outside if that direction is not taken.
    kept = np.cumsum(energies) > max(1 - share, _FLOAT32_NOISE) * np.trace(moment)
    return vectors.T[kept][::-1] @ free


def _orthonormalising_mix(gram: np.ndarray, least_norm: float) -> np.ndarray:
    """Gram-Schmidt on vectors known by their Gram matrix, as weights on those vectors."""
    mix, accepted = np.zeros_like(gram), 0
    for candidate, weights in enumerate(np.eye(len(gram))):
        earlier = mix[:accepted]
        weights = weights - (earlier @ gram[candidate]) @ earlier
        if (square := weights @ gram @ weights) > least_norm**2:
            mix[accepted] = weights / np.sqrt(square)
            accepted += 1
    return mix[:accepted]
