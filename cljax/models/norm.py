"""The arithmetic of batch norm, which all forms of a stage share."""

from functools import partial
from typing import NamedTuple

from jax import lax
from jaxtyping import Array, Float

NORM_EPSILON = 1e-5

Channels = Float[Array, " channel"]


class Moments(NamedTuple):
    """The mean and the biased variance of each channel."""

    mean: Channels
    variance: Channels


def gain_and_bias(scale: Channels, shift: Channels, moments: Moments) -> tuple[Channels, Channels]:
    """Batch norm as one multiplication and one addition."""
    gain = scale * lax.rsqrt(moments.variance + NORM_EPSILON)
    return gain, shift - moments.mean * gain


def normalise(
    y: Float[Array, "*batch channel place"], scale: Channels, shift: Channels, moments: Moments
) -> Float[Array, "*batch channel place"]:
    """Standardises each channel, then scales and shifts it."""
    gain, bias = gain_and_bias(scale, shift, moments)
    return y * gain[:, None] + bias[:, None]


def normalise_last_axis(
    y: Float[Array, "*place channel"], scale: Channels, shift: Channels, given: Moments | None
) -> tuple[Float[Array, "*place channel"], Moments]:
    """The same with given statistics, or else with those of `y`. Also returns them."""
    places = tuple(range(y.ndim - 1))
    spread = partial(lax.expand_dims, dimensions=places)
    if given is None:
        mean = y.mean(places)
        # The variance's derivative by the mean is zero, which would take a pass to find.
        given = Moments(mean, ((y - spread(lax.stop_gradient(mean))) ** 2).mean(places))
    gain, bias = gain_and_bias(scale, shift, given)
    return y * spread(gain) + spread(bias), given


def norm_cotangents(
    scale: Channels, moments: Moments, dshift: Channels, dz_deviation: Channels, count: int
) -> tuple[Channels, Channels, Channels]:
    """The scale's cotangent, and the slope and offset in `dy = dz * gain - y * slope - offset`.

    Args:
        dshift: The sum of `dz`, the cotangent of the norm's output, over `count` places.
        dz_deviation: The sum of `dz * (y - mean)`.
    """
    inverse_deviation = lax.rsqrt(moments.variance + NORM_EPSILON)
    dscale = dz_deviation * inverse_deviation
    gain = scale * inverse_deviation
    slope = gain * dscale * inverse_deviation / count
    return dscale, slope, gain * dshift / count - slope * moments.mean
