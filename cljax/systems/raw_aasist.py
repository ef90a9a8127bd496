"""AASIST on raw waveforms, ASVspoof's official baseline."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import flax.linen as nn
import numpy as np

from cljax.data.audio import Preprocessing
from cljax.models.compute import on_cpu
from cljax.models.raw_aasist import FULL, LIGHT, PUBLISHED_SAMPLES, RawAasist
from cljax.strategies.base import State
from cljax.systems.base import BRIEF, Published, System
from cljax.weights.raw_aasist import holds_raw_aasist, read_raw_aasist


@dataclasses.dataclass(frozen=True)
class RawAasistSystem(System):
    name: str = "raw-aasist"

    def module(self) -> nn.Module:
        full = dataclasses.replace(self.compute, precision="float32")
        return RawAasist(self.model, full if on_cpu() else self.compute)

    def published(self, path: Path, tensors: Mapping[str, np.ndarray]) -> Published | None:
        if not holds_raw_aasist(tensors):
            return None
        sizes, variables = read_raw_aasist(tensors, str(path))
        state = State(variables["params"], variables["batch_stats"], {}, {}, {})
        return Published(dataclasses.replace(PAPER, model=sizes), state)


SMALL = RawAasistSystem(LIGHT, schedule=dataclasses.replace(BRIEF, learning_rate=1e-3))
PAPER = RawAasistSystem(
    FULL,
    Preprocessing(samples=PUBLISHED_SAMPLES, pad="repeat", normalise="none"),
    dataclasses.replace(
        BRIEF,
        epochs=100,
        batch_size=24,
        learning_rate=1e-4,
        final_rate_share=0.05,
        weight_decay=1e-4,
        clip_norm=0.0,
    ),
)
