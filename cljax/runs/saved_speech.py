"""The backbone of a stored speech run, between waveforms and the head."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cljax.data.corpus import Corpus
from cljax.errors import InputError
from cljax.models.aasist import AasistSizes
from cljax.models.backbones import Backbone, BackboneConfig, Weights, cast_weights
from cljax.models.compute import Compute
from cljax.models.speech import Inputs, frozen_inputs
from cljax.runs.features import BlankFeatures, Caching, bundles, frozen_batch_size, frozen_program
from cljax.runs.rami import Rami, Scale, speech_network
from cljax.runs.saved import Saved
from cljax.train.problem import Network
from cljax.weights.backbones import load_backbone


@dataclasses.dataclass(frozen=True)
class FrozenPass:
    """Makes a method's inputs from prepared waveforms, rounded as the feature cache rounds them."""

    blank: BlankFeatures
    names: tuple[str, ...]

    @property
    def row(self) -> dict[str, jax.ShapeDtypeStruct]:
        return self.blank.row(self.names)

    def traced(self, weights: Weights, clips: Float[Array, "batch 1 sample"]) -> Inputs:
        """For use inside another program."""
        found = frozen_inputs(self.blank.config, tuple(self.row), weights, clips[:, 0])
        return {name: jnp.asarray(found[name], row.dtype) for name, row in self.row.items()}

    def __call__(
        self, weights: Weights, clips: Float[np.ndarray, "batch 1 sample"]
    ) -> dict[str, np.ndarray]:
        """With the feature cache's own programs and batches, and so with its bits."""
        size = frozen_batch_size()
        inputs = self.blank.read(np.arange(len(clips)), self.names)
        padded = np.pad(clips[:, 0], ((0, -len(clips) % size), (0, 0)))
        for bundle in bundles(self.names):
            program = frozen_program(self.blank.config, bundle)
            for start in range(0, len(clips), size):
                found = jax.device_get(program(weights, padded[start : start + size]))
                for name in inputs.keys() & found.keys():
                    with np.errstate(over="ignore"):  # It shows as a score that is not finite.
                        inputs[name][start : start + size] = found[name][: len(clips) - start]
        return inputs


def _source(saved: Saved, backbone: Path | str | None) -> str:
    return str(backbone or saved.config["about"]["backbone"])


def _caching(saved: Saved) -> Caching:
    return Caching(saved.config["settings"]["cache_precision"])


def _check_fingerprint(saved: Saved, source: str, fingerprint: str) -> None:
    if fingerprint != saved.config["backbone_fingerprint"]:
        raise InputError(
            f"The backbone {source} is not the one that {saved.folder} was trained on: its "
            "weight files or its configuration differ. Give --backbone the folder of that one."
        )


def speech_model(saved: Saved, backbone: Path | str | None) -> tuple[Network, FrozenPass]:
    """Loads and checks the run's backbone, from where it was then unless told otherwise."""
    config, source = saved.settings("backbone", BackboneConfig), _source(saved, backbone)
    precision = saved.config["settings"]["precision"]
    loaded = load_backbone(source, layers=config.layers)
    _check_fingerprint(saved, source, f"{loaded.fingerprint} {precision}")
    cast = Backbone(config, cast_weights(loaded.weights, precision), loaded.fingerprint)
    network = speech_network(cast, saved.settings("model", AasistSizes), Compute(precision))
    blank = BlankFeatures(config, saved.preprocessing, _caching(saved))
    return network, FrozenPass(blank, saved.method.strategy.inputs)


def speech_benchmark(
    saved: Saved, backbone: Path | str | None, corpus: Corpus, compute: Compute
) -> Rami:
    """The run's benchmark on another corpus."""
    config, source = saved.settings("backbone", BackboneConfig), _source(saved, backbone)
    sizes, heard = saved.settings("model", AasistSizes), saved.preprocessing
    scale = Scale(source, config.layers, sizes, heard.samples, saved.training, speech=heard.speech)
    data = dict.fromkeys(("pool", "protocol", "distinct_fakes"))
    benchmark = Rami(corpus, data, scale, config, saved.config["recipe"], compute, _caching(saved))
    _check_fingerprint(saved, source, benchmark.backbone.fingerprint)
    return benchmark
