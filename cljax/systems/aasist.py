"""AASIST on a frozen speech backbone, as in the RF-Prompt paper."""

import dataclasses

import flax.linen as nn

from cljax.data.audio import Preprocessing
from cljax.models.aasist import PUBLISHED_SIZES, AasistSizes
from cljax.models.compute import Compute, on_cpu
from cljax.models.speech import SpeechDetector
from cljax.systems.base import BRIEF
from cljax.systems.frames import OnFrames


@dataclasses.dataclass(frozen=True)
class AasistSystem(OnFrames):
    name: str = "aasist"

    def module(self) -> nn.Module:
        # On a CPU, bfloat16 speeds up the backbone's large products but not the head.
        head = Compute("float32" if on_cpu() else self.compute.precision)
        return SpeechDetector(self.config, self.model, head, self.compute.recompute, self.lora)


_SCHEDULE = dataclasses.replace(BRIEF, clip_norm=0.0, balance_classes=False)
SMALL = AasistSystem(AasistSizes(48, (16, 16), 32, 32, 16), schedule=_SCHEDULE)
PAPER = AasistSystem(
    PUBLISHED_SIZES,
    Preprocessing(samples=64_600, pad="repeat", normalise="standard"),
    dataclasses.replace(_SCHEDULE, epochs=50, batch_size=32, learning_rate=1e-4),
    backbone="facebook/wav2vec2-xls-r-300m",
    layers=None,
)
