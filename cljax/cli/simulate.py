"""`cljax simulate`: write a simulated corpus."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from cljax.cli.flags import SCREEN
from cljax.errors import raise_problems
from cljax.presets.options import numbers


@dataclass(frozen=True)
class Options:
    """Simulates a replay corpus in ReMASC's layout, or a deepfake corpus in RAMI's."""

    out: Path
    """A new or empty folder to write to."""
    corpus: Literal["replay", "deepfake"] = "replay"
    """Replay environments, or five protocols with four families of fakes."""
    speech: Path | None = None
    """A folder of clean speech: LibriSpeech, VCTK, or a subfolder per talker.
    Without it, a built-in synthetic voice speaks."""
    skeleton: Path | None = None
    """Replay: a folder or zip with core/meta.csv and eval/meta.csv, whose rows are simulated."""
    skeleton_cap: int | None = None
    """Replay: the most skeleton rows to keep for each part, device, environment and class."""
    device: str = "2"
    """Replay: the ReMASC devices whose microphone arrays record, as in 2 or 1,2,3,4."""
    environment_count: int = 4
    """Replay: how many environments. Those after the usual four are drawn from the seed."""
    seed: int = 0
    """Decides the rooms' exact sizes, the source positions, the talkers and the noise."""
    core_utterances: int = 240
    """Replay: train and dev utterances per device and environment, without a skeleton."""
    train_utterances: int = 64
    """Deepfake: training utterances per task."""
    dev_utterances: int = 32
    """Deepfake: dev utterances per task."""
    eval_utterances: int | None = None
    """Test utterances per task, without a skeleton. By default 100 for replay, 48 for deepfake."""
    talkers: int | None = None
    """How many talkers to use, without a skeleton. By default 28 for replay, 72 for deepfake."""
    clip_seconds: float = 1.0
    """The length of every clip."""
    sample_rate_hz: int | None = None
    """Replay: the rate of the files. Without it, the device's own."""
    spots: int = 12
    """Replay: source positions per environment, in core and again in eval."""
    subtle: bool = False
    """Deepfake: fakes that keep more of the speech, and are harder to tell from it."""


def run(options: Options) -> None:
    from cljax.data.simulation import SimulationSettings, simulate
    from cljax.data.simulation.environments import many_environments
    from cljax.data.simulation.fakes import FakeSettings, simulate_protocols

    is_replay = options.corpus == "replay"
    defaults = dataclasses.asdict(Options(options.out, options.corpus))
    given = {
        name: value
        for name, value in dataclasses.asdict(options).items()
        if value != defaults[name]
    }
    known = {
        field.name
        for field in dataclasses.fields(SimulationSettings if is_replay else FakeSettings)
    } | ({"environment_count"} if is_replay else set())
    raise_problems(
        f"These options do not apply to --corpus {options.corpus}. Leave them out:",
        [f"--{name.replace('_', '-')}" for name in given if name not in known],
    )
    with SCREEN.progress() as show_any:
        show = partial(show_any, "Simulating")
        if is_replay:
            if "device" in given:
                given["device"] = numbers("device", options.device) or ()
            count = given.pop("environment_count", options.environment_count)
            settings = SimulationSettings(**given)
            environments = many_environments(count, settings.seed)
            simulate(dataclasses.replace(settings, environments=environments), options.out, show)
        else:
            simulate_protocols(FakeSettings(**given), options.out, show)
    what = f"corpus for device {options.device}" if is_replay else "pool and its five protocols"
    print(f"Wrote a simulated {what} to {options.out}")
