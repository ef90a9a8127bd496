"""AASIST on raw waveforms: ASVspoof's official baseline."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cljax.models import aasist
from cljax.models.aasist import (
    POOL_SIZE,
    ResidualBlock,
    classify_nodes,
    first_image,
    pooled_patches,
)
from cljax.models.compute import Compute, map_rows
from cljax.models.output import Output
from cljax.models.pooling import max_pool

SAMPLE_RATE_HZ, FILTERS, TAPS = 16_000, 70, 129
PUBLISHED_SAMPLES = 64_600
HOP = 16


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


def bands(waveform: Float[Array, " sample"]) -> Float[Array, "time filter"]:
    """Each filter's output, wherever it lies wholly within the waveform."""
    # One input channel is slow on every device, so each `HOP` samples become the channels.
    shifted = [np.pad(band_filters(), ((lag, HOP - 1 - lag), (0, 0))) for lag in range(HOP)]
    kernel = jnp.asarray(np.concatenate(shifted, 1).reshape(-1, 1, HOP, HOP * FILTERS))
    hops = jnp.pad(waveform, (0, -len(waveform) % HOP)).reshape(1, -1, 1, HOP)
    layout = ("NHWC", "HWIO", "NHWC")
    filtered = lax.conv_general_dilated(hops, kernel, (1, 1), "VALID", None, None, layout)
    return filtered.reshape(-1, FILTERS)[: len(waveform) - TAPS + 1]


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
        sizes, compute = self.sizes, self.compute
        levels = map_rows(lambda row: pooled_patches(jnp.abs(bands(row))), waveforms[:, 0])
        x = first_image(levels, train=train)
        for number, width in enumerate(sizes.block_widths, start=1):
            x = ResidualBlock(width, number == 1, compute, name=f"block{number}")(x, train=train)
            x = max_pool(x, POOL_SIZE, 1)
        temporal, spectral = (
            jnp.abs(x).max(axis).swapaxes(0, 1).astype(jnp.float32) for axis in (0, 1)
        )
        positions = self.param("positions", nn.initializers.normal(1.0), spectral.shape[1:])
        made = temporal, spectral + positions[None]
        return classify_nodes(
            made, sizes.graph_widths, sizes.shares, compute, train=train, drop=train
        )
