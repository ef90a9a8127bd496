"""Training only a small part of the model after the first task."""

import re
from typing import Literal

from cljax.strategies.base import BEAMFORMER, Strategy, settings

_NORMS = r"(.*/)?norm\d*/.*"
_PATHS = {
    "norms": _NORMS,
    "beamformer": "beamformer/.*",
    "output": "output/.*",
    "all_three": f"{_NORMS}|beamformer/.*|output/.*",
}


@settings
class Adapt(Strategy):
    """Freezes all but one part once the first task is learned. It makes `routed`'s experts small.

    Attributes:
        part: The batch norms with their statistics, the beamformer, the last layer, or all three.
    """

    part: Literal["norms", "beamformer", "output", "all_three"] = "all_three"

    paper = "cljax"
    needs = (BEAMFORMER,)
    starts_plain = True

    def trains(self, path: str, task_index: int) -> bool:
        return task_index == 0 or re.fullmatch(_PATHS[self.part], path) is not None
