"""Reading audio files: their headers, their samples, and those under a folder."""

import io
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from jaxtyping import Float

from cljax.data.resampling import Resampler, resample_blocks
from cljax.errors import InputError

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".sph", ".w64"),
    *(".m4a", ".aac", ".wma", ".amr", ".webm"),
)
MAX_CHANNELS = 64
MAX_HOURS = 24
MIN_RATE_HZ, MAX_RATE_HZ = 1_000, 768_000
BLOCK_FRAMES = 2**14
# libsndfile shortens a cut-off WAV or AIFF file to what is there, and says so only in its log.
SHORTFALL_IN_LOG = re.compile(r"^ ?(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
# Programs that write to a pipe cannot know the length, and declare about 2 or 4 GB.
UNKNOWN_LENGTH_BYTES = 0x7F000000


class AudioError(InputError):
    """Audio that cannot be used. `cause` is the same for all faults of one kind."""

    def __init__(self, name: str, cause: str, detail: str) -> None:
        super().__init__(f"{name}: {cause} ({detail})")
        self.cause = cause


class Header(NamedTuple):
    """What a file says of itself. The length of a compressed file may be an estimate."""

    channels: int
    sample_rate_hz: int
    seconds: float


class Recording(NamedTuple):
    """Samples as a file holds them."""

    name: str
    waveform: Float[np.ndarray, "microphone sample"]
    sample_rate_hz: int


def read_header(path: Path) -> Header:
    """A file's header. Raises `AudioError` as `read_recording` does."""
    read_recording(path, seconds=0)
    info = soundfile.info(path)
    return Header(info.channels, info.samplerate, info.duration)


def read_recording(
    file: Path | bytes, seconds: float | None = None, *, name: str | None = None
) -> Recording:
    """Reads a file, or only its first `seconds`, and checks that its end is there.

    Args:
        file: A path, or the content of a file.
        seconds: How much to read. None reads it all.
        name: What messages call the file, if not its path.

    Raises:
        AudioError: The file is missing, empty, truncated or not audio.
    """
    name = name or ("audio" if isinstance(file, bytes) else str(file))
    with _opened(file, name) as sound:
        frames = sound.frames if seconds is None else math.ceil(seconds * sound.samplerate)
        samples = sound.read(frames, dtype="float32", always_2d=True)
        if sound.format == "FLAC":  # Its header gives no size in bytes to compare with.
            sound.seek(sound.frames - 1)
            sound.read(1)
        return Recording(name, samples.T, sound.samplerate)


def read_blocks(
    path: Path, sample_rate_hz: int, resampler: Resampler = "soxr"
) -> Iterator[Float[np.ndarray, "sample microphone"]]:
    """Yields a whole file at a rate, in bounded memory. Blocks have any length, 0 included.

    Raises:
        AudioError: The file cannot be used or passes a limit, which may show at any block.
    """
    header = read_header(path)
    _check_limits(str(path), header)
    with _opened(path, str(path)) as sound:
        blocks = sound.blocks(BLOCK_FRAMES, dtype="float32", always_2d=True)
        yield from resample_blocks(blocks, header.sample_rate_hz, sample_rate_hz, resampler)


def audio_files(folder: Path) -> Iterator[str]:
    """The audio files under a folder, in a fixed order. Hidden ones are left out.

    Links are followed. A folder that several links lead to is listed once.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Allow it, or move it.")

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(AUDIO_SUFFIXES) and not name.startswith("."):
                yield f"{parent}{os.sep}{name}"


@contextmanager
def _opened(file: Path | bytes, name: str) -> Iterator[soundfile.SoundFile]:
    if not isinstance(file, bytes) and not file.is_file():
        raise AudioError(name, "missing", "no such file")
    if (len(file) if isinstance(file, bytes) else file.stat().st_size) == 0:
        raise AudioError(name, "empty", "0 bytes")
    try:
        sound = soundfile.SoundFile(io.BytesIO(file) if isinstance(file, bytes) else file)
    except soundfile.LibsndfileError as error:
        raise AudioError(name, "undecodable", error.error_string.rstrip(".")) from error
    with sound:
        shortfall = SHORTFALL_IN_LOG.search(sound.extra_info)
        if shortfall and int(shortfall[1]) < UNKNOWN_LENGTH_BYTES:
            raise AudioError(name, "truncated", f"{shortfall[2]} of {shortfall[1]} audio bytes")
        if sound.frames == 0:
            raise AudioError(name, "empty", "a header and no samples")
        try:
            yield sound
        except soundfile.LibsndfileError as error:
            detail = error.error_string.rstrip(".")
            raise AudioError(name, "truncated or damaged", detail) from error


def _check_limits(name: str, header: Header) -> None:
    if header.channels > MAX_CHANNELS:
        raise AudioError(name, "too many channels", f"{header.channels}, at most {MAX_CHANNELS}")
    if not MIN_RATE_HZ <= header.sample_rate_hz <= MAX_RATE_HZ:
        detail = f"{header.sample_rate_hz} Hz; resample it to {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz"
        raise AudioError(name, "unsupported rate", detail)
    if (hours := header.seconds / 3600) > MAX_HOURS:
        raise AudioError(name, "too long", f"{hours:.1f} hours; cut it to {MAX_HOURS} or fewer")
