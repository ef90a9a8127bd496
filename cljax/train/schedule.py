"""How one task is trained."""

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from cljax.models.output import Output
from cljax.strategies.base import settings


@settings
class Schedule:
    """The schedule, optimiser and loss. The defaults are those of the ReMASC paper.

    Attributes:
        final_rate_share: The floor of the cosine schedule, as a share of `learning_rate`.
        cosine_share: How much of the cosine's descent the epochs cover.
        weight_decay: Coupled: it joins the gradient after clipping and before Adam.
        clip_norm: The limit on the gradient's global norm; 0 sets none.
        drop_last: Whether an epoch leaves out its short last batch.
        balance_classes: Weigh each class by the other's count in the training set.
        break_ties_by_loss: Among epochs of equal EER, prefer the lowest held-out loss to the
            earliest.
    """

    epochs: int = 50
    batch_size: int = 8
    learning_rate: float = 1e-4
    final_rate_share: float = 0.1
    cosine_share: float = 0.5
    weight_decay: float = 1e-4
    clip_norm: float = 1.0
    orthogonality_weight: float = 1e-6
    sparsity_weight: float = 1e-6
    drop_last: bool = True
    balance_classes: bool = True
    break_ties_by_loss: bool = False

    def rate(self, epoch: Int[Array, "*epochs"]) -> Float[Array, "*epochs"]:
        """The learning rate throughout an epoch."""
        height = (1 + jnp.cos(jnp.pi * self.cosine_share * epoch / self.epochs)) / 2
        return self.learning_rate * (self.final_rate_share + (1 - self.final_rate_share) * height)

    def optimiser(
        self, epoch: Int[Array, ""], first_epochs: dict[str, int] | None = None
    ) -> optax.GradientTransformation:
        """Clipping, weight decay and Adam, on all parameters as one vector.

        Args:
            first_epochs: By path, when each parameter starts to move. Those that start together
                share an Adam, which counts its steps from then.
        """
        clip = optax.clip_by_global_norm(jnp.where(self.clip_norm > 0, self.clip_norm, jnp.inf))
        adam = (
            optax.add_decayed_weights(self.weight_decay),
            optax.scale_by_adam(),
            optax.scale(-self.rate(epoch)),
        )
        if not first_epochs or not any(first_epochs.values()):
            return optax.flatten(optax.chain(clip, *adam))

        def starting_at(first: int) -> optax.GradientTransformation:
            inner = optax.flatten(optax.chain(*adam))
            return optax.conditionally_mask(inner, lambda step, **_: epoch >= first)

        groups = {first: starting_at(first) for first in sorted(set(first_epochs.values()))}
        return optax.chain(clip, optax.partition(groups, first_epochs))

    def penalties(self, output: Output) -> dict[str, Array]:
        """The model's own regularisers, weighted."""
        weights = {"orthogonality": self.orthogonality_weight, "sparsity": self.sparsity_weight}
        return {name: weights[name] * value for name, value in output.penalties.items()}

    def class_weights(self, labels: Int[np.ndarray, " utterance"]) -> Float[np.ndarray, " 2"]:
        """The weight of a genuine and of a spoofed utterance in the cross-entropy."""
        others = np.bincount(labels, minlength=2)[::-1] if self.balance_classes else np.ones(2)
        return np.maximum(others, 1).astype(np.float32)

    def steps_per_epoch(self, utterances: int) -> int:
        """How many batches a training set makes."""
        whole, rest = divmod(utterances, self.batch_size)
        return whole + (rest > 0 and not self.drop_last)
