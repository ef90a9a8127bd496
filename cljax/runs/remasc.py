"""The ReMASC benchmark: M-ALRAD on a sequence of environments or microphone arrays."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cljax.data.audio import Preprocessing
from cljax.data.cache import Progress, cache_audio, cache_bytes
from cljax.data.corpus import Corpus
from cljax.data.remasc import MICROPHONES, TaskKind, chosen_devices, read_remasc
from cljax.data.simulation import ARRAYS_PRESET, PRESET, preset_corpus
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
            "task_titles": {task: _title(task) for task in self.corpus.tasks},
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


def _title(task: str) -> str:
    """What people read for a key of `cljax.data.remasc.TASK_KEYS`."""
    if not task.startswith("d"):
        return ENVIRONMENTS.get(task, task)
    device, _, environment = task[1:].partition("e")
    place = ENVIRONMENTS.get(environment, f"environment {environment}")
    return f"device {device}, {place}" if environment else f"device {device}"


def load_remasc(
    data: Path | str | None = None,
    *,
    scale: Scale | None = None,
    device: int | Sequence[int] | None = None,
    environments: Sequence[int] | None = None,
    tasks: TaskKind = "environments",
    microphones: int | None = None,
    recipe: Recipe = "default",
    compute: Compute | None = None,
    on_progress: Progress | None = None,
    on_left_out: Callable[[str], None] | None = None,
) -> Remasc:
    """Reads the corpus's lists and sets up the benchmark.

    Args:
        data: ReMASC's folder or zip file. Without it, a built-in simulated corpus.
        scale: By default `PAPER` with data, and `SMALL` without.
        device: The recording devices. By default 2 if the tasks are environments, else all.
        environments: The environments to keep; by default all.
        tasks: A task is an environment, a device, or a cell: one device in one environment.
        microphones: How many the model takes; by default as many as the largest array has.
            Larger arrays give their first ones, and smaller ones get silent channels.
        recipe: `published` does what the authors' program did, such as selecting on test data.
        compute: How the model's arithmetic is done.
        on_progress: Follows the simulation, the first time it is needed.
        on_left_out: Is told of each cell that is left out because it lacks a class.
    """
    devices = chosen_devices(device, tasks)
    preset = PRESET if tasks == "environments" else ARRAYS_PRESET
    if data is None and not set(devices) <= set(preset.devices):
        raise InputError(
            f"The built-in corpus has device 2 only. Give --data, which can be made with "
            f"`cljax simulate --device {','.join(map(str, devices))}`."
        )
    most = max(MICROPHONES[number] for number in devices)
    if microphones is not None and not 1 <= microphones <= most:
        raise InputError(
            f"--microphones is {microphones}: give 1 to {most}, the most that the chosen "
            "devices have."
        )
    scale = scale or (SMALL if data is None else PAPER)
    corpus = read_remasc(
        preset_corpus(on_progress, preset) if data is None else data,
        device=devices,
        environments=environments,
        tasks=tasks,
        carve_dev=recipe != "published",
        on_left_out=on_left_out,
    )
    counts = {MICROPHONES[number] for number in corpus.table["device"].unique()}
    microphones = microphones or max(counts)
    preprocessing = Preprocessing(
        samples=scale.samples,
        microphones=microphones,
        fit_channels=counts != {microphones},
        resampler="sinc" if recipe == "published" else "soxr",
    )
    return Remasc(corpus, preprocessing, scale.sizes, scale.training, recipe, compute or Compute())
