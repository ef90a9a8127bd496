"""The adaptive beamformer that turns an array's spectra into one."""

from functools import partial, reduce
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from cljax.models.compute import Compute, map_rows
from cljax.models.layers import BatchNorm, Conv, conv_norm_planes, elu

Spectra = Float[Array, "microphone part frequency batch time"]
Weights = Float[Array, "part microphone frequency batch time"]


def frame_spectra(
    waveforms: Float[Array, "batch microphone sample"], fft_size: int, hops: int = 2
) -> Complex[Array, "batch microphone time frequency"]:
    """The spectra of centred, Hann-windowed frames, each so many hops long."""
    hop, half = fft_size // hops, fft_size // 2
    padded = jnp.pad(waveforms, ((0, 0), (0, 0), (half, half)), mode="reflect")
    parts = padded[..., : padded.shape[-1] // hop * hop].reshape(*padded.shape[:2], -1, hop)
    count = parts.shape[2] - hops + 1
    frames = jnp.concatenate([parts[:, :, start : start + count] for start in range(hops)], -1)
    window = np.hanning(fft_size + 1)[:-1].astype(np.float32).reshape(1, 1, 1, -1)
    return jnp.fft.rfft(frames * window)


def stft(waveforms: Float[Array, "batch microphone sample"], fft_size: int) -> Spectra:
    """Their real and imaginary parts, as the beamformer's planes."""

    def of_microphone(heard: Float[Array, "batch sample"]) -> Array:
        spectra = frame_spectra(heard[:, None], fft_size)[:, 0].transpose(2, 0, 1)
        return jnp.stack([spectra.real, spectra.imag])

    # A CPU's loop stores the planes, which XLA would otherwise transpose again for each use.
    return map_rows(of_microphone, waveforms.swapaxes(0, 1))


class Beamformer(nn.Module):
    """Estimates a complex weight for each microphone, bin and frame."""

    width: int
    compute: Compute

    @nn.compact
    def __call__(self, spectra: Spectra, *, train: bool) -> Weights:
        microphones, _, *plane = spectra.shape
        channels = 2 * microphones
        x = conv_norm_planes(
            spectra.reshape(channels, *plane),
            Conv(channels, self.width, (3, 3), compute=self.compute, name="conv_in"),
            BatchNorm(self.width, name="norm"),
            elu,
            Conv(self.width, channels, (3, 3), compute=self.compute, name="conv_out"),
            train=train,
        )
        return x.astype(jnp.float32).reshape(2, microphones, *plane)


@jax.custom_vjp
def _steer(spectra: Array, weights: Array) -> tuple[Array, Array]:
    """The real and imaginary part of the sum over microphones of spectrum times weight."""
    pairs = [(spectra[number], weights[:, number]) for number in range(len(spectra))]
    real = [x[0] * w[0] - x[1] * w[1] for x, w in pairs]
    imag = [x[0] * w[1] + x[1] * w[0] for x, w in pairs]
    return sum(real[1:], real[0]), sum(imag[1:], imag[0])


def _steer_backward(saved: tuple[Array, Array], cotangents: tuple[Array, Array]) -> Any:
    # Left to autodiff, each slice above comes back as a padded copy of the whole array.
    (spectra, weights), (real, imag) = saved, cotangents

    cotangent, turned = jnp.stack([real, imag])[:, None], jnp.stack([imag, -real])[:, None]
    return (
        (cotangent * weights[0] + turned * weights[1]).swapaxes(0, 1),
        cotangent * spectra[:, 0] + turned * spectra[:, 1],
    )


_steer.defvjp(lambda *arrays: (_steer(*arrays), arrays), _steer_backward)


def beam_features(
    spectra: Spectra, weights: Weights, compute: Compute
) -> Float[Array, "3 frequency batch time"]:
    """Log power, and sine and cosine of the phase, of the weighted sum over microphones."""
    real, imag = _steer(*(compute.flat(x, 2) for x in (spectra, weights)))
    power = real**2 + imag**2
    magnitude = jnp.sqrt(power + 1e-12) + 1e-8
    features = jnp.stack([jnp.log(power + 1e-6), imag / magnitude, real / magnitude])
    return features.reshape(3, *spectra.shape[2:])


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _overlaps(native: bool, weights: Weights) -> Float[Array, "batch part microphone microphone"]:
    if native:
        return jnp.moveaxis((weights[:, :, None] * weights[:, None]).sum((3, 5)), 3, 0)
    rows = jnp.moveaxis(weights, 3, 0)
    rows = rows.reshape(*rows.shape[:3], -1)
    return rows @ rows.mT


def _overlaps_backward(native: bool, weights: Weights, cotangent: Array) -> tuple[Weights]:
    # A matrix product would have to be transposed back, which costs more than these few sums.
    def mix(part: tuple[Array, Array]) -> Array:
        factors, rows = part
        return reduce(jnp.add, [factors[:, m, None] * rows[m] for m in range(len(rows))])

    factors = jnp.moveaxis(cotangent + cotangent.mT, 0, 3)
    if native:
        return (jax.vmap(mix)((factors[..., None], weights)),)
    parts = jnp.repeat(factors, weights.shape[4], 3), weights.reshape(*weights.shape[:3], -1)
    return (jax.lax.map(mix, parts).reshape(weights.shape),)


_overlaps.defvjp(lambda native, weights: (_overlaps(native, weights), weights), _overlaps_backward)


def weight_penalties(weights: Weights, compute: Compute) -> dict[str, Float[Array, ""]]:
    """How far the microphones' weights are from orthonormal, and from sparse."""
    excess = _overlaps(compute.native, weights) - jnp.eye(weights.shape[1])
    sparsity = jnp.abs(compute.flat(weights)).sum()
    return {"orthogonality": jnp.square(excess).sum(), "sparsity": sparsity}
