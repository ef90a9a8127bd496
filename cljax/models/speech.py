"""A frozen speech backbone under the AASIST head."""

from collections.abc import Collection, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cljax.models import aasist
from cljax.models.aasist import Aasist, AasistSizes
from cljax.models.backbones import BackboneConfig, PrefixSegment, Weights, embed, encode, front_end
from cljax.models.backbones.encoder import Encoded
from cljax.models.backbones.frozen import normalise
from cljax.models.compute import Compute
from cljax.models.low_rank import LOW_RANK, LowRankUpdates
from cljax.models.modulations import modulation_statistics
from cljax.models.output import Output
from cljax.models.prompts import unit

Inputs = dict[str, Array]
"""Any of `frozen_inputs`' results for a batch."""
HEAD_ONLY = ("encoded",)
FIXED = ("pooled", "modulations")
MAX_POOLED_DEPTHS = 5


def frozen_inputs(
    config: BackboneConfig,
    names: Collection[str],
    weights: Weights,
    waveforms: Float[Array, "batch sample"],
) -> Inputs:
    """The parts of the forward pass that training never changes, so that they can be cached.

    Args:
        names: Which to return. `features` is the feature projection's output and `query` its unit
            time mean; `embedded` enters the first layer; `encoded` leaves the last one when there
            are no prompts, and `summary` is its time mean; `pooled` holds `layer_statistics`, and
            `modulations` the waveform's own `modulation_statistics`.
    """
    features = front_end(config, weights, waveforms)
    found = {"features": features, "query": unit(features.mean(1))}
    found["embedded"] = embed(config, weights, features)
    if {"encoded", "summary", "pooled"} & set(names):
        encoded = encode(config, weights, found["embedded"])
        found["encoded"], found["summary"] = encoded.hidden, encoded.hidden.mean(1)
        found["pooled"] = layer_statistics(found["embedded"], encoded)
    if "modulations" in names:
        found["modulations"] = modulation_statistics(waveforms)
    return {name: found[name] for name in names}


def pooled_depths(layers: int) -> np.ndarray:
    """Evenly spaced depths, from the first layer's input (0) to the last layer's output."""
    return np.unique(np.linspace(0, layers, MAX_POOLED_DEPTHS).round().astype(int))


def layer_statistics(
    embedded: Float[Array, "batch frame width"], encoded: Encoded
) -> Float[Array, "batch statistic"]:
    """The mean and the log deviation over time of each channel, at several depths.

    Each depth is divided by its own level, since levels differ a thousandfold in some backbones.
    """
    depths = pooled_depths(len(encoded.layer_means))
    means = jnp.concatenate([embedded.mean(1)[None], encoded.layer_means])[depths]
    deviations = jnp.concatenate([embedded.std(1)[None], encoded.layer_deviations])[depths]
    deviations += 1e-6
    level = deviations.mean(2, keepdims=True)
    statistics = jnp.concatenate([means / level, jnp.log(deviations / level)], 2)
    return statistics.swapaxes(0, 1).reshape(len(embedded), -1)


class SpeechDetector(nn.Module):
    """Runs what is left of the backbone after its inputs, then the head.

    Its variables are the head's, and any low-rank updates. The backbone's weights come with each
    call, and any prompts from the method.

    Attributes:
        compute: The head's arithmetic. The backbone's precision is that of its weights.
        recompute_backbone: Keep only each layer's input for the backward pass.
        lora: The rank of the backbone's trainable updates; 0 is none.
    """

    config: BackboneConfig
    sizes: AasistSizes = aasist.PUBLISHED_SIZES
    compute: Compute = Compute()
    recompute_backbone: bool = False
    lora: int = 0

    is_unused = staticmethod(aasist.is_unused)

    @staticmethod
    def fixed_features(inputs: Inputs) -> Float[Array, "batch statistic"]:
        """What closed-form methods classify."""
        return jnp.concatenate([inputs[name] for name in FIXED if name in inputs], 1)

    @nn.nowrap
    def head(self) -> nn.Module:
        """The classifier of the backbone's output."""
        return Aasist(self.sizes, self.compute)

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        *,
        train: bool,
        backbone: Weights,
        tokens: Float[Array, "layer batch token width"] | None = None,
        prefix: Sequence[PrefixSegment] | None = None,
        leading: Float[Array, "token width"] | None = None,
        final_norm: bool = True,
        early_norm: bool = False,
        recompute: bool = False,
    ) -> Output:
        """Classifies a batch.

        Args:
            inputs: `encoded` without prompts or updates, `features` with `leading`, else
                `embedded`.
            train: Whether the head is in training mode. The backbone never is.
            backbone: Its weights.
            tokens: Join the audio in each layer, and are dropped after it.
            prefix: Keys and values for some layers' attention.
            leading: Frames put before the audio once, ahead of the positional convolution.
            final_norm: Whether a pre-norm backbone's last norm is applied.
            early_norm: Whether a pre-norm WavLM has that norm before its layers.
            recompute: `recompute_backbone` for this call.

        Returns:
            Where the layers run, also the intermediates `layer_means` and `prefix_aux`.
        """
        config, head = self.config, self.head()
        nn.share_scope(self, head)
        inputs = jax.tree.map(lambda x: x.astype(jnp.float32), inputs)
        if tokens is None and prefix is None and leading is None and not self.lora:
            return head(inputs["encoded"], train=train)
        if leading is None:
            hidden = inputs["embedded"]
        else:
            hidden = embed(config, backbone, inputs["features"], leading=leading)
        if early_norm and config.family == "wavlm" and config.pre_norm:
            hidden = normalise(backbone["norm"], hidden, config.norm_epsilon)
        encoded = encode(
            config,
            backbone,
            hidden,
            tokens=tokens,
            prefix=prefix,
            updates=LowRankUpdates(config, self.lora, name=LOW_RANK)() if self.lora else None,
            final_norm=final_norm,
            remat=recompute or self.recompute_backbone,
        )
        output = head(encoded.hidden, train=train)
        inside = {"layer_means": encoded.layer_means, "prefix_aux": encoded.aux}
        return output._replace(intermediates=output.intermediates | inside)  # type: ignore[operator]
