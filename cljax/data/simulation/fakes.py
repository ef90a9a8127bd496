"""A simulated deepfake corpus: a pool in RAMI's layout, and its five protocols."""

import dataclasses
import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

from cljax.data.cache import Progress, build_once, path_stamps
from cljax.data.corpus import GENUINE, SPOOF
from cljax.data.output import new_folder
from cljax.data.rami.builder import write_protocols
from cljax.data.rami.pool import write_pool
from cljax.data.sampling import apportion
from cljax.data.simulation.acoustics import at_level, low_noise
from cljax.data.simulation.equipment import Response
from cljax.data.simulation.families import COARSE, FAMILIES, FINE, RATE_HZ
from cljax.data.simulation.settings import LIMITS, MIN_TALKERS, out_of_range
from cljax.data.simulation.speech import Talker, choose_talkers, find_talkers
from cljax.data.simulation.writer import write_wav
from cljax.errors import raise_problems

# Raise this when the same settings start to give other audio, so that the preset is rebuilt.
FAKES_VERSION = 1
# Made before each clip and cut off, so that a clip starts in mid-speech and at no frame boundary.
LEAD_IN_SAMPLES = (800, 1600)
LEVEL_RANGE_DB = (-36.0, -28.0)
FAKE_LIMITS = {
    **{name: LIMITS[name] for name in ("seed", "clip_seconds", "talkers")},
    **dict.fromkeys(("train_utterances", "dev_utterances", "eval_utterances"), (2, 100_000)),
}


class Domain(NamedTuple):
    """A recording channel. Real and fake speech pass through it alike."""

    response: Response
    snr_db: float
    noise_corner_hz: float
    reverberation_seconds: float = 0.0


DOMAINS = {
    "studio": Domain(Response((40, 20_000), 2), 48, 4000),
    "room": Domain(Response((80, 7500), 2), 40, 300, reverberation_seconds=0.2),
    "headset": Domain(Response((150, 6000), 2, ((2500, 5),)), 42, 2000),
    "street": Domain(Response((60, 7000), 2, ((600, -3),)), 28, 100),
}
REVERBERATION_LEVEL_DB = -15


@dataclass(frozen=True)
class FakeSettings:
    """The same settings and speech files give the same corpus.

    Attributes:
        speech: A folder of clean speech, or None for the built-in voice.
        seed: Decides the talkers, what they say and the noise.
        train_utterances: Training utterances in each of RAMI's tasks, half of them fake.
        dev_utterances: The same for dev.
        eval_utterances: The same for eval.
        talkers: How many talkers the splits share out, if `speech` has that many.
        clip_seconds: The length of every clip.
        subtle: Fakes that keep more of the speech, and are harder to tell from it.
    """

    speech: Path | None = None
    seed: int = 0
    train_utterances: int = 64
    dev_utterances: int = 32
    eval_utterances: int = 48
    talkers: int = 72
    clip_seconds: float = 1.0
    subtle: bool = False

    def __post_init__(self) -> None:
        odd = [
            f"`{split}_utterances=` is {count}: give an even number, as half are fake"
            for split, count in self.utterances.items()
            if count % 2
        ]
        raise_problems(
            "Cannot simulate with these settings:", out_of_range(self, FAKE_LIMITS) + odd
        )

    @property
    def utterances(self) -> dict[str, int]:
        """The size of each split of one task."""
        return {
            "train": self.train_utterances,
            "dev": self.dev_utterances,
            "eval": self.eval_utterances,
        }


def simulate_protocols(
    settings: FakeSettings, folder: Path | str, on_progress: Progress | None = None
) -> None:
    """Writes the audio, its pool and all five protocols into a new or empty folder."""
    with new_folder(folder) as scratch:
        _write_corpus(settings, scratch, on_progress)


def preset_protocols(speech: Path | None = None, on_progress: Progress | None = None) -> Path:
    """The folder of the five small protocols used when no data is given, made on first use."""
    settings = FakeSettings(speech=Path(speech).expanduser().resolve() if speech else None)
    recorded = find_talkers(settings.speech).values() if settings.speech else []
    sources = [path for files in recorded for path in files]
    key = [json.dumps(_describe(settings), default=str), path_stamps(sources)]
    write = functools.partial(_write_corpus, settings, on_progress=on_progress)
    return build_once("simulated", key, write, sources=sources)


def _describe(settings: FakeSettings) -> dict[str, Any]:
    return {"fakes_version": FAKES_VERSION, **dataclasses.asdict(settings)}


def _rows(settings: FakeSettings, talkers: int) -> pd.DataFrame:
    """Pairs of a real and a fake utterance that share their task, talker and domain."""
    sizes = settings.utterances
    shares = 1 + np.array(apportion(talkers - len(sizes), list(sizes.values())))
    casts = np.split(np.arange(talkers), np.cumsum(shares)[:-1])
    domains, rows = list(DOMAINS), []
    for (split, size), cast in zip(sizes.items(), casts, strict=True):
        for task, family in enumerate(FAMILIES):
            for pair in range(size // 2):
                shared = {
                    "dataset": domains[(task + pair) % len(domains)],
                    "split": split,
                    "speaker": cast[(task * size // 2 + pair) % len(cast)],
                    "group": task,
                }
                rows.append({"label": GENUINE, **shared, "generator": ""})
                rows.append({"label": SPOOF, **shared, "generator": family})
    names = pd.Series([f"simulated_{number:07}" for number in range(len(rows))])
    files = pd.DataFrame({"utt_id": names, "audio_path": "../audio/" + names + ".wav"})
    return files.join(pd.DataFrame(rows))


def _clip(
    talker: Talker, family: str, domain: Domain, settings: FakeSettings, rng: np.random.Generator
) -> np.ndarray:
    samples = round(settings.clip_seconds * RATE_HZ)
    seconds = (samples + rng.integers(*LEAD_IN_SAMPLES)) / RATE_HZ
    sound = talker(int(rng.integers(2**62)), seconds, RATE_HZ).astype(float)
    if family:
        sound = FAMILIES[family](sound, rng, FINE if settings.subtle else COARSE)
    if domain.reverberation_seconds:
        decay = np.logspace(0, -3, round(domain.reverberation_seconds * RATE_HZ))
        tail = rng.standard_normal(len(decay)) * decay
        tail *= 10 ** (REVERBERATION_LEVEL_DB / 20) / np.linalg.norm(tail)
        sound = sound + signal.fftconvolve(sound, tail)[: len(sound)]
    sound = domain.response.apply(sound, RATE_HZ)[-samples:]
    noise = low_noise(rng, sound.shape, domain.noise_corner_hz, RATE_HZ)
    sound = at_level(sound, 0) + at_level(noise, -domain.snr_db)
    return at_level(sound, rng.uniform(*LEVEL_RANGE_DB))


def _write_corpus(settings: FakeSettings, folder: Path, on_progress: Progress | None) -> None:
    rng = np.random.default_rng(settings.seed)
    talkers = choose_talkers(settings.speech, settings.talkers, MIN_TALKERS, rng)
    rows = _rows(settings, len(talkers))
    (folder / "audio").mkdir()
    # In the order of the talkers, which reuses their decoded speech.
    for done, row in enumerate(rows.sort_values("speaker").itertuples(), start=1):
        rng = np.random.default_rng([settings.seed, 1, row.Index])
        clip = _clip(talkers[row.speaker], row.generator, DOMAINS[row.dataset], settings, rng)
        write_wav(folder / "audio" / f"{row.utt_id}.wav", clip, RATE_HZ)
        if on_progress:
            on_progress(done, len(rows))
    write_pool(
        rows,
        folder / "pool",
        dataset_folders={name: f"a{task}_{name}" for task, name in enumerate(DOMAINS)},
        mechanism_folders=[f"b{task}_{name}" for task, name in enumerate(FAMILIES)],
        origin="simulated",
        details=_describe(settings),
    )
    write_protocols(folder / "pool", folder)
