"""From waveforms to the input of the first layer.

Convolutions are written as matrix products, whose gradients stay fast on the CPU inside a scan.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cljax.errors import InputError
from cljax.models.backbones.config import (
    MEL_BINS,
    MEL_HOP_SAMPLES,
    MEL_PADDING_VALUE,
    MEL_WINDOW_SAMPLES,
    BackboneConfig,
)
from cljax.models.backbones.frozen import gelu, normalise
from cljax.models.backbones.layout import Weights, activation_dtype
from cljax.models.compute import map_rows

SAMPLE_RATE_HZ = 16_000
_FFT_SAMPLES = 512
_LOWEST_MEL_HZ = 20
_PREEMPHASIS = 0.97
# The norms between the convolutions ignore the configuration's epsilon.
_CONV_NORM_EPSILON = 1e-5
_TAPS_PER_PATCH = 16


def front_end(
    config: BackboneConfig, weights: Weights, waveforms: Float[Array, "batch sample"]
) -> Float[Array, "batch frame width"]:
    """The feature projection's output for standardised 16 kHz waveforms."""
    if config.frames(waveforms.shape[-1]) == 0:
        raise InputError(
            f"Clips of {waveforms.shape[-1]} samples give this backbone no frame. Use longer clips."
        )
    if config.is_conformer:
        extract = partial(log_mel_pairs, padding_value=config.padding_value)
    else:
        extract = partial(_convolve, config, weights)
    waveforms = jnp.asarray(waveforms, activation_dtype(weights))
    # The first convolution's output is 26 MB for four seconds: a CPU takes one clip at a time.
    features = map_rows(extract, waveforms)
    features = normalise(weights["projection_norm"], features, config.norm_epsilon)
    return features @ weights["projection"]["kernel"].T + weights["projection"]["bias"]


def _patches(x: Float[Array, "... time channel"], taps: int, stride: int = 1) -> Array:
    """Each window's samples side by side, as `[..., window, tap * channel]`."""
    span = x.shape[-2] - taps + 1
    return jnp.concatenate(
        [lax.slice_in_dim(x, tap, tap + span, stride, axis=x.ndim - 2) for tap in range(taps)], -1
    )


def _convolve(config: BackboneConfig, weights: Weights, waveform: Array) -> Array:
    x = waveform[:, None]
    for layer, stride in zip(weights["convolutions"], config.conv_strides, strict=True):
        outputs, _, taps = layer["kernel"].shape
        x = _patches(x, taps, stride) @ layer["kernel"].T.reshape(-1, outputs)
        x = x + layer.get("bias", 0)
        if "norm" in layer:
            axis = -1 if config.conv_norm == "layer" else 0
            x = normalise(layer["norm"], x, _CONV_NORM_EPSILON, axis)
        x = gelu(x)
    return x


def _mel_filters() -> Float[np.ndarray, "frequency mel"]:
    """Kaldi's triangles, which are linear on the mel scale."""
    mels = np.log1p(np.fft.rfftfreq(_FFT_SAMPLES, 1 / SAMPLE_RATE_HZ) / 700)
    edges, step = np.linspace(np.log1p(_LOWEST_MEL_HZ / 700), mels[-1], MEL_BINS + 2, retstep=True)
    return np.maximum(0, 1 - np.abs(mels[:, None] - edges[1:-1]) / step)


def log_mel_pairs(
    waveform: Float[Array, " sample"], padding_value: float = MEL_PADDING_VALUE
) -> Float[Array, "frame feature"]:
    """W2V-BERT's features: Kaldi log-mel frames, standardised per bin and joined in pairs.

    An odd last frame is paired with one of `padding_value`.
    """
    starts = np.arange(0, len(waveform) - MEL_WINDOW_SAMPLES + 1, MEL_HOP_SAMPLES)
    windows = jax.vmap(lambda i: lax.dynamic_slice_in_dim(waveform, i, MEL_WINDOW_SAMPLES))(starts)
    windows = 2**15 * (windows - windows.mean(-1, keepdims=True))
    windows -= _PREEMPHASIS * jnp.concatenate([windows[:, :1], windows[:, :-1]], -1)
    spectrum = jnp.fft.rfft(windows * np.hanning(MEL_WINDOW_SAMPLES) ** 0.85, _FFT_SAMPLES)
    power = jnp.matmul(spectrum.real**2 + spectrum.imag**2, _mel_filters(), precision="highest")
    log_mel = jnp.log(jnp.maximum(power, np.finfo(np.float32).eps))
    # Measured from the first frame, a constant bin is exactly zero instead of amplified rounding.
    log_mel -= log_mel[:1]
    log_mel = (log_mel - log_mel.mean(0)) * lax.rsqrt(log_mel.var(0, ddof=1) + 1e-7)
    log_mel = jnp.pad(log_mel, ((0, len(starts) % 2), (0, 0)), constant_values=padding_value)
    return log_mel.reshape(-1, 2 * MEL_BINS)


def positional_kernel(weights: Weights) -> Float[Array, "width group_input tap"]:
    """The positional convolution's kernel, after weight normalisation."""
    if "position" not in weights:
        raise InputError("W2V-BERT has no positional convolution. Use wav2vec 2.0 or WavLM.")
    return weights["position"]["kernel"]


def embed(
    config: BackboneConfig,
    weights: Weights,
    features: Float[Array, "batch frame width"],
    *,
    leading: Float[Array, "token width"] | None = None,
) -> Float[Array, "batch token_or_frame width"]:
    """Turns the front end's output into the first layer's input. W2V-BERT's is unchanged.

    Args:
        leading: Frames to put before each utterance's. The result has them too.
    """
    hidden = features = jnp.asarray(features, activation_dtype(weights))
    if leading is not None:
        frames = jnp.broadcast_to(leading, (len(features), *leading.shape))
        hidden = jnp.concatenate([frames, features], 1)
    if config.is_conformer:
        return hidden
    kernel, length = positional_kernel(weights), hidden.shape[1]
    positions = _grouped_convolution(features, kernel, length - features.shape[1], length)
    if leading is not None:
        # Apart, since the convolution is linear: the backward pass then covers these frames alone.
        positions += _grouped_convolution(leading[None], kernel, 0, length)
    hidden += gelu(positions + weights["position"]["bias"])
    if not config.pre_norm:
        hidden = normalise(weights["norm"], hidden, config.norm_epsilon)
    return hidden


def _grouped_convolution(x: Array, kernel: Array, start: int, length: int) -> Array:
    """A centred convolution of `length` frames that hold `x` from `start`, and zeros elsewhere.

    Patches of all 128 taps would be 100 MB a clip, so the taps are cut into runs: one product
    applies every run to short patches, and the results add up shifted.
    """
    batch, _, width = x.shape
    _, group_width, taps = kernel.shape
    groups, run_taps = width // group_width, math.gcd(taps, _TAPS_PER_PATCH)
    runs = taps // run_taps
    x = jnp.pad(x, ((0, 0), (run_taps - 1, run_taps - 1), (0, 0)))
    patches = _patches(x.reshape(batch, -1, groups, group_width).transpose(2, 0, 1, 3), run_taps)
    kernel = kernel.reshape(groups, group_width, group_width, runs, run_taps)
    kernel = kernel.transpose(0, 4, 2, 3, 1).reshape(groups, run_taps * group_width, -1)
    parts = patches.reshape(groups, -1, patches.shape[-1]) @ kernel
    parts = parts.reshape(groups, batch, -1, runs, group_width)
    y = jnp.zeros((groups, batch, length, group_width), parts.dtype)
    for run in range(runs):
        shift = start + taps // 2 - (run + 1) * run_taps + 1
        first, stop = max(shift, 0), min(shift + parts.shape[2], length)
        if first < stop:
            part = parts[:, :, first - shift : stop - shift, run]
            y += jnp.pad(part, ((0, 0), (0, 0), (first, length - stop), (0, 0)))
    return y.transpose(1, 2, 0, 3).reshape(batch, length, width)
