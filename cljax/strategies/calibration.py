"""Turning a model's scores into log-likelihood ratios."""

import numpy as np
from jaxtyping import Float, Int

LEAST_SLOPE = 1e-3


def fit_calibration(
    scores: Float[np.ndarray, " utterance"], labels: Int[np.ndarray, " utterance"]
) -> tuple[float, float]:
    """The slope and offset of a logistic regression in which both classes weigh the same.

    The slope is positive, so no error rate changes, and Platt's soft targets keep it finite
    when the classes do not overlap.
    """
    from scipy import optimize, special  # Slow to import, and scoring does not need it.

    scores, counts = scores.astype(np.float64), np.bincount(labels, minlength=2)[labels]
    centre, spread = scores.mean(), scores.std() or 1.0
    inputs = np.column_stack([(scores - centre) / spread, np.ones(len(scores))])
    targets = np.where(labels == 0, counts + 1, 1) / (counts + 2)

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        ratios = inputs @ line
        losses = np.logaddexp(0, ratios) - targets * ratios
        return np.sum(losses / counts), ((special.expit(ratios) - targets) / counts) @ inputs

    bounds = [(LEAST_SLOPE, None), (None, None)]
    slope, offset = optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=bounds).x
    return slope / spread, offset - slope * centre / spread
