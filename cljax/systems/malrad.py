"""M-ALRAD, which detects replays with a microphone array."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import flax.linen as nn
import numpy as np

from cljax.data.audio import Preprocessing
from cljax.models.malrad import MAlrad, MAlradSizes
from cljax.strategies.base import BEAMFORMER, State, Strategy
from cljax.strategies.tsb import TSB
from cljax.systems.base import Published, System
from cljax.train.schedule import Schedule
from cljax.weights.malrad import read_malrad


@dataclasses.dataclass(frozen=True)
class MAlradSystem(System):
    name: str = "malrad"

    offers = (BEAMFORMER,)

    def module(self) -> nn.Module:
        return MAlrad(self.model, self.compute)

    def published(self, path: Path, tensors: Mapping[str, np.ndarray]) -> Published | None:
        if not any("bm_weights." in name for name in tensors):
            return None
        sizes, microphones, variables = read_malrad(path)
        heard = Preprocessing(microphones=microphones, resampler="sinc")
        memory = variables.get("memory", {})
        state = State(variables["params"], variables["batch_stats"], memory, {}, {})
        system = MAlradSystem(sizes, heard, PAPER.schedule)
        return Published(system, state, TSB() if memory else Strategy())


PAPER = MAlradSystem(MAlradSizes(), Preprocessing(microphones=4), Schedule())
SMALL = MAlradSystem(
    MAlradSizes(256, 8, (4, 8), (8, 16, 16), (8, 4, 2), 16),
    PAPER.preprocessing,
    Schedule(
        epochs=10,
        learning_rate=5e-3,
        cosine_share=1.0,
        orthogonality_weight=2e-11,  # The paper's would swamp a short run's first steps.
        break_ties_by_loss=True,  # A small dev set often has no errors after one epoch.
    ),
)
