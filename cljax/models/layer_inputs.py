"""Watching what each kernel of a model multiplies."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cljax.models.convolution import pixel_patches
from cljax.models.layers import Conv, Linear
from cljax.models.output import Output
from cljax.models.recurrent import Gates, recur


def apply_watching_inputs(module: Any, variables: Any, inputs: Any, **arguments: Any) -> Output:
    """`module.apply`, with the intermediate `input_moments` added.

    That holds, by each kernel's path, the sum of x x^T over the rows x that the kernel multiplies.
    A convolution's rows are the patches of the batch's first utterance, which alone has thousands.
    """
    moments: dict[str, Array] = {}

    def watch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name == Conv.fuses.__name__:
            return False  # A fused convolution's input never exists whole.
        result, layer = call(*args, **kwargs), context.module
        if context.method_name == "__call__":
            for name, x in _kernel_inputs(layer, [*args, *kwargs.values()], result).items():
                rows, path = x.reshape(-1, x.shape[-1]), "/".join([*layer.path, name])
                rows = rows.astype(jnp.float32)
                moments[path] = moments.get(path, 0) + jnp.matmul(rows.T, rows, precision="highest")
        return result

    with nn.intercept_methods(watch):
        output = module.apply(variables, inputs, **arguments)
    return output._replace(intermediates=output.intermediates | {"input_moments": moments})


def _kernel_inputs(layer: nn.Module, args: Any, result: Any) -> dict[str, Array]:
    if isinstance(layer, Linear | nn.Dense):
        return {"kernel": args[0]}
    if isinstance(layer, Conv):
        return {"kernel": pixel_patches(args[0][:, :, :1], layer.taps, layer.padding)}
    if isinstance(layer, nn.Conv) and layer.path and layer.feature_group_count == 1:
        # With the identity for a kernel, a convolution gives its own patches.
        *taps, _ = layer.variables["params"]["kernel"].shape
        identity = jnp.eye(np.prod(taps)).reshape(*taps, -1)
        bare = layer.clone(features=identity.shape[-1], use_bias=False, parent=None, name=None)
        return {"kernel": bare.apply({"params": {"kernel": identity}}, args[0][:1])}  # type: ignore[dict-item]
    if isinstance(layer, Gates):
        return {"input_kernel": args[0], "hidden_kernel": recur(result)[:-1]}
    return {}
