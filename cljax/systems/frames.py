"""Detectors on the frames of a frozen speech backbone."""

__lazy_modules__ = ["cljax.weights.backbones"]

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from cljax.data.cache import Progress, digest_audio
from cljax.data.corpus import Corpus
from cljax.errors import InputError
from cljax.models.backbones import Backbone, BackboneConfig, cast_weights
from cljax.models.own import FrameClassifier
from cljax.models.speech import HEAD_ONLY, frozen_inputs
from cljax.optim.paths import Tree
from cljax.strategies.base import BACKBONE, Entries, Strategy
from cljax.strategies.rainbow import Rainbow
from cljax.systems.base import MethodDefaults, Settings, System, as_arguments
from cljax.systems.features import (
    BlankFeatures,
    Caching,
    FeatureCache,
    frozen_batch_size,
    frozen_program,
)
from cljax.train.devices import tree_bytes
from cljax.train.problem import Network, Source
from cljax.weights.backbones import load_backbone, load_config

MAX_RANK = 256
METHODS: MethodDefaults = {
    # The RF-Prompt paper's strength goes with squared means of 32 gradients.
    "ewc": {"strength": 100 / 32, "decay": 1.0},
    "analytic": {"units": 2048},
}


@dataclasses.dataclass(frozen=True)
class OnFrames(System):
    """Your Linen module, from a backbone's `[batch, frame, width]` to `[batch, feature]`.

    Attributes:
        backbone: A name on the Hugging Face hub, or a folder.
        layers: How many of its first layers to keep; None is all.
        stored_config: The backbone's configuration as a run had it.
        lora: The rank of the backbone's trainable updates; 0 is none.
    """

    backbone: str = "facebook/wav2vec2-base-960h"
    layers: int | None = 2
    caching: Caching = dataclasses.field(default_factory=Caching)
    stored_config: BackboneConfig | None = None
    lora: int = 0

    offers = (BACKBONE,)

    def module(self) -> nn.Module:
        return FrameClassifier(
            self.config, recompute_backbone=self.compute.recompute, lora=self.lora, body=self.model
        )

    @cached_property
    def config(self) -> BackboneConfig:
        return self.stored_config or load_config(self.backbone, layers=self.layers)

    @cached_property
    def loaded(self) -> Backbone:
        """The backbone, with its weights in the precision to compute in."""
        found, precision = load_backbone(self.backbone, layers=self.layers), self.compute.precision
        weights = cast_weights(found.weights, precision)
        return Backbone(self.config, weights, f"{found.fingerprint} {precision}")

    @cached_property
    def network(self) -> Network:
        return Network(self.module(), {"backbone": self.loaded.weights})

    @property
    def method_defaults(self) -> MethodDefaults:
        # Otherwise a short schedule would end before the evolution networks begin to train.
        base_epochs = min(Rainbow.base_epochs, self.schedule.epochs // 2)
        return {**METHODS, "rainbow": {"base_epochs": base_epochs}}

    def __str__(self) -> str:
        updates = f" with updates of rank {self.lora}" * bool(self.lora)
        return f"{self.name} on {self.config.layers} layers of {self.backbone}{updates}"

    def adjusted(self, **options: Any) -> Self:
        def given(**names: str) -> dict[str, Any]:
            return {k: options[v] for k, v in names.items() if options.get(v) is not None}

        if not 0 <= (options.get("lora") or 0) <= MAX_RANK:
            raise InputError(f"`lora=` must be a rank from 1 to {MAX_RANK}, or 0 for no updates.")
        caching = given(precision="cache_precision", limit_gb="cache_gb")
        return dataclasses.replace(
            self,
            backbone=str(options.get("backbone") or self.backbone),
            caching=dataclasses.replace(self.caching, **caching),
            **given(layers="layers", lora="lora"),
        )

    def settings(self) -> Settings:
        backbone = dataclasses.asdict(self.config.for_clips(self.preprocessing.samples))
        own = {"backbone": backbone, "cache_precision": self.caching.precision}
        return {**super().settings(), **own, **({"lora": self.lora} if self.lora else {})}

    def about(self) -> Settings:
        return {"backbone": self.backbone}

    def fingerprint(self) -> str:
        return self.loaded.fingerprint

    def restored(self, settings: Settings, about: Settings) -> Self:
        config = BackboneConfig(**as_arguments(settings["backbone"]))
        return dataclasses.replace(
            super().restored(settings, about),
            backbone=about["backbone"],
            layers=config.layers,
            caching=Caching(settings["cache_precision"]),
            stored_config=config,
            lora=settings.get("lora", 0),
        )

    def prepare(self, corpus: Corpus, on_progress: Progress | None = None) -> tuple[Source, str]:
        backbone = self.loaded  # A faulty download should not wait for the audio.
        audio = digest_audio(corpus, self.preprocessing, on_progress)
        source = FeatureCache(
            backbone, corpus.table, audio.digests, self.blank(), on_progress, self.augmentation
        )
        return source, audio.fingerprint

    def blank(self, rows: int = 1) -> BlankFeatures:
        usual = ("embedded",) if self.lora else HEAD_ONLY
        return BlankFeatures(self.config, self.preprocessing, self.caching, usual)

    def cache_bytes(self, corpus: Corpus, strategies: Sequence[Strategy]) -> int:
        blank = self.blank()
        kept = {bundle for strategy in strategies for bundle in blank.bundles(strategy.inputs)}
        return self.cached_rows(corpus) * sum(tree_bytes(blank.row(bundle)) for bundle in kept)

    def inputs(self, clips: np.ndarray, names: tuple[str, ...], constants: Entries) -> Tree:
        size, inputs = frozen_batch_size(), self.blank().read(np.arange(len(clips)), names)
        padded = np.pad(clips[:, 0], ((0, -len(clips) % size), (0, 0)))
        for bundle in self.blank().bundles(names):
            program = frozen_program(self.config, bundle)
            for start in range(0, len(clips), size):
                found = jax.device_get(program(constants["backbone"], padded[start : start + size]))
                for name in inputs.keys() & found.keys():
                    with np.errstate(over="ignore"):  # It shows as a score that is not finite.
                        inputs[name][start : start + size] = found[name][: len(clips) - start]
        return inputs

    def traced_inputs(self, clips: jax.Array, names: tuple[str, ...], constants: Entries) -> Tree:
        rows = self.blank().row(names)
        found = frozen_inputs(self.config, tuple(rows), constants["backbone"], clips[:, 0])
        return {name: jnp.asarray(found[name], row.dtype) for name, row in rows.items()}
