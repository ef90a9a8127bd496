"""The convolutional stages that classify one beamformed spectrogram."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp

from cljax.models.compute import Compute
from cljax.models.convolution import Planes
from cljax.models.layers import BatchNorm, Conv, conv_norm_planes, elu


class AttentionMap(nn.Module):
    """Scales each feature by a learned weight between 0 and 1."""

    widths: tuple[int, int]
    compute: Compute

    @nn.compact
    def __call__(self, features: Planes, *, train: bool) -> Planes:
        channels, (narrow, wide) = len(features), self.widths
        conv = partial(Conv, taps=(3, 3), use_bias=False, compute=self.compute)
        x = conv_norm_planes(
            features,
            conv(channels, narrow, name="conv1"),
            BatchNorm(narrow, name="norm1"),
            elu,
            train=train,
        )
        x = conv_norm_planes(
            x,
            conv(narrow, wide, name="conv2"),
            BatchNorm(wide, name="norm2"),
            elu,
            conv(wide, channels, taps=(1, 1), use_bias=True, name="conv_out"),
            train=train,
        )
        features, merit = self.compute.flat(features), self.compute.flat(x)
        return (features * nn.sigmoid(merit.astype(jnp.float32))).reshape(x.shape)


class PoolingBlock(nn.Module):
    """Convolves along frequency, then adds the maximum and the mean of each group of bins."""

    width: int
    bins: int
    compute: Compute

    @nn.compact
    def __call__(self, x: Planes, *, train: bool) -> Planes:
        conv = Conv(len(x), self.width, (3, 1), compute=self.compute, name="conv")
        norm = BatchNorm(self.width, name="norm")
        return conv_norm_planes(x, conv, norm, elu, pooled_rows=self.bins, train=train)
