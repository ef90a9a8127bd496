"""Recorded speech from a folder, grouped by talker."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Float

from cljax.data.cache import map_in_threads
from cljax.data.decoding import AudioError, audio_files, read_recording
from cljax.data.resampling import resample
from cljax.data.simulation.voice import synthetic_voice
from cljax.errors import InputError, raise_problems

# LibriSpeech's 1688-142285-0000 and VCTK's p225_001 start with their talker.
TALKER_IN_NAME = re.compile(r"\d+(?=-\d+-\d+$)|p\d{3}(?=_\d{3})")
SECONDS_USED_PER_FILE = 60
EXCERPT_CANDIDATES = 3

# From an utterance's seed, its length in seconds and the sample rate to clean speech.
Talker = Callable[[int, float, int], np.ndarray]


def find_talkers(folder: Path) -> dict[str, tuple[Path, ...]]:
    """The audio files under a folder, by talker, in a fixed order.

    LibriSpeech and VCTK file names give the talker. Otherwise each first-level subfolder is
    one talker, and so is each file that lies in `folder` itself.
    """
    talkers = defaultdict(list)
    for path in sorted(map(Path, audio_files(folder) if folder.is_dir() else ())):
        named = TALKER_IN_NAME.match(path.stem)
        talkers[named[0] if named else path.relative_to(folder).parts[0]].append(path)
    if not talkers:
        raise InputError(f"{folder} is not a folder with speech in it: give one with audio files.")
    return {talker: tuple(paths) for talker, paths in talkers.items()}


def choose_talkers(
    folder: Path | None, most: int, least: int, rng: np.random.Generator
) -> list[Talker]:
    """Up to `most` of a folder's talkers, whose files are checked, or so many synthetic ones."""
    if not folder:
        seeds = rng.integers(2**62, size=most).tolist()
        return [functools.partial(synthetic_voice, seed) for seed in seeds]
    recorded = list(find_talkers(folder).values())
    if len(recorded) < least:
        raise InputError(
            f"{folder} has {len(recorded)} talkers, and {least} are needed to keep train, dev and "
            "test apart. Give a folder with more, one subfolder for each talker."
        )
    chosen = [recorded[index] for index in rng.permutation(len(recorded))[:most]]

    def problem(path: Path) -> str | None:
        try:
            _read_mono(path, None)
        except AudioError as error:
            return str(error)
        return None

    problems = filter(None, map_in_threads(problem, [path for files in chosen for path in files]))
    raise_problems("Replace or remove these speech files:", list(problems))
    return [functools.partial(speech_excerpt, files) for files in chosen]


def speech_excerpt(
    files: tuple[Path, ...], utterance_seed: int, seconds: float, sample_rate_hz: int
) -> Float[np.ndarray, " sample"]:
    """A seeded excerpt of one talker's files, with a peak of 1. Short files are repeated."""
    rng = np.random.default_rng(utterance_seed)
    speech = _read_mono(files[rng.integers(len(files))], sample_rate_hz)
    samples = round(seconds * sample_rate_hz)
    speech = np.resize(speech, max(samples, len(speech)))
    # The loudest of a few excerpts is rarely a pause.
    starts = rng.integers(len(speech) - samples + 1, size=EXCERPT_CANDIDATES)
    excerpt = max((speech[start : start + samples] for start in starts), key=np.std)
    if not excerpt.any():
        excerpt = np.roll(speech, -np.abs(speech).argmax())[:samples]
    return excerpt / np.abs(excerpt).max()


@functools.lru_cache(maxsize=16)
def _read_version(path: Path, sample_rate_hz: int | None, modified_ns: int) -> np.ndarray:
    recording = read_recording(path, SECONDS_USED_PER_FILE)
    from_hz = recording.sample_rate_hz
    speech = resample(recording.waveform, from_hz, sample_rate_hz or from_hz).mean(axis=0)
    if not np.isfinite(speech).all() or not speech.any():
        raise AudioError(str(path), "no speech", "silent or non-finite")
    return speech


def _read_mono(path: Path, sample_rate_hz: int | None) -> np.ndarray:
    return _read_version(path, sample_rate_hz, path.stat().st_mtime_ns if path.exists() else 0)
