"""How a model's arithmetic is carried out. None of it changes the parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

CPU_TILE_BYTES = 5_000_000


def on_cpu() -> bool:
    """Whether to take the formulations that suit a CPU."""
    return jax.default_backend() == "cpu"


def map_rows(function: Callable[[Any], Any], rows: Any) -> Any:
    """One row at a time on a CPU, whose caches hold a row; all at once on an accelerator."""
    return lax.map(function, rows) if on_cpu() else jax.vmap(function)(rows)


@dataclass(frozen=True)
class Compute:
    """Choices that trade speed, memory and rounding.

    Attributes:
        precision: The type of the operands of large products and, on an accelerator, of stored
            activations. Parameters, statistics, losses and the optimiser are float32 either way.
        convolution: `product` writes narrow convolutions as matrix products, and is a CPU's
            default. `native`, an accelerator's, leaves it to XLA, channels-last.
        recompute: Whether the backward pass recomputes activations instead of storing them.
    """

    precision: Literal["float32", "bfloat16"] = "float32"
    convolution: Literal["product", "native"] | None = None
    recompute: bool = False

    @property
    def native(self) -> bool:
        """Whether convolutions are XLA's own."""
        return self.convolution == "native" if self.convolution else not on_cpu()

    @property
    def wide(self) -> bool:
        """Whether images of many channels take a CPU's channels-last form, always in float32."""
        return on_cpu() and not self.native

    def flat(self, x: Array, kept: int = 0) -> Array:
        """An array for elementwise work, with all but its first `kept` axes merged if that pays.

        A CPU vectorises a long last axis several times better. Beside native convolutions, merging
        would undo their channels-last layout.
        """
        return x if self.native else x.reshape(*x.shape[:kept], -1)

    def tile_limit(self) -> int | None:
        """The most bytes to work on at once. Only a CPU's caches reward a limit."""
        return CPU_TILE_BYTES if on_cpu() else None

    def stored(self, x: Array) -> Array:
        """An activation as it waits in memory. A CPU converts too slowly to gain from bfloat16."""
        return x if on_cpu() else x.astype(self.precision)

    def operand(self, x: Array) -> Array:
        """An activation or a kernel as it enters a product. This has no gradient on the CPU."""
        if self.precision == "float32" or not on_cpu():
            return x.astype(self.precision)
        # Rounding to nearest even by hand is several times faster than XLA's conversion.
        bits = lax.bitcast_convert_type(x, jnp.uint32)
        upper = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return lax.bitcast_convert_type(upper.astype(jnp.uint16), jnp.bfloat16)
