"""The ReMASC benchmark: M-ALRAD on four acoustic environments."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cljax.data.audio import Preprocessing
from cljax.data.cache import Progress, cache_audio, cache_bytes
from cljax.data.corpus import Corpus
from cljax.data.remasc import MICROPHONES, read_remasc
from cljax.data.simulation import preset_corpus
from cljax.errors import InputError
from cljax.models.compute import Compute
from cljax.models.malrad import MAlrad, MAlradSizes
from cljax.runs.config import Config
from cljax.runs.experiment import Prepared, Recipe
from cljax.train.methods import Method
from cljax.train.problem import ArraySource, Network, Problem, Source
from cljax.train.training import Training

ENVIRONMENTS = {"1": "outdoor", "2": "quiet room", "3": "lounge", "4": "car"}
PUBLISHED_METHODS = {
    "ewc": {"strength": 5000.0, "fisher": "training_batches"},
    "gpm": {"accumulate": False, "project": "gradient"},
}


@dataclasses.dataclass(frozen=True)
class Scale:
    """The sizes and the schedule, which go together."""

    sizes: MAlradSizes
    samples: int
    training: Training
    seeds: int


PAPER = Scale(MAlradSizes(), 16_000, Training(), seeds=5)
# A short run needs a higher rate, and the paper's orthogonality term would swamp its first steps.
SMALL = Scale(
    MAlradSizes(256, 8, (4, 8), (8, 16, 16), (8, 4, 2), 16),
    2048,
    Training(epochs=5, learning_rate=5e-3, cosine_share=1.0, orthogonality_weight=1e-9),
    seeds=2,
)


@dataclasses.dataclass(frozen=True)
class Remasc:
    """Implements `cljax.runs.experiment.Benchmark`. Make one with `load_remasc`."""

    corpus: Corpus
    preprocessing: Preprocessing
    sizes: MAlradSizes
    training: Training
    recipe: Recipe = "default"
    compute: Compute = dataclasses.field(default_factory=Compute)

    @property
    def method_defaults(self) -> Mapping[str, Mapping[str, Any]]:
        return PUBLISHED_METHODS if self.recipe == "published" else {}  # type: ignore[return-value]

    @property
    def _selection(self) -> str:
        return "test" if self.recipe == "published" else "dev"

    def identity(self) -> Config:
        return {
            "benchmark": "remasc",
            "recipe": self.recipe,
            "selection": self._selection,
            "task_titles": {task: ENVIRONMENTS.get(task, task) for task in self.corpus.tasks},
            "settings": {
                "preprocessing": self.preprocessing.describe(),
                "model": dataclasses.asdict(self.sizes),
                "precision": self.compute.precision,
            },
        }

    def prepare(self, on_progress: Progress | None = None) -> Prepared:
        audio = cache_audio(self.corpus, self.preprocessing, on_progress)
        return Prepared(
            self._problem(ArraySource(audio.waveforms, audio.read)),
            {"data_fingerprint": audio.fingerprint},
        )

    def sketch(self) -> Problem:
        shape = len(self.corpus.table), *self.preprocessing.shape
        return self._problem(ArraySource(np.broadcast_to(np.float32(0), shape)))

    def cache_bytes(self, methods: list[Method]) -> int:
        return cache_bytes(self.corpus, self.preprocessing)

    def _problem(self, waveforms: Source) -> Problem:
        network = Network(MAlrad(self.sizes, self.compute))
        return Problem(network, self.corpus.table, waveforms, self._selection)


def load_remasc(
    data: Path | str | None = None,
    *,
    scale: Scale | None = None,
    device: int = 2,
    environments: Sequence[int] | None = None,
    recipe: Recipe = "default",
    compute: Compute | None = None,
    on_progress: Progress | None = None,
) -> Remasc:
    """Reads the corpus's lists and sets up the benchmark.

    Args:
        data: ReMASC's folder or zip file. Without it, the built-in simulated corpus.
        scale: By default `PAPER` with data, and `SMALL` without.
        device: The recording device.
        environments: The environments to keep; by default all.
        recipe: `published` does what the authors' program did, such as selecting on test data.
        compute: How the model's arithmetic is done.
        on_progress: Follows the simulation, the first time it is needed.
    """
    if data is None and device != 2:
        raise InputError(
            f"The built-in corpus has device 2 only. Give --data, which can be made with "
            f"`cljax simulate --device {device}`."
        )
    scale = scale or (SMALL if data is None else PAPER)
    corpus = read_remasc(
        preset_corpus(on_progress) if data is None else data,
        device=device,
        environments=environments,
        carve_dev=recipe != "published",
    )
    preprocessing = Preprocessing(samples=scale.samples, microphones=MICROPHONES[device])
    return Remasc(corpus, preprocessing, scale.sizes, scale.training, recipe, compute or Compute())
