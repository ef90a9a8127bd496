"""Turning clean speech into a genuine or a replayed recording."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

from cljax.data.remasc import TEXT_TO_SPEECH
from cljax.data.simulation.acoustics import RESPONSE_SECONDS, at_level, impulse_responses, radiate
from cljax.data.simulation.environments import FIRST_ROOM, Environment
from cljax.data.simulation.equipment import (
    ARRAY_OFFSETS_M,
    LOUDSPEAKERS,
    MOUTH_BEAMING_HZ,
    RECORDERS,
)
from cljax.data.simulation.noise import background
from cljax.data.simulation.settings import SimulationSettings

# Speech starts this long before the clip, so that a replay's longer path leaves no silence.
LEAD_IN_SECONDS = RESPONSE_SECONDS
LEVEL_RANGE_DB = (-40, -24)
MICROPHONE_NOISE_DB = -50
FIRST_ROOM_SPOTS = 6
EXTRA_BACKGROUND_SECONDS = 10


@dataclass(frozen=True, eq=False)
class Scene:
    """An environment's impulse responses and noise, computed once for many utterances."""

    environment: Environment
    sample_rate_hz: int
    spots: list[Float[np.ndarray, "pattern microphone tap"]]
    first_room_spots: list[Float[np.ndarray, "pattern 1 tap"]]
    noise: Float[np.ndarray, "microphone sample"]

    @classmethod
    def build(
        cls, environment: Environment, settings: SimulationSettings, rng: np.random.Generator
    ) -> Self:
        (device,) = settings.devices
        offsets_m, rate_hz = ARRAY_OFFSETS_M[device], settings.rate_hz
        noise_samples = round((settings.clip_seconds + EXTRA_BACKGROUND_SECONDS) * rate_hz)
        spots = [
            impulse_responses(environment.room, offsets_m, rng, rate_hz)
            for _ in range(settings.spots)
        ]
        first_room_spots = [
            impulse_responses(FIRST_ROOM, np.zeros((3, 1)), rng, rate_hz)
            for _ in range(min(FIRST_ROOM_SPOTS, settings.spots))
        ]
        noise = background(environment, offsets_m, rng, noise_samples, rate_hz)
        return cls(environment, rate_hz, spots, first_room_spots, noise)

    def record(
        self,
        speech: Float[np.ndarray, " sample"],
        samples: int,
        rng: np.random.Generator,
        replay: tuple[int, int] | None = None,
    ) -> Float[np.ndarray, "microphone kept_sample"]:
        """Records the last `samples` of some speech.

        Args:
            speech: Clean speech, `LEAD_IN_SECONDS` longer than the clip.
            samples: The clip's length.
            rng: Decides the spot, noise and level, in the same way for both classes.
            replay: The codes of the source recorder and the loudspeaker, or None for a talker.
        """
        spot = self.spots[rng.integers(len(self.spots))]
        noise_start = rng.integers(self.noise.shape[1] - samples)
        snr_db, level_db = rng.uniform(*self.environment.snr_db), rng.uniform(*LEVEL_RANGE_DB)
        hiss = at_level(rng.standard_normal((len(self.noise), samples)), MICROPHONE_NOISE_DB)

        sound, beaming_hz = speech, MOUTH_BEAMING_HZ
        if replay:
            recorder, playback = replay
            if recorder != TEXT_TO_SPEECH:  # Which needs no first room and no recorder.
                sound = self._capture(sound, recorder, rng)
            loudspeaker = LOUDSPEAKERS[playback]
            saturated = np.tanh(loudspeaker.drive * sound / np.abs(sound).max())
            sound = loudspeaker.response.apply(saturated, self.sample_rate_hz)
            beaming_hz = loudspeaker.beaming_hz
        heard = radiate(sound, spot, beaming_hz, self.sample_rate_hz)[:, -samples:]
        noise = at_level(self.noise[:, noise_start : noise_start + samples], -snr_db)
        return at_level(at_level(heard, 0) + noise + hiss, level_db)

    def _capture(self, speech: np.ndarray, code: int, rng: np.random.Generator) -> np.ndarray:
        """The attacker's recording of a talker in the first room."""
        recorder = RECORDERS[code]
        spot = self.first_room_spots[rng.integers(len(self.first_room_spots))]
        heard = radiate(speech, spot, MOUTH_BEAMING_HZ, self.sample_rate_hz)[0]
        hiss = at_level(rng.standard_normal(len(heard)), -recorder.snr_db)
        return recorder.response.apply(at_level(heard, 0) + hiss, self.sample_rate_hz)
