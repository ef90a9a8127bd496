"""The RAMI benchmark: a frozen speech backbone and AASIST on four families of deepfakes."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from cljax.data import rami
from cljax.data.audio import Preprocessing
from cljax.data.cache import Progress, digest_audio
from cljax.data.corpus import Corpus
from cljax.data.simulation.fakes import preset_protocols
from cljax.errors import InputError
from cljax.models.aasist import PUBLISHED_SIZES, AasistSizes
from cljax.models.backbones import Backbone, BackboneConfig, cast_weights
from cljax.models.compute import Compute, on_cpu
from cljax.models.speech import SpeechDetector
from cljax.runs.config import Config
from cljax.runs.experiment import Prepared, Recipe
from cljax.runs.features import BlankFeatures, Caching, FeatureCache, bundles
from cljax.runs.measures import GROUP_COLUMN
from cljax.strategies.rainbow import Rainbow
from cljax.train.devices import tree_bytes
from cljax.train.methods import Method
from cljax.train.problem import Network, Problem, Source
from cljax.train.training import Training
from cljax.weights.backbones import load_backbone, load_config

METHODS: dict[str, dict[str, Any]] = {
    # The authors' strength goes with squared means of 32 gradients.
    "ewc": {"strength": 100 / 32, "decay": 1.0},
    "analytic": {"units": 2048},
}
PUBLISHED_METHODS: dict[str, dict[str, Any]] = METHODS | {
    "ewc": {"strength": 100.0, "decay": 1.0, "fisher": "batches"},
    **{name: {"projector": "running", "project": "gradient"} for name in ("owm", "rawm", "rwm")},
    "rego": {"importance": "batches", "reference": "previous_step", "project": "gradient"},
    "oiso": {"frozen_mode": "training"},
    "kaprompt": {"parent_fakes": 512, "fit_keys_to": "both"},
    "smope": {"count": "unpenalised"},
    "rainbow": {"conditioning": "mean", "fit_keys_to": "both", "key_start": "positive"},
    "rfprompt": {
        "final_norm": False,
        "early_norm": True,
        "real_layers": 24,
        "decay_inherited": True,
        "parent_fakes": 512,
    },
}
TRAINING = Training(
    batch_size=32,
    final_rate_share=0.01,
    cosine_share=1.0,
    weight_decay=5e-4,
    clip_norm=0.0,
    drop_last=False,
    balance_classes=False,
    break_ties_by_loss=True,
)


@dataclasses.dataclass(frozen=True)
class Scale:
    """The backbone, the sizes and the schedule, which go together.

    Attributes:
        backbone: A name on the Hugging Face hub, or a folder.
        layers: How many of its first layers to keep; None is all.
        speech: Hear only the speech of each recording, where the paper takes its start.
    """

    backbone: str
    layers: int | None
    sizes: AasistSizes
    samples: int
    training: Training
    seeds: int = 1
    speech: bool = False

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing(
            samples=self.samples, pad="repeat", normalise="standard", speech=self.speech
        )


PAPER = Scale("facebook/wav2vec2-xls-r-300m", None, PUBLISHED_SIZES, 64_600, TRAINING)
SMALL = Scale(
    "facebook/wav2vec2-base-960h",
    2,
    AasistSizes(48, (16, 16), 32, 32, 16),
    16_000,
    dataclasses.replace(TRAINING, epochs=10, batch_size=8, learning_rate=2e-3),
)


@dataclasses.dataclass(frozen=True)
class Rami:
    """Implements `cljax.runs.experiment.Benchmark`. Make one with `load_rami`.

    Attributes:
        data: What identifies the protocol besides its audio, as JSON data.
    """

    corpus: Corpus
    data: Config
    scale: Scale
    config: BackboneConfig
    recipe: Recipe
    compute: Compute
    caching: Caching

    @property
    def training(self) -> Training:
        return self.scale.training

    @property
    def method_defaults(self) -> Mapping[str, Mapping[str, Any]]:
        if self.recipe == "published":
            return PUBLISHED_METHODS
        # Otherwise a short schedule would end before the evolution networks begin to train.
        base_epochs = min(Rainbow.base_epochs, self.training.epochs // 2)
        return METHODS | {"rainbow": {"base_epochs": base_epochs}}

    @cached_property
    def backbone(self) -> Backbone:
        """With its weights in the precision to compute in."""
        loaded, precision = (
            load_backbone(self.scale.backbone, layers=self.scale.layers),
            self.compute.precision,
        )
        weights = cast_weights(loaded.weights, precision)
        return Backbone(self.config, weights, f"{loaded.fingerprint} {precision}")

    def identity(self) -> Config:
        return {
            "benchmark": "rami",
            "recipe": self.recipe,
            "selection": "dev",
            "task_titles": rami.task_titles(self.corpus),
            "pool": self.data["pool"],
            "about": {"backbone": self.scale.backbone, "protocol": self.data["protocol"]},
            "settings": {
                "preprocessing": self.scale.preprocessing.describe(),
                "model": dataclasses.asdict(self.scale.sizes),
                "backbone": dataclasses.asdict(self.config.for_clips(self.scale.samples)),
                "precision": self.compute.precision,
                "cache_precision": self.caching.precision,
                "distinct_fakes": self.data["distinct_fakes"],
            },
        }

    def prepare(self, on_progress: Progress | None = None) -> Prepared:
        backbone = self.backbone  # A faulty download should not wait for the audio.
        audio = digest_audio(self.corpus, self.scale.preprocessing, on_progress)
        source = FeatureCache(backbone, self.corpus.table, audio.digests, self._blank, on_progress)
        found = {
            "data_fingerprint": audio.fingerprint,
            "backbone_fingerprint": self.backbone.fingerprint,
        }
        return Prepared(self._problem(source), found)

    def sketch(self) -> Problem:
        return self._problem(self._blank)

    def cache_bytes(self, methods: list[Method]) -> int:
        kept = {bundle for method in methods for bundle in bundles(method.strategy.inputs)}
        return len(self.corpus.table) * sum(tree_bytes(self._blank.row(bundle)) for bundle in kept)

    @property
    def _blank(self) -> BlankFeatures:
        return BlankFeatures(self.config, self.scale.preprocessing, self.caching)

    def _problem(self, source: Source) -> Problem:
        network = speech_network(self.backbone, self.scale.sizes, self.compute)
        return Problem(network, self.corpus.table, source)


def speech_network(backbone: Backbone, sizes: AasistSizes, compute: Compute) -> Network:
    """The head, with the backbone's weights as constants."""
    # On a CPU, bfloat16 speeds up the backbone's large products but not the head.
    head = Compute("float32" if on_cpu() else compute.precision)
    module = SpeechDetector(backbone.config, sizes, head, compute.recompute)
    return Network(module, {"backbone": backbone.weights})


def load_rami(
    data: Path | str | None = None,
    *,
    scale: Scale | None = None,
    protocol: int = 5,
    data_root: Path | None = None,
    speech: Path | None = None,
    distinct_fakes: int | None = None,
    recipe: Recipe = "default",
    compute: Compute | None = None,
    caching: Caching | None = None,
    on_progress: Progress | None = None,
) -> Rami:
    """Reads a protocol's manifests and the backbone's configuration.

    Args:
        data: A protocol's folder, or the folder of all five. Without it, the simulated ones.
        scale: By default `PAPER` with data, and `SMALL` without.
        protocol: Which of five to take; 5 is RAMI.
        data_root: Where the manifests' relative paths start.
        speech: A folder of clean speech for the simulation, in place of the built-in voice.
        distinct_fakes: Keep only this many training fakes a task, and repeat them.
        recipe: `published` does what the authors' program did.
        compute: How the model's arithmetic is done.
        caching: How the backbone's results are kept.
        on_progress: Follows the simulation, the first time it is needed.
    """
    if data is not None and speech is not None:
        raise InputError("--speech is for the simulated corpus. Leave it out, or --data.")
    scale = scale or (SMALL if data is None else PAPER)
    folder = rami.find_protocol(
        preset_protocols(speech, on_progress) if data is None else Path(data), protocol
    )
    corpus = rami.read_protocol(folder, data_root)
    if (groups := rami.common_groups(folder, corpus)) is not None:
        corpus = dataclasses.replace(
            corpus, table=corpus.table.assign(**{GROUP_COLUMN: corpus.table["id"].map(groups)})
        )
    if distinct_fakes is not None:
        corpus = rami.limit_fakes(corpus, distinct_fakes, seed=0)
    about = {
        "pool": rami.pool_origin(folder),
        "protocol": folder.name,
        "distinct_fakes": distinct_fakes,
    }
    config = load_config(scale.backbone, layers=scale.layers)
    return Rami(corpus, about, scale, config, recipe, compute or Compute(), caching or Caching())
