"""The SSL-AASIST head's variables, from tensors under the names its authors gave them."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from cljax.errors import raise_problems
from cljax.weights.tensors import faults, from_torch, torch_shape

# Applied in this order to one of our paths.
_RENAMINGS: list[tuple[str, Any]] = [
    (r"^projection/", "LL/"),
    (r"^norm/", "first_bn/"),
    (r"^output/", "out_layer/"),
    (r"^block(\d+)/", lambda found: f"encoder/{int(found[1]) - 1}/0/"),
    (r"/0/norm/", "/0/bn2/"),
    (r"/unused_norm/", "/bn1/"),
    (r"/shortcut/", "/conv_downsample/"),
    (r"^node_maker/norm_in/", "first_bn1/"),
    (r"^node_maker/conv1/", "attention/0/"),
    (r"^node_maker/norm/", "attention/2/"),
    (r"^node_maker/conv2/", "attention/3/"),
    (r"^(node_maker/)?positions", "pos_S"),
    (r"^(t|s)\w+_layer/", lambda found: f"GAT_layer_{found[1].upper()}/"),
    (r"^(t|s)\w+_pool/score/", lambda found: f"pool_{found[1].upper()}/proj/"),
    (
        r"^branch(\d)/(t|s)\w+_pool/score/",
        lambda found: f"pool_h{found[2].upper()}{found[1]}/proj/",
    ),
    (r"^branch(\d)/master", r"master\1"),
    (r"^branch(\d)/layer(\d)/", r"HtrgGAT_layer_ST\1\2/"),
    (r"/temporal/", "/proj_type1/"),
    (r"/spectral/", "/proj_type2/"),
    (r"/temporal_vector", "/att_weight11"),
    (r"/spectral_vector", "/att_weight22"),
    (r"/cross_vector", "/att_weight12"),
    (r"/vector", "/att_weight"),
    (r"/pair/", "/att_proj/"),
    (r"/neighbours/", "/proj_with_att/"),
    (r"/own/", "/proj_without_att/"),
    (r"/master/(\w+)", r"/\1M"),
    (r"/nodes/", "/"),
    (r"/norm/", "/bn/"),
    (r"/(kernel|scale)$", "/weight"),
    (r"/(mean|var)$", r"/running_\1"),
]


def torch_name(path: str) -> str:
    """The authors' name for the variable at a "/"-joined path within its collection."""
    for pattern, replacement in _RENAMINGS:
        path = re.sub(pattern, replacement, path)
    return path.replace("/", ".")


def read_variables(
    tensors: Mapping[str, np.ndarray], model: nn.Module, inputs: jax.ShapeDtypeStruct, heading: str
) -> dict[str, Any]:
    """The variables of a model made of AASIST's layers. `heading` begins the list of any faults."""
    wanted = jax.eval_shape(partial(model.init, train=False), jax.random.key(0), inputs)
    variables, problems = {}, []
    for path, leaf in traverse_util.flatten_dict(wanted, sep="/").items():
        name, is_kernel = torch_name(path.partition("/")[2]), path.endswith("/kernel")
        shape = torch_shape(leaf.shape) if is_kernel else leaf.shape
        tensor = np.array(tensors[name], np.float32) if name in tensors else None
        # The authors keep axes of length 1 that ours lack, as in 1x1 convolutions.
        if tensor is not None and tensor.squeeze().shape == tuple(n for n in shape if n != 1):
            tensor = tensor.reshape(shape)
            variables[path] = from_torch(tensor) if is_kernel else tensor
        problems += faults(name, tensor, shape)
    raise_problems(heading, problems)
    return traverse_util.unflatten_dict(variables, sep="/")
