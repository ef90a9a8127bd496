"""Trainable low-rank updates of a frozen backbone: Hu et al., LoRA, ICLR 2022."""

import flax.linen as nn
import jax
from jaxtyping import Array, PRNGKeyArray

from cljax.models.backbones import BackboneConfig, Weights

LOW_RANK = "lora"
"""Their name among a model's parameters."""
PROJECTIONS = ("query", "value")


class LowRankUpdates(nn.Module):
    """Holds `encode`'s `updates`. They start at zero, so the backbone starts as pretrained."""

    config: BackboneConfig
    rank: int

    @nn.compact
    def __call__(self) -> Weights:
        layers, width = self.config.layers, self.config.width

        def start(key: PRNGKeyArray) -> dict[str, Array]:
            down = jax.random.uniform(key, (layers, width, self.rank), minval=-1) * width**-0.5
            return {"down": down, "up": jax.numpy.zeros((layers, self.rank, width))}

        return {name: self.param(name, start) for name in PROJECTIONS}
