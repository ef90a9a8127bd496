"""Linear discriminant analysis of fixed features, with classes of its own for each task."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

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
from cljax.strategies.moments import (
    FromMoments,
    class_moments,
    feature_count,
    labelled_features,
)

MAX_BLOCK = 16_384
VARIANCE_FLOOR = 1e-6


def _labelled_blocks(probe: Probe, batch: Batch) -> tuple[Array, Array]:
    features, labels = labelled_features(probe, batch)
    return features[:, probe.state.memory["blocks"]], labels


@settings
class LDA(FromMoments):
    """Each class is a mixture of Gaussians that share a covariance, and a task only adds to it.

    A task gives each class two: one of its recordings, and one of all their augmented views.
    Generators lie on different sides of genuine speech, where no one boundary could put them. The
    result does not depend on the order of the tasks. `state.memory` holds the `blocks`, the `sums`
    and the `classifier`.

    Attributes:
        block: The most features with a full covariance. More are dealt at random into blocks, whose
            log-likelihoods are averaged, so that the state grows in step with the features.
        ridge: The share of each feature's variance that is added to the covariance. It is
            multiplied by a block's features for each utterance, to suit small and large corpora.
    """

    block: int = 2048
    ridge: float = 0.5

    paper = "cljax"
    carries = "a covariance, and four means a task"
    inputs = ("pooled", "modulations")

    def __post_init__(self) -> None:
        check_setting("block", self.block, positive=True, most=MAX_BLOCK)
        check_setting("ridge", self.ridge, positive=True)

    def classify(self, memory: Entries, features: Float[Array, "batch feature"]) -> Output:
        classifier = memory["classifier"]
        features = features - classifier["centre"][None]
        each = jnp.einsum("nf,gcf->ngc", features, classifier["weights"], precision="highest")
        logits = jax.nn.logsumexp(each + classifier["offsets"][None], 1)
        return Output(logits, {}, {"embedding": features})

    def finish_task(self, state: State, task: Task) -> State:
        # From the seed alone, so that every ordering has the same blocks.
        order = np.random.default_rng(task.seed).permutation(count := feature_count(task))
        number = -(-count // self.block)
        blocks = np.resize(order, (number, -(-count // number))).astype(np.int32)
        measured = state._replace(memory={"blocks": blocks})
        found = [class_moments(x, _labelled_blocks, measured) for x in (task, task.augmented)]
        sums: Entries = {
            "means": np.stack([moments.means for moments in found], 1),
            "covariance": sum(moments.covariance() for moments in found),
            # As many as a balanced set would need to give means as exact.
            "utterances": 4 / np.sum(1 / np.bincount(task.augmented.labels)),
        }
        if earlier := state.memory.get("sums"):
            means = np.concatenate([earlier["means"], sums["means"]], 1)
            sums = {name: earlier[name] + sums[name] for name in ("covariance", "utterances")}
            sums["means"] = means
        fitted = {"sums": sums, "classifier": self._classifier(blocks, count, **sums)}
        return state._replace(memory=jax.tree.map(lambda x: x.astype(np.float32), fitted))

    def _classifier(
        self,
        blocks: Int[np.ndarray, "block width"],
        features: int,
        means: Float[np.ndarray, "block gaussian 2 width"],
        covariance: Float[np.ndarray, "block width width"],
        utterances: float,
    ) -> Entries:
        """Each Gaussian's log-likelihood, less what all share, as a linear map of the features."""
        gaussians, width = means.shape[1], blocks.shape[1]
        centre, offsets = np.zeros(features), np.zeros(2 * gaussians)
        weights = np.zeros((2 * gaussians, features))
        for chosen, own, summed in zip(blocks, means, covariance, strict=True):
            own, within = own.reshape(-1, width), summed / gaussians
            centre[chosen] = own.mean(0)
            penalty = (
                self.ridge * width / utterances * (np.diag(within) + own.var(0) + VARIANCE_FLOOR)
            )
            own = own - centre[chosen]
            solved = np.linalg.solve(within + np.diag(penalty), own.T).T / len(blocks)
            weights[:, chosen] += solved
            offsets -= (solved * own).sum(1) / 2
        return {
            "centre": centre,
            "weights": weights.reshape(gaussians, 2, -1),
            "offsets": offsets.reshape(gaussians, 2),
        }
