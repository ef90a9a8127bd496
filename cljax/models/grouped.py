"""XLA's convolution, in the shapes for which cuDNN has fast kernels.

Under `vmap`, lanes become the groups of one convolution, with each lane beside its channels.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from cljax.models.convolution import Kernel, Planes

# Tensor cores read a place's channels sixteen bytes at a time.
ALIGNED_BYTES = 16


def convolve(x: Planes, kernel: Kernel, row_padding: int, precision: str) -> Planes:
    """A convolution without bias, whose operands, result and cotangents have this precision."""
    multiple = ALIGNED_BYTES // jnp.dtype(precision).itemsize
    inputs, outputs = ((0, -channels % multiple) for channels in kernel.shape[2:])
    x = jnp.pad(x.astype(precision), (inputs, (0, 0), (0, 0), (0, 0)))
    padded = jnp.pad(kernel.astype(precision), ((0, 0), (0, 0), inputs, outputs))
    return _convolve(row_padding, x, padded)[: kernel.shape[3]]


def _in_groups(row_padding: int, x: Planes, kernel: Kernel) -> Planes:
    # Naming the width first lays arrays out as [batch, time, frequency, channel], as spectra come.
    layout, groups = ("CHNW", "WHIO", "CHNW"), len(x) // kernel.shape[2]
    padding, kernel = [(kernel.shape[1] // 2,) * 2, (row_padding,) * 2], kernel.swapaxes(0, 1)
    return lax.conv_general_dilated(x, kernel, (1, 1), padding, None, None, layout, groups)


def _kernel_cotangent(row_padding: int, shape: tuple[int, ...], x: Planes, dy: Planes) -> Kernel:
    """Mapped by JAX's own rule, this would group the batch, and transpose both wide arrays."""

    @jax.custom_batching.custom_vmap
    def cotangent(x: Planes, dy: Planes) -> Kernel:
        kernel = jax.ShapeDtypeStruct((*shape[:3], len(dy)), x.dtype)
        return jax.linear_transpose(partial(_in_groups, row_padding, x), kernel)(dy)[0]

    @cotangent.def_vmap
    def of_lanes(lanes: int, mapped: list[bool], *arrays: Array) -> tuple[Array, bool]:
        x, dy = (
            jnp.concatenate([a] * lanes) if not is_mapped else a.reshape(-1, *a.shape[2:])
            for a, is_mapped in zip(arrays, mapped, strict=True)
        )
        return jnp.moveaxis(cotangent(x, dy).reshape(*shape[:3], lanes, -1), 3, 0), True

    return cotangent(x, dy)


def _backward(row_padding: int, saved: tuple[Planes, Kernel], dy: Planes) -> Any:
    x, kernel = saved
    (dx,) = jax.linear_transpose(lambda x: _in_groups(row_padding, x, kernel), x)(dy)
    return dx, _kernel_cotangent(row_padding, kernel.shape, x, dy)


_convolve = jax.custom_vjp(_in_groups, nondiff_argnums=(0,))
_convolve.defvjp(lambda padding, *arrays: (_in_groups(padding, *arrays), arrays), _backward)
