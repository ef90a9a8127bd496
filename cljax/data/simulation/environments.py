"""Acoustic environments, as plain data."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from cljax.data.simulation.equipment import REMASC_LOUDSPEAKERS, REMASC_RECORDERS
from cljax.errors import InputError

NoiseKind = Literal["rumble", "fan", "chatter", "music", "wind"]
INDOOR_NOISES: tuple[NoiseKind, ...] = ("rumble", "fan", "chatter", "music")
MAX_ENVIRONMENTS = 64


@dataclass(frozen=True)
class Room:
    """A box, and where sound is made and picked up in it.

    Attributes:
        size_m: Length, width and height.
        wall_absorption: The energy that walls and ceiling absorb, at 125 Hz and at 8 kHz.
        floor_absorption: The same for the floor.
        reflections: The highest order of reflection that is simulated.
        array_at: The microphones' centre, as fractions of the size.
        distance_m: The range of horizontal distances from the array to a source.
        source_height_m: The range of a source's height.
    """

    size_m: tuple[float, float, float]
    wall_absorption: tuple[float, float]
    floor_absorption: tuple[float, float]
    reflections: int
    array_at: tuple[float, float, float]
    distance_m: tuple[float, float]
    source_height_m: tuple[float, float]


@dataclass(frozen=True)
class Environment:
    """A room, its noise and the attacks that occur in it.

    Attributes:
        name: For people to read.
        room: The acoustics.
        noises: Each kind of noise, with its level in dB relative to the others.
        snr_db: The range of an utterance's level above the noise.
        loudspeakers: Playback codes, drawn with equal chance, so repeat one to favour it.
        recorders: Source recorder codes, likewise. A skeleton's own codes replace both.
    """

    name: str
    room: Room
    noises: tuple[tuple[NoiseKind, float], ...]
    snr_db: tuple[float, float]
    loudspeakers: tuple[int, ...]
    recorders: tuple[int, ...]

    def varied(self, rng: np.random.Generator, amount: float) -> Self:
        """A similar environment: each side of the room changes by up to the fraction `amount`."""
        size_m = np.array(self.room.size_m) * rng.uniform(1 - amount, 1 + amount, 3)
        room = dataclasses.replace(self.room, size_m=tuple(size_m.tolist()))
        return dataclasses.replace(self, room=room)


PLAZA = Environment(
    "plaza",
    # Open air: walls that absorb nearly everything, over hard ground.
    Room((30, 24, 12), (0.95, 0.99), (0.02, 0.06), 2, (0.4, 0.45, 0.09), (0.5, 1.5), (1.2, 1.7)),
    noises=(("rumble", 0), ("chatter", -3), ("wind", -2)),
    snr_db=(10, 20),
    loudspeakers=(1, 2, 2, 3),
    recorders=(1, 2),
)
STUDY = Environment(
    "study",
    Room((5.6, 3.6, 2.7), (0.2, 0.35), (0.1, 0.5), 14, (0.15, 0.25, 0.3), (1.0, 3.5), (1.1, 1.6)),
    noises=(("fan", 0),),
    snr_db=(28, 38),
    loudspeakers=(3, 4, 4),
    recorders=(1, 1, 2),
)
LOUNGE = Environment(
    "lounge",
    Room((6.2, 4.2, 2.8), (0.25, 0.55), (0.2, 0.7), 12, (0.3, 0.5, 0.2), (2.2, 2.8), (1.0, 1.6)),
    noises=(("music", 0), ("chatter", -6), ("fan", -12)),
    snr_db=(12, 22),
    loudspeakers=(1, 3, 3),
    recorders=(1, 2, 2),
)
CAR = Environment(
    "car",
    Room((3.2, 1.7, 1.3), (0.35, 0.6), (0.4, 0.8), 8, (0.25, 0.5, 0.4), (0.5, 1.6), (0.7, 0.95)),
    noises=(("rumble", 0), ("fan", -18)),
    snr_db=(4, 16),
    loudspeakers=(4, 5, 5, 5),
    recorders=(1,),
)
ENVIRONMENTS = (PLAZA, STUDY, LOUNGE, CAR)

# Where attackers record their victims, from close by.
FIRST_ROOM = Room(
    (4.4, 3.4, 2.6), (0.3, 0.5), (0.2, 0.6), 10, (0.4, 0.4, 0.5), (0.1, 0.3), (1.3, 1.4)
)


def many_environments(count: int, seed: int = 0) -> tuple[Environment, ...]:
    """The four usual environments, then rooms drawn at random. More extend fewer."""
    if not 1 <= count <= MAX_ENVIRONMENTS:
        raise InputError(f"`environment_count=` is {count}: give 1 to {MAX_ENVIRONMENTS}.")
    numbers = range(len(ENVIRONMENTS) + 1, count + 1)
    return ENVIRONMENTS[:count] + tuple(_drawn_environment(number, seed) for number in numbers)


def _drawn_environment(number: int, seed: int) -> Environment:
    # The spawn key keeps this stream apart from those that the same seed gives the audio.
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[number]))

    def span(start: tuple[float, float], extent: tuple[float, float]) -> tuple[float, float]:
        low = rng.uniform(*start)
        return low, low + rng.uniform(*extent)

    room = Room(
        size_m=(rng.uniform(3.5, 10), rng.uniform(2.8, 7), rng.uniform(2.4, 3.6)),
        wall_absorption=span((0.15, 0.6), (0.05, 0.3)),
        floor_absorption=span((0.05, 0.4), (0.1, 0.5)),
        reflections=10,
        array_at=(rng.uniform(0.2, 0.8), rng.uniform(0.2, 0.8), rng.uniform(0.2, 0.4)),
        distance_m=span((0.4, 1.2), (0.4, 2.0)),
        source_height_m=(1.1, 1.6),
    )
    main, second = (INDOOR_NOISES[index] for index in rng.permutation(len(INDOOR_NOISES))[:2])
    return Environment(
        f"room {number}",
        room,
        noises=((main, 0), (second, rng.uniform(-18, 0))),
        snr_db=span((4, 28), (8, 12)),
        loudspeakers=tuple(rng.choice(REMASC_LOUDSPEAKERS, 2, replace=False).tolist()),
        recorders=REMASC_RECORDERS,
    )
