"""Further views of a training utterance: other crops of its speech, through random channels."""

__lazy_modules__ = ["cljax.data.channels"]

import dataclasses

import numpy as np
from jaxtyping import Float

from cljax.data import speech
from cljax.data.audio import Preprocessing, prepare
from cljax.data.cache import samples_digest
from cljax.data.channels import EFFECTS
from cljax.data.decoding import Recording
from cljax.data.resampling import resample
from cljax.errors import InputError

KINDS = ("crop", "room", "noise", "rawboost", "band", "codec")
# Part of the caches' keys: raise it when a view changes.
VIEW_FORMAT_VERSION = 1
MAX_VIEWS = 100


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """A fixed number of views of each utterance, so that they can be cached.

    Attributes:
        kinds: Some of `KINDS`.
        views: How many there are. View 0 is the utterance as dev and test sets have it.
        chance: That a view gets each of the channel's effects.
    """

    kinds: tuple[str, ...] = KINDS
    views: int = 4
    chance: float = 0.4

    def __post_init__(self) -> None:
        if not self.kinds or set(self.kinds) - set(KINDS):
            raise InputError(
                f"Cannot read `augment={','.join(self.kinds)}`. Write none, or some of "
                f"{','.join(KINDS)}."
            )
        if not 2 <= self.views <= MAX_VIEWS:
            raise InputError(f"`views=` must be from 2 to {MAX_VIEWS}. `augment=none` gives one.")

    def key(self) -> list[object]:
        """All that a view depends on besides its number, recording and preprocessing."""
        return [VIEW_FORMAT_VERSION, self.kinds, self.chance]

    def view(
        self, recording: Recording, preprocessing: Preprocessing, number: int
    ) -> Float[np.ndarray, "microphone sample"]:
        """A model's input. Its seed is the audio itself, so neither label nor path has a say."""
        rng = np.random.default_rng([number, *samples_digest(recording)])
        sound = _heard(recording, preprocessing)
        spare = max(sound.shape[1] - preprocessing.samples, 0)
        start = rng.integers(spare + 1) if "crop" in self.kinds else 0
        sound = sound[:, start : start + preprocessing.samples]
        sound = sound - sound.mean(1, keepdims=True)
        level = 1.0 if preprocessing.speech else sound.std()
        for name, effect in EFFECTS.items():
            if name in self.kinds and rng.random() < self.chance and sound.any():
                sound = effect(sound / np.abs(sound).max(), preprocessing.sample_rate_hz, rng)
        return prepare(sound * (level / (sound.std() or 1.0)), preprocessing)


def _heard(recording: Recording, preprocessing: Preprocessing) -> np.ndarray:
    """The channels that a model hears, and their speech if it hears only that."""
    rates_hz = recording.sample_rate_hz, preprocessing.sample_rate_hz
    sound = resample(recording.waveform, *rates_hz, preprocessing.resampler)
    if preprocessing.speech:
        marked = speech.mark([sound.T], preprocessing.microphones, remember=True)
        sound = sound[:, np.concatenate([part.spoken for part in marked])]
    sound = sound[: preprocessing.microphones].astype(np.float64)
    return sound if preprocessing.microphones else speech.mix_down(sound)
