"""A trained model, ready to score waveforms."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from cljax.data.audio import NO_SPEECH, Preprocessing, Window, prepare, windows
from cljax.data.decoding import MAX_CHANNELS, AudioError
from cljax.data.speech import MIN_SAMPLES
from cljax.errors import InputError
from cljax.models.output import bonafide_score
from cljax.optim.paths import Tree
from cljax.strategies.base import State, Strategy
from cljax.systems import System
from cljax.systems.registry import read_published
from cljax.train.devices import Hardware, tree_bytes
from cljax.train.feed import Feed
from cljax.train.problem import Network, Rows, Split
from cljax.train.task import Runner

# XLA maps its scratch memory anew for each call, so a call should cover many batches.
BATCHES_PER_CALL = 16
_ONE_DEVICE = Hardware(split_batches=False)

Waveforms = Float[np.ndarray | jax.Array, "batch microphone sample"]


def checked_waveforms(waveforms: Waveforms) -> np.ndarray:
    """Refuses an array that is not `[batch, microphone, sample]`."""
    clips = np.asarray(waveforms)
    if clips.ndim != 3 or 0 in clips.shape:
        raise InputError(f"Expected [batch, microphone, sample], and got {clips.shape}.")
    if clips.shape[1] > min(clips.shape[2], MAX_CHANNELS):
        raise InputError(
            f"Expected [batch, microphone, sample], and got {clips.shape}, which would be "
            f"{clips.shape[1]:,} microphones. Put the samples on the last axis."
        )
    return clips


@dataclasses.dataclass(frozen=True, eq=False)
class Detector:
    """A system with its weights.

    Attributes:
        threshold: A score at or above it means genuine. None if there was no dev data.
        batch_size: On a CPU a run's own gives its stored scores to the bit; others, to rounding.
        fewest_channels: The fewest that a training recording had, if that is known.
        origin: Where it came from, as JSON data.
    """

    system: System
    state: State = dataclasses.field(repr=False)
    strategy: Strategy = dataclasses.field(default_factory=Strategy)
    threshold: float | None = None
    batch_size: int = 8
    fewest_channels: int = 1
    origin: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def network(self) -> Network:
        return self.system.network

    @property
    def preprocessing(self) -> Preprocessing:
        return self.system.preprocessing

    @classmethod
    def from_run(
        cls,
        folder: Path | str,
        *,
        method: str | None = None,
        ordering: str | None = None,
        seed: int | None = None,
        backbone: Path | str | None = None,
        false_accept_rate: float | None = None,
    ) -> "Detector":
        """Loads one of a run's models, as `Run.detector` does. `ordering` is its `prefix`."""
        from cljax.runs.run import load_run

        return load_run(folder).detector(
            method, ordering, seed, backbone=backbone, false_accept_rate=false_accept_rate
        )

    @classmethod
    def from_torch(cls, path: Path | str) -> "Detector":
        """Reads M-ALRAD, AASIST or AASIST-L from its authors' checkpoint, without PyTorch.

        It has no threshold, since a checkpoint holds no dev scores.
        """
        return cls(*read_published(path), origin={"checkpoint": Path(path).name})

    def logits(self, waveforms: Waveforms) -> Float[np.ndarray, "batch 2"]:
        """The bare model's genuine and spoof logits, which look for no speech.

        Each waveform is at the model's rate, and is cropped or padded to `preprocessing.samples`.
        """
        clips = checked_waveforms(waveforms)
        return self._evaluate(len(clips), lambda rows: prepare(clips[rows], self.preprocessing))

    def scores(self, waveforms: Waveforms) -> Float[np.ndarray, " batch"]:
        """Scores waveforms at the model's rate, of any length and level. Higher means genuine.

        A model that was trained on speech alone gives the mean over each one's speech. Any other
        hears its start, as in training.

        Raises:
            AudioError: One is silent, or the model hears too little speech in it.
        """
        given, preprocessing, counts = checked_waveforms(waveforms), self.preprocessing, []

        def clips() -> Iterator[np.ndarray]:
            for row, waveform in enumerate(given):
                name = f"waveforms[{row}]"
                samples = waveform.T[: None if preprocessing.speech else preprocessing.samples]
                found = list(self.windows([samples], name))
                self.check_sound(name, max(window.power for window in found), len(waveform))
                spoken = sum(window.speech_samples for window in found)
                if preprocessing.holds_speech and spoken < MIN_SAMPLES:
                    raise AudioError(name, NO_SPEECH, "in the part that the model hears")
                counts.append(len(found))
                yield from (window.clip for window in found)

        calls = itertools.batched(clips(), self.clips_per_call)
        scores = np.concatenate([self.prepared_scores(list(call)) for call in calls])
        each = np.split(scores, np.cumsum(counts)[:-1])
        return np.array([part.mean(dtype=np.float64) for part in each], np.float32)

    def windows(self, blocks: Iterable[np.ndarray], name: str) -> Iterator[Window]:
        """As `cljax.data.audio.windows`, refusing fewer channels than the model has ever had."""
        needed = min(self.fewest_channels, self.preprocessing.shape[0])
        for window in windows(blocks, self.preprocessing, name=name):
            if window.channels < needed:
                detail = f"{window.channels}, and the model has learned from {needed} or more"
                raise AudioError(name, "too few channels", detail)
            yield window

    def check_sound(self, name: str, power: float, channels: int) -> None:
        """Raises `AudioError` if the greatest power of a recording's windows is nil."""
        if not power:
            where = self.preprocessing.heard_part(channels)
            raise AudioError(name, "silent", f"the model hears no sound in {where}")

    def prepared_scores(self, clips: list[np.ndarray]) -> Float[np.ndarray, " batch"]:
        """The scores of clips that have been through `cljax.data.audio.prepare`."""
        logits = self._evaluate(len(clips), lambda rows: np.stack([clips[row] for row in rows]))
        return np.asarray(bonafide_score(logits))  # type: ignore[arg-type]

    @cached_property
    def clips_per_call(self) -> int:
        """How many clips one call of the compiled program takes. There is only this one shape."""
        clip = jax.ShapeDtypeStruct(self.preprocessing.shape, np.float32)
        inputs = self.system.blank().row(self.strategy.inputs)
        row = max(clip, inputs, key=tree_bytes)
        return _ONE_DEVICE.pool_rows(row, BATCHES_PER_CALL * self.batch_size, self.batch_size)

    @cached_property
    def _runner(self) -> Runner:
        layout = _ONE_DEVICE.layout(1, self.batch_size)
        return Runner(layout, jax.device_put(self.network, layout.everywhere))

    def _evaluate(self, count: int, read: Callable[[Rows], np.ndarray]) -> np.ndarray:
        runner = self._runner

        def inputs(rows: Rows) -> Tree:
            return self.system.inputs(read(rows), self.strategy.inputs, runner.network.constants)

        feed = Feed(Split(np.zeros(count, np.int32), inputs), self.clips_per_call)
        (scored,) = runner.evaluate([self.strategy], [self.state], feed, self.batch_size)
        return np.asarray(scored.logits)
