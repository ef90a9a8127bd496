"""A trained model, ready to score waveforms."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import Float

from cljax.data.audio import Preprocessing, prepare
from cljax.errors import InputError
from cljax.models.compute import Compute
from cljax.models.malrad import MAlrad, MAlradSizes
from cljax.models.output import bonafide_score
from cljax.optim.paths import Tree
from cljax.runs.layout import RunPaths
from cljax.runs.saved import Saved, choose
from cljax.runs.store import read_state
from cljax.strategies.base import State, Strategy
from cljax.train.devices import Hardware
from cljax.train.feed import Feed
from cljax.train.problem import Network, Rows, Split
from cljax.train.task import Runner
from cljax.weights.malrad import read_malrad

if TYPE_CHECKING:
    from cljax.runs.saved_speech import FrozenPass

# XLA maps its scratch memory anew for each call, so a call should cover many batches.
BATCHES_PER_CALL = 16
_ONE_DEVICE = Hardware(split_batches=False)

Waveforms = Float[np.ndarray | jax.Array, "batch microphone sample"]


@dataclasses.dataclass(frozen=True, eq=False)
class Detector:
    """A network with its weights, and the preprocessing that it was trained with.

    Attributes:
        threshold: A score at or above it means genuine. None if there was no dev data.
        batch_size: A run's own gives its stored scores to the bit, and others to rounding.
        frozen_pass: What a speech model's backbone does ahead of the network.
        origin: Which of a run's models it is.
    """

    network: Network = dataclasses.field(repr=False)
    state: State = dataclasses.field(repr=False)
    preprocessing: Preprocessing
    strategy: Strategy = dataclasses.field(default_factory=Strategy)
    threshold: float | None = None
    batch_size: int = 8
    frozen_pass: "FrozenPass | None" = dataclasses.field(default=None, repr=False)
    origin: Saved | None = None

    @classmethod
    def from_run(
        cls,
        folder: Path | str,
        *,
        method: str | None = None,
        ordering: str | None = None,
        seed: int | None = None,
        backbone: Path | str | None = None,
    ) -> "Detector":
        """Loads one of a run's models. Among several it takes the first, never the best.

        Args:
            folder: The `--out` of a training command or of `cljax update`.
            method: By default the first that the run was asked for, with references last.
            ordering: The tasks learned, as in `2-1`; an ordering's first tasks will do. By
                default the whole of the run's first ordering.
            seed: By default the lowest whose training finished.
            backbone: Where a speech run's backbone is, if it has moved.
        """
        return cls.from_saved(choose(folder, method, ordering, seed), backbone)

    @classmethod
    def from_saved(cls, saved: Saved, backbone: Path | str | None = None) -> "Detector":
        """Loads a model that `cljax.runs.saved.choose` found."""
        method, frozen_pass = saved.method, None
        if saved.config["benchmark"] == "remasc":
            compute = Compute(saved.config["settings"].get("precision", "float32"))
            network = Network(MAlrad(saved.settings("model", MAlradSizes), compute))
        else:
            # Imported here, so that scoring with M-ALRAD starts sooner.
            from cljax.runs.saved_speech import speech_model

            network, frozen_pass = speech_model(saved, backbone)
        return cls(
            network,
            read_state(RunPaths(saved.folder), saved.node),
            saved.preprocessing,
            jax.tree.map(np.float32, method.strategy),
            saved.outcome.get("threshold"),
            method.training.batch_size,
            frozen_pass,
            saved,
        )

    @classmethod
    def from_torch(cls, path: Path | str) -> "Detector":
        """Reads M-ALRAD from a checkpoint of the authors' program, without PyTorch."""
        sizes, microphones, variables = read_malrad(Path(path))
        state = State(variables["params"], variables["batch_stats"], {}, {}, {})
        return cls(Network(MAlrad(sizes)), state, Preprocessing(microphones=microphones))

    def logits(self, waveforms: Waveforms) -> Float[np.ndarray, "batch 2"]:
        """Genuine and spoof logits of waveforms at the model's rate, of any length and level.

        As in training, each is cropped or padded to `preprocessing.samples`.
        """
        clips = np.asarray(waveforms)
        if clips.ndim != 3 or len(clips) == 0:
            raise InputError(f"Expected [batch, microphone, sample], and got {clips.shape}.")
        return self._evaluate(len(clips), lambda rows: prepare(clips[rows], self.preprocessing))

    def scores(self, waveforms: Waveforms) -> Float[np.ndarray, " batch"]:
        """The difference of `logits`: higher means genuine."""
        return np.asarray(bonafide_score(self.logits(waveforms)))  # type: ignore[arg-type]

    def prepared_scores(self, clips: list[np.ndarray]) -> Float[np.ndarray, " batch"]:
        """The scores of clips that have been through `cljax.data.audio.prepare`."""
        logits = self._evaluate(len(clips), lambda rows: np.stack([clips[row] for row in rows]))
        return np.asarray(bonafide_score(logits))  # type: ignore[arg-type]

    @cached_property
    def clips_per_call(self) -> int:
        """How many clips one call of the compiled program takes. There is only this one shape."""
        clip = jax.ShapeDtypeStruct(self.preprocessing.shape, np.float32)
        row = (clip, self.frozen_pass.row) if self.frozen_pass else clip
        return _ONE_DEVICE.pool_rows(row, BATCHES_PER_CALL * self.batch_size, self.batch_size)

    @cached_property
    def _runner(self) -> Runner:
        layout = _ONE_DEVICE.layout(1, self.batch_size)
        return Runner(layout, jax.device_put(self.network, layout.everywhere))

    def _evaluate(self, count: int, read: Callable[[Rows], np.ndarray]) -> np.ndarray:
        runner = self._runner

        def inputs(rows: Rows) -> Tree:
            if self.frozen_pass:
                return self.frozen_pass(runner.network.constants["backbone"], read(rows))
            return read(rows)

        feed = Feed(Split(np.zeros(count, np.int32), inputs), self.clips_per_call)
        (scored,) = runner.evaluate([self.strategy], [self.state], feed, self.batch_size)
        return np.asarray(scored.logits)
