"""What a simulated corpus is made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cljax.data.simulation.environments import ENVIRONMENTS, Environment
from cljax.data.simulation.equipment import DEVICE_RATES_HZ
from cljax.errors import raise_problems

MIN_TALKERS = 3  # One each for train, dev and test.
LIMITS: dict[str, tuple[float, float]] = {
    "seed": (0, 2**63),
    "clip_seconds": (0.1, 30),
    "sample_rate_hz": (16_000, 96_000),
    "core_utterances": (4, 100_000),
    "eval_utterances": (2, 100_000),
    "talkers": (MIN_TALKERS, 10_000),
    "skeleton_cap": (2, 1_000_000),
    "spots": (1, 1000),
}


def out_of_range(settings: object, limits: Mapping[str, tuple[float, float]]) -> list[str]:
    """Describes each setting that is outside its limits."""
    return [
        f"`{name}=` is {value}: give a value from {low} to {high}"
        for name, (low, high) in limits.items()
        if (value := getattr(settings, name)) is not None and not low <= value <= high
    ]


@dataclass(frozen=True)
class SimulationSettings:
    """The same settings and input files give the same corpus.

    Attributes:
        device: Whose microphone array to use, 1 to 4. Several record the same utterances.
        seed: Decides the rooms' exact sizes, the spots, the talkers and the noise.
        speech: A folder of clean speech, or None for the built-in voice.
        skeleton: A folder or zip file whose `core/meta.csv` and `eval/meta.csv` give the rows.
        skeleton_cap: The most skeleton rows to keep for each part, device, environment and class.
        core_utterances: Train and dev utterances per device and environment, without a skeleton.
        eval_utterances: Test utterances per device and environment, without a skeleton.
        talkers: How many talkers share them, if `speech` has that many.
        clip_seconds: The length of every clip.
        sample_rate_hz: The rate of the files, or None for the device's own.
        spots: Source positions per environment. `core` and `eval` each get their own.
        environments: Numbered from 1, in this order.
    """

    device: int | tuple[int, ...] = 2
    seed: int = 0
    speech: Path | None = None
    skeleton: Path | None = None
    skeleton_cap: int | None = None
    core_utterances: int = 240
    eval_utterances: int = 100
    talkers: int = 28
    clip_seconds: float = 1.0
    sample_rate_hz: int | None = None
    spots: int = 12
    environments: tuple[Environment, ...] = ENVIRONMENTS

    def __post_init__(self) -> None:
        problems = out_of_range(self, LIMITS)
        if not self.devices or not set(self.devices) <= set(DEVICE_RATES_HZ):
            listed = ",".join(map(str, self.devices))
            problems.insert(0, f"`device=` is {listed}: give one or more of 1,2,3,4")
        if self.skeleton_cap is not None and self.skeleton is None:
            problems.append("`skeleton_cap=` limits a skeleton's rows: give `skeleton=` too")
        if not self.environments:
            problems.append("there are no environments: give at least one")
        raise_problems("Cannot simulate with these settings:", problems)

    @property
    def devices(self) -> tuple[int, ...]:
        """The devices, in order."""
        return tuple(sorted(set(self.device))) if isinstance(self.device, tuple) else (self.device,)

    @property
    def rate_hz(self) -> int:
        """The sample rate in effect for the first device."""
        return self.sample_rate_hz or DEVICE_RATES_HZ[self.devices[0]]


PRESET = SimulationSettings(clip_seconds=0.5, sample_rate_hz=16_000)
ARRAYS_PRESET = SimulationSettings(
    device=(1, 2, 3, 4), core_utterances=120, eval_utterances=48, clip_seconds=0.25, spots=6
)
