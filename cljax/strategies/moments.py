"""The first two moments of each class: all that the closed-form methods keep of a task."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from cljax.models.output import Output
from cljax.optim.paths import Tree
from cljax.strategies.base import (
    Batch,
    Entries,
    Forward,
    Measure,
    Probe,
    State,
    Step,
    Strategy,
    Task,
)


class ClassMoments(NamedTuple):
    """In float64, with the genuine class first."""

    means: Float[np.ndarray, "*block 2 feature"]
    products: Float[np.ndarray, "*block feature feature"]
    """The mean of x xᵀ, with both classes weighing the same."""

    def covariance(self) -> Float[np.ndarray, "*block feature feature"]:
        """Within the classes."""
        return self.products - self.means.mT @ self.means / 2


def fixed_features(model: Forward, state: State, inputs: Tree) -> Float[Array, "batch feature"]:
    """What the model knows of its inputs without any training."""
    return model(state, inputs, None, fixed_features=True)[0].intermediates["fixed_features"]


class FromMoments(Strategy):
    """A classifier of fixed features, solved from the `sums` in its memory without any training."""

    only_for_training = ("sums",)
    closed_form = True
    uses_weights = False

    def forward(
        self, model: Forward, state: State, inputs: Tree, step: Step | None, **parts: Any
    ) -> tuple[Output, Tree]:
        if parts.get("fixed_features"):
            return model(state, inputs, step, **parts)
        return self.classify(state.memory, fixed_features(model, state, inputs)), {}

    def classify(self, memory: Entries, features: Float[Array, "batch feature"]) -> Output:
        raise NotImplementedError


def feature_count(task: Task) -> int:
    """How many fixed features the model has."""
    return jax.eval_shape(task.model.fixed_features, task.read(np.arange(1))).shape[1]


def labelled_features(probe: Probe, batch: Batch) -> tuple[Array, Array]:
    """A measurement for `class_moments`."""
    return fixed_features(probe.model, probe.state, batch.inputs), batch.labels


def class_moments(task: Task, measure: Measure, state: State) -> ClassMoments:
    """One pass over a task, with a measurement that returns features and labels."""
    shares = 1 / np.bincount(task.labels, minlength=2)
    means = products = np.zeros(())
    for features, labels in task.each(measure, state):
        features = np.moveaxis(features, 0, -2).astype(np.float64, order="C")
        weighted = features * shares[labels, None]
        means = means + np.eye(2)[labels].T @ weighted
        products = products + features.mT @ weighted / 2
    return ClassMoments(means, products)
