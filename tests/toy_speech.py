"""The toy benchmark for methods that prompt a backbone: a tiny real backbone, a cheap head."""

import dataclasses
import functools

import flax.linen as nn
import jax
import numpy as np
from tiny_backbones import tiny_config
from toy import ToySystem, toy_corpus, toy_data

from cljax.models.backbones import random_backbone
from cljax.models.layers import BatchNorm, Linear
from cljax.models.output import Output
from cljax.models.speech import HEAD_ONLY, SpeechDetector, frozen_inputs
from cljax.runs.spec import RunSpec
from cljax.strategies.base import BACKBONE
from cljax.sweeps.experiment import Setup
from cljax.train.problem import Network

SAMPLES = 1700
NAMES = ("features", "query", "embedded", "encoded", "summary")


class MeanHead(nn.Module):
    """Compiles in a tenth of AASIST's time."""

    @nn.compact
    def __call__(self, frames, *, train):
        hidden = nn.Dense(8, use_bias=False, name="projection")(frames.mean(1))
        embedding = nn.tanh(BatchNorm(8, name="norm")(hidden, train=train))
        return Output(Linear(2, name="output")(embedding), {}, {"embedding": embedding})


class ToyDetector(SpeechDetector):
    @nn.nowrap
    def head(self):
        return MeanHead()


@dataclasses.dataclass(frozen=True)
class DictSource:
    arrays: dict

    def row(self, names):
        return jax.tree.map(lambda x: x[0], self.read([0], names))

    def read(self, rows, names):
        return {name: self.arrays[name][rows] for name in names or HEAD_ONLY}

    def hold(self, tasks, names):
        pass


@dataclasses.dataclass(frozen=True, eq=False)
class ToySpeech(ToySystem):
    backbone: object = None
    arrays: dict | None = None

    offers = (BACKBONE,)

    @functools.cached_property
    def network(self):
        return Network(self.model, {"backbone": self.backbone.weights})

    def blank(self, rows=1):
        return DictSource(self.arrays)


@functools.cache
def toy_speech(family="xls-r", **config):
    """Three tasks of five-frame clips, whose fakes carry a tone that differs by task."""
    table, points = toy_data()
    backbone = random_backbone(tiny_config(family, **config), jax.random.key(0))
    tones = np.sin(np.arange(SAMPLES) * np.pi / 2 ** table["task"].to_numpy(int)[:, None])
    noise = np.random.default_rng(0).normal(size=tones.shape)
    waveforms = (noise + 3 * table["label"].to_numpy()[:, None] * tones).astype(np.float32)
    compute = jax.jit(functools.partial(frozen_inputs, backbone.config, NAMES))
    inputs = jax.device_get(compute(backbone.weights, waveforms))
    system = ToySpeech(
        ToyDetector(backbone.config), points=points, backbone=backbone, arrays=inputs
    )
    return Setup(toy_corpus(table), system, RunSpec(benchmark="rami"))
