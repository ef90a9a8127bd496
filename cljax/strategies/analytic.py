"""Ridge regression on fixed features, which cannot forget."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cljax.models.output import Output
from cljax.strategies.base import (
    Batch,
    Entries,
    Probe,
    State,
    Task,
    settings,
)
from cljax.strategies.checks import check_setting
from cljax.strategies.moments import FromMoments, class_moments, feature_count, labelled_features

INPUTS_PER_UNIT = 8
MAX_UNITS = 16_384
VARIANCE_FLOOR = 1e-6


def expand(
    expansion: Entries, features: Float[Array, "batch feature"]
) -> Float[Array, "batch unit"]:
    """Random Fourier features, each of a few inputs.

    A cosine needs no centring. Centring would need a mean that depends on the order of the tasks.
    """
    mixed = (features[:, expansion["inputs"]] * expansion["factors"][None]).sum(2)
    return jnp.cos(mixed + expansion["phases"][None])


def _labelled_units(probe: Probe, batch: Batch) -> tuple[Array, Array]:
    features, labels = labelled_features(probe, batch)
    return expand(probe.state.memory["expansion"], features), labels


@settings
class Analytic(FromMoments):
    """Adds each task's moments to those so far, and solves for the weights anew.

    The result is that of ridge regression on all tasks at once, whatever their order, with the
    same weight on each task and class. `state.memory` holds the `expansion`, the `sums` and the
    `classifier`.

    Attributes:
        units: The width of the random expansion.
        frequency: The scale of its weights. A low one keeps it close to linear.
        ridge: The penalty on the weights of standardised units. It is multiplied by the number of
            units for each utterance, so one value suits small and large corpora.
    """

    units: int = 1024
    frequency: float = 0.5
    ridge: float = 0.5

    paper = "cljax"
    carries = "second moments of a fixed size"
    inputs = ("pooled",)

    def __post_init__(self) -> None:
        check_setting("units", self.units, positive=True, most=MAX_UNITS)
        check_setting("frequency", self.frequency, positive=True)
        check_setting("ridge", self.ridge, positive=True)

    def classify(self, memory: Entries, features: Float[Array, "batch feature"]) -> Output:
        units = expand(memory["expansion"], features)
        classifier = memory["classifier"]
        score = ((units - classifier["centre"][None]) * classifier["weights"][None]).sum(1)
        return Output(jnp.stack([score, -score], 1) / 2, {}, {"embedding": units})

    def finish_task(self, state: State, task: Task) -> State:
        if task.index == 0:
            state = state._replace(memory={"expansion": self._expansion(task)})
        expansion = {"expansion": state.memory["expansion"]}
        measured = state._replace(memory=expansion)
        moments = class_moments(task.augmented, _labelled_units, measured)._asdict()
        # As many as a balanced set would need to give means as exact.
        moments["utterances"] = 4 / np.sum(1 / np.bincount(task.labels))
        earlier = state.memory.get("sums", dict.fromkeys(moments, 0.0))
        sums = {name: earlier[name] + value for name, value in moments.items()}
        means, products = (sums[name] / (task.index + 1) for name in ("means", "products"))
        centre = means.mean(0)
        covariance = products - np.outer(centre, centre)
        penalty = self.ridge * self.units / sums["utterances"]
        covariance += np.diag(penalty * (np.diag(covariance) + VARIANCE_FLOOR))
        weights = np.linalg.solve(covariance, (means[0] - means[1]) / 2)
        found = {"sums": sums, "classifier": {"centre": centre, "weights": weights}}
        return state._replace(
            memory=expansion | jax.tree.map(lambda x: x.astype(np.float32), found)
        )

    def _expansion(self, task: Task) -> Entries:
        # From the seed alone, so that every ordering has the same one.
        rng, shape = np.random.default_rng(task.seed), (self.units, INPUTS_PER_UNIT)
        factors = rng.choice([-1, 1], shape) * self.frequency / np.sqrt(INPUTS_PER_UNIT)
        return {
            "inputs": rng.integers(feature_count(task), size=shape, dtype=np.int32),
            "factors": factors.astype(np.float32),
            "phases": rng.uniform(0, 2 * np.pi, self.units).astype(np.float32),
        }
