"""A CPU's convolution of whole channels-last images.

XLA's own is fast there, and so gives the output and the input's cotangent. Its cotangent of the
kernel is several times slower, and comes from `winograd` instead.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from cljax.models.convolution import Kernel, Pixels, turned
from cljax.models.winograd import kernel_cotangent


def _convolve(row_padding: int, x: Pixels, kernel: Kernel) -> Pixels:
    """A convolution without bias that keeps the width, by a kernel of up to three taps each way."""
    below = min(row_padding, len(kernel) - 1 - row_padding)
    if below < row_padding:
        # XLA has no fast kernel for an output larger than the input, and would merge this back in.
        x = lax.optimization_barrier(jnp.pad(x, [(0, row_padding - below), *[(0, 0)] * 3]))
    # As one image, a pixel's neighbours lie a batch apart.
    _, width, batch, _ = x.shape
    padding = [(row_padding, below), (kernel.shape[1] // 2 * batch,) * 2]
    image, layout = lax.collapse(x, 1, 3)[None], ("NHWC", "HWIO", "NHWC")
    y = lax.conv_general_dilated(image, kernel, (1, 1), padding, None, (1, batch), layout)
    return y.reshape(-1, width, batch, kernel.shape[3])


def _backward(row_padding: int, saved: tuple[Pixels, Kernel], dy: Pixels) -> Any:
    x, kernel = saved
    dx = _convolve(len(kernel) - 1 - row_padding, dy, turned(kernel))
    return dx, kernel_cotangent(x, dy, kernel.shape[:2], row_padding)


convolve = jax.custom_vjp(_convolve, nondiff_argnums=(0,))
convolve.defvjp(lambda padding, *arrays: (_convolve(padding, *arrays), arrays), _backward)
