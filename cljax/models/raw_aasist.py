"""AASIST on raw waveforms: ASVspoof's official baseline."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cljax.models import aasist
from cljax.models.aasist import POOL_SIZE, ResidualBlock, classify_nodes, pooled_image
from cljax.models.compute import Compute
from cljax.models.graph import selu
from cljax.models.layers import BatchNorm
from cljax.models.output import Output

SAMPLE_RATE_HZ, FILTERS, TAPS = 16_000, 70, 129
PUBLISHED_SAMPLES = 64_600


@dataclass(frozen=True)
class RawAasistSizes:
    """The architecture's sizes. The defaults are the paper's.

    Attributes:
        block_widths: The channels of each residual block.
        graph_widths: Of the nodes before the two branches, and within them.
        shares: How many nodes the temporal pool keeps, the spectral one, and those in the branches.
    """

    block_widths: tuple[int, ...] = (32, 32, 64, 64, 64, 64)
    graph_widths: tuple[int, int] = (64, 32)
    shares: tuple[float, float, float] = (0.7, 0.5, 0.5)


FULL = RawAasistSizes()
LIGHT = RawAasistSizes((32, 32, 24, 24, 24, 24), (24, 32), (0.5, 0.4, 0.7))


def band_filters() -> Float[np.ndarray, "tap filter"]:
    """Windowed band-pass filters whose edges are even on the mel scale."""
    highest = np.log10(1 + SAMPLE_RATE_HZ / 2 / 700)
    edges = 2 * 700 * (10 ** np.linspace(0, highest, FILTERS + 1) - 1) / SAMPLE_RATE_HZ
    low_passes = edges * np.sinc(np.outer(np.arange(TAPS) - TAPS // 2, edges))
    return (np.diff(low_passes) * np.hamming(TAPS)[:, None]).astype(np.float32)


class RawAasist(nn.Module):
    """Fixed band-pass filters, residual convolutions, and graph attention over bands and time.

    References:
        Jung et al., AASIST: Audio Anti-Spoofing Using Integrated Spectro-Temporal Graph Attention
        Networks, ICASSP 2022.
    """

    sizes: RawAasistSizes = FULL
    compute: Compute = Compute()

    is_unused = staticmethod(aasist.is_unused)

    @nn.compact
    def __call__(self, waveforms: Float[Array, "batch 1 sample"], *, train: bool) -> Output:
        sizes, compute, layout = self.sizes, self.compute, ("NCW", "WIO", "NWC")
        filters = jnp.asarray(band_filters()[:, None])
        bands = lax.conv_general_dilated(waveforms, filters, (1,), "VALID", None, None, layout)
        x = selu(BatchNorm(1, name="norm")(pooled_image(jnp.abs(bands)), train=train))
        for number, width in enumerate(sizes.block_widths, start=1):
            x = ResidualBlock(width, number == 1, compute, name=f"block{number}")(x, train=train)
            whole = x[..., : x.shape[3] // POOL_SIZE * POOL_SIZE]
            x = whole.reshape(*x.shape[:3], -1, POOL_SIZE).max(4)
        temporal, spectral = (jnp.abs(x).max(axis).mT.astype(jnp.float32) for axis in (2, 3))
        positions = self.param("positions", nn.initializers.normal(1.0), spectral.shape[1:])
        made = temporal, spectral + positions[None]
        return classify_nodes(
            made, sizes.graph_widths, sizes.shares, compute, train=train, drop=train
        )
