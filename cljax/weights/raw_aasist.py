"""The released raw-waveform AASIST detectors."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from cljax.models.raw_aasist import FULL, LIGHT, PUBLISHED_SAMPLES, RawAasist, RawAasistSizes
from cljax.weights.aasist import read_variables

_POSITIONS = "pos_S"


def holds_raw_aasist(tensors: Mapping[str, np.ndarray]) -> bool:
    """Whether a state dictionary is AASIST's own, and not that of the head on a backbone."""
    return _POSITIONS in tensors and "LL.weight" not in tensors


def read_raw_aasist(
    tensors: Mapping[str, np.ndarray], source: str
) -> tuple[RawAasistSizes, dict[str, Any]]:
    """The sizes, of AASIST or AASIST-L, and the variables. Errors name the `source`."""
    sizes = LIGHT if tensors[_POSITIONS].shape[-1:] == LIGHT.block_widths[-1:] else FULL
    clip = jax.ShapeDtypeStruct((1, 1, PUBLISHED_SAMPLES), np.float32)
    heading = f"{source} holds neither AASIST nor AASIST-L. Give a complete checkpoint of one."
    variables = read_variables(tensors, RawAasist(sizes), clip, heading)
    # The authors' genuine class is 1.
    last = variables["params"]["output"]
    variables["params"]["output"] = {name: x[..., ::-1].copy() for name, x in last.items()}
    return sizes, variables
