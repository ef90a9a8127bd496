"""The two libraries that decode audio, behind one interface. Use them through `data.decoding`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Header(NamedTuple):
    """What a file holds. The length of lossy audio may include the encoder's padding."""

    channels: int
    sample_rate_hz: int
    seconds: float


class Sound(NamedTuple):
    """An open file whose end is there. Its blocks are float32, and are decoded on demand."""

    header: Header
    blocks: Iterator[Float[np.ndarray, "sample microphone"]]


class DecoderError(Exception):
    """Its arguments are a cause and a detail. The caller knows the file's name."""
