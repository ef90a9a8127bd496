"""A CPU's form of a stage whose input and output are as wide as its middle.

The norm and the activation are applied to each tile as a convolution reads or writes it, so only
the first convolution's output and its cotangent are ever stored.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from cljax.models import winograd
from cljax.models.convolution import Kernel, Pixels, turned
from cljax.models.native import Activation
from cljax.models.norm import Channels, Moments, gain_and_bias, norm_cotangents
from cljax.models.winograd import Convolved, Image, Tile

Paddings = tuple[int, int]


def _for_tiles(x: Pixels, *each: Channels) -> list[Array]:
    return [jnp.tile(channels, x.shape[2])[None, None] for channels in each]


def _pull_back(dy: Image, kernel: Kernel, row_padding: int, x: Image, **finish: Any) -> Convolved:
    """Both cotangents come from the transposed convolution, and so share its work on `dy`."""
    found = winograd.convolve(
        dy, turned(kernel), len(kernel) - 1 - row_padding, cotangent=x, **finish
    )
    return found._replace(dkernel=turned(found.dkernel))


def _convolve(row_padding: int, x: Pixels, kernel: Kernel) -> Pixels:
    """One convolution, without bias."""
    return winograd.convolve(Image((x,)), kernel, row_padding).output


def _convolve_backward(row_padding: int, saved: Any, dy: Pixels) -> tuple[Pixels, Kernel]:
    dx, _, dkernel = _pull_back(Image((dy,)), saved[1], row_padding, Image(saved[:1]))
    return dx, dkernel


convolve = jax.custom_vjp(_convolve, nondiff_argnums=(0,))
convolve.defvjp(lambda padding, *arrays: (_convolve(padding, *arrays), arrays), _convolve_backward)


def _activation(
    activate: Activation, y: Pixels, scale: Channels, shift: Channels, moments: Moments
) -> Any:
    gain, bias = _for_tiles(y, *gain_and_bias(scale, shift, moments))
    return lambda tile: activate(tile * gain + bias)


def _forward(
    activate: Activation, paddings: Paddings, given: Moments | None, x: Pixels, *weights: Array
) -> tuple[tuple[Pixels, Moments], Any]:
    first, scale, shift, last = weights
    if given is None:
        # A sum of squares loses the variance to rounding unless it is taken near the mean.
        pivot = x[len(x) // 2, x.shape[1] // 2, 0] @ first.sum((0, 1))
        (centre,) = _for_tiles(x, pivot)
        y, sums, _ = winograd.convolve(
            Image((x,)), first, paddings[0], lambda y: (y, (y - centre, (y - centre) ** 2))
        )
        mean, square = (total / (y.size // len(scale)) for total in sums)
        moments = Moments(mean + pivot, jnp.maximum(square - mean**2, 0))
    else:
        y, moments = _convolve(paddings[0], x, first), given
    active = Image((y,), _activation(activate, y, scale, shift, moments))
    output = winograd.convolve(active, last, paddings[1]).output
    return (output, moments), (given, x, y, weights, moments)


def _backward(activate: Activation, paddings: Paddings, saved: Any, cotangents: Any) -> Any:
    given, x, y, (first, scale, shift, last), moments = saved
    gain, bias, mean = _for_tiles(y, *gain_and_bias(scale, shift, moments), moments.mean)

    def undo_activation(dactive: Tile, y: Tile) -> tuple[Tile, tuple[Tile, Tile]]:
        (dz,) = jax.vjp(activate, y * gain + bias)[1](dactive)
        return dz, (dz, dz * (y - mean))

    active = Image((y,), _activation(activate, y, scale, shift, moments))
    dz, (dshift, dz_deviation), dlast = _pull_back(
        Image((cotangents[0],)), last, paddings[1], active, finish=undo_activation
    )
    count = y.size // len(scale)
    dscale, *of_moments = norm_cotangents(scale, moments, dshift, dz_deviation, count)
    slope, offset = _for_tiles(y, *of_moments)
    dy, dgiven = Image((dz, y), lambda dz, y: dz * gain - y * slope - offset), None
    if given is not None:
        dy = Image((dz,), lambda dz: dz * gain)
        # The mean holds the first convolution's bias. Running statistics are not trained.
        dgiven = Moments(-dshift * gain[0, 0, : len(scale)], jnp.zeros_like(scale))
    dx, _, dfirst = _pull_back(dy, first, paddings[0], Image((x,)))
    return dgiven, dx, dfirst, dscale, dshift, dlast


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _run(
    activate: Activation,
    paddings: Paddings,
    given: Moments | None,
    x: Pixels,
    first: Kernel,
    scale: Channels,
    shift: Channels,
    last: Kernel,
) -> tuple[Pixels, Moments]:
    return _forward(activate, paddings, given, x, first, scale, shift, last)[0]


_run.defvjp(_forward, _backward)


def run(
    activate: Activation, paddings: Paddings, given: Moments | None, x: Pixels, *weights: Array
) -> tuple[Pixels, Moments]:
    """Runs the stage with given statistics, or else with the batch's own, which it also returns.

    Args:
        paddings: Of each convolution's rows.
        weights: The first kernel, the norm's scale and shift, and the last kernel.
    """
    output, moments = _run(activate, paddings, given, x.astype(jnp.float32), *weights)
    return output, lax.stop_gradient(moments)
