"""Operations on frozen weights, which store little for the backward pass."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from cljax.models.backbones.layout import Weights
from cljax.models.compute import on_cpu


def recomputed(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps only a function's inputs for the backward pass. For use inside a scan."""
    return jax.checkpoint(function, prevent_cse=False)


def gelu(x: Array) -> Array:
    # `jax.nn.gelu` goes through erfc, which is slower.
    return 0.5 * x * (1 + lax.erf(x * 0.5**0.5))


def normalise(weights: Weights, x: Array, epsilon: float, axis: int = -1) -> Array:
    """Standardises along `axis`, then scales and shifts each channel."""
    centred = x - x.mean(axis, keepdims=True)
    variance = jnp.square(centred).mean(axis, keepdims=True)
    return centred * lax.rsqrt(variance + epsilon) * weights["scale"] + weights["bias"]


def _product(x: Array, stack: Array, index: Array, dtype: Any, kernel_axis: int) -> Array:
    kernel = lax.dynamic_index_in_dim(stack, index, keepdims=False)
    kernel = kernel.reshape(kernel.shape[:2]).astype(dtype)
    # XLA's CPU backend multiplies natively in bfloat16 only if the result is float32.
    axes = (((x.ndim - 1,), (kernel_axis,)), ((), ()))
    return lax.dot_general(x.astype(dtype), kernel, axes, preferred_element_type=x.dtype)


# Left to itself, a scan would save a copy of each layer's kernel for the backward pass, and
# would multiply the float32 cotangent in float32.
@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _project(dtype: Any, x: Array, stack: Array, index: Array) -> Array:
    return _product(x, stack, index, dtype, 1)


_project.defvjp(
    lambda dtype, x, stack, index: (_product(x, stack, index, dtype, 1), (stack, index)),
    lambda dtype, saved, cotangent: (_product(cotangent, saved[0], saved[1], dtype, 0), None, None),
)


@dataclasses.dataclass(frozen=True)
class Layer:
    """One layer's view of (a part of) the stacked weights."""

    stacks: Any
    index: Array
    dtype: Any
    norm_epsilon: float

    def __getitem__(self, name: str) -> "Layer":
        return dataclasses.replace(self, stacks=self.stacks[name])

    def read(self) -> Any:
        return jax.tree.map(
            lambda s: lax.dynamic_index_in_dim(s, self.index, 0, False), self.stacks
        )

    def stored(self, x: Array) -> Array:
        """An array in the type in which it, and its cotangent, pass between kernels.

        An accelerator converts for free inside a kernel, and is limited by what it moves.
        """
        return x if on_cpu() else x.astype(self.dtype)

    def linear(self, x: Float[Array, "... input"]) -> Float[Array, "... output"]:
        y = _project(self.dtype, self.stored(x), self.stacks["kernel"], self.index)
        y = y.astype(jnp.promote_types(x.dtype, jnp.float32))
        if "update" in self.stacks:
            update = self["update"].read()
            y += (x @ update["down"]) @ update["up"]
        return y + self["bias"].read() if "bias" in self.stacks else y

    def activate(self, name: str, x: Array) -> Array:
        function = gelu if name == "gelu" else getattr(jax.nn, name)
        return recomputed(lambda kept: function(kept.astype(x.dtype)))(self.stored(x))

    def normalise(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        return recomputed(lambda x: normalise(self.read(), x, self.norm_epsilon))(x)
