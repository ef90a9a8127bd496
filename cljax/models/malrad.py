"""M-ALRAD: replay detection with a microphone array."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cljax.models.acoustics import acoustic_statistics
from cljax.models.beamformer import Beamformer, beam_features, stft, weight_penalties
from cljax.models.compute import Compute
from cljax.models.crnn import AttentionMap, PoolingBlock
from cljax.models.layers import Linear
from cljax.models.output import Output
from cljax.models.recurrent import BidirectionalGRU


@dataclass(frozen=True)
class MAlradSizes:
    """The architecture's sizes. The defaults are the paper's."""

    fft_size: int = 1024
    beamformer_width: int = 64
    attention_widths: tuple[int, int] = (16, 64)
    block_widths: tuple[int, int, int] = (32, 64, 128)
    pool_bins: tuple[int, int, int] = (8, 8, 4)
    gru_units: int = 64


class MAlrad(nn.Module):
    """A learned beamformer in front of a convolutional and recurrent classifier.

    It takes any number of microphones; the first input fixes how many.

    References:
        Neri and Casciotti, Domain-Incremental Learning for Multi-Channel Replay Speech Detection.
    """

    sizes: MAlradSizes = MAlradSizes()
    compute: Compute = Compute()

    fixed_features = staticmethod(acoustic_statistics)

    @nn.compact
    def __call__(
        self, waveforms: Float[Array, "batch microphone sample"], *, train: bool
    ) -> Output:
        sizes, compute = self.sizes, self.compute
        spectra = stft(waveforms, sizes.fft_size)
        beamformer = Beamformer(sizes.beamformer_width, compute, name="beamformer")
        weights = beamformer(spectra, train=train)
        x = beam_features(spectra, weights, compute)
        x = AttentionMap(sizes.attention_widths, compute, name="attention")(x, train=train)
        blocks = zip(sizes.block_widths, sizes.pool_bins, strict=True)
        for number, (width, bins) in enumerate(blocks, start=1):
            x = PoolingBlock(width, bins, compute, name=f"block{number}")(x, train=train)
        frames = x.T.reshape(x.shape[3], x.shape[2], -1).astype(jnp.float32)
        frames = BidirectionalGRU(sizes.gru_units, name="gru1")(frames)
        embedding = BidirectionalGRU(sizes.gru_units, last_only=True, name="gru2")(frames)[0]
        logits = Linear(2, name="output")(embedding)
        intermediates = {"embedding": embedding, "beam_weights": jnp.moveaxis(weights, 3, 0)}
        return Output(logits, weight_penalties(weights, compute), intermediates)
