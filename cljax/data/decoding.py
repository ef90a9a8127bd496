"""Reading audio files: their headers, their samples, and those under a folder."""

import io
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from jaxtyping import Float

from cljax.data.decoders import DecoderError, Header, Sound, sndfile
from cljax.data.resampling import Resampler, resample_blocks
from cljax.errors import InputError

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".sph", ".w64"),
    *(".m4a", ".aac", ".wma", ".amr", ".webm", ".weba", ".mka", ".mp4", ".m4b", ".3gp", ".oga"),
    *(".aifc", ".rf64", ".wave"),
)
MAX_CHANNELS = 64
MAX_HOURS = 24
MIN_RATE_HZ, MAX_RATE_HZ = 1_000, 768_000
BLOCK_FRAMES = 2**14
HEAD_BYTES = 1024
MAX_OGG_PAGE_BYTES = 65_307
# How the files start that libsndfile decodes. All others go to FFmpeg: libsndfile refuses valid
# FLAC files, and guesses an MP3's length, inside a WAV file too.
FOR_LIBSNDFILE = re.compile(
    rb"RIFF(?!.{4}WAVEfmt .{4}\x55\0)|RIFX|RF64|riff|FORM|\.snd|dns\.|NIST_1A"
    rb"|caff(?!.{24}(aac |opus))|OggS.{24}(\x01vorbis|OpusHead)"
    rb"|Creative Voice|\x64\xa3|.{2}\xa3\x64| paf|fap |PVF1|MATLAB|2BIT|ALawSound|.{8}\0\x02\0\0",
    re.DOTALL,
)


class AudioError(InputError):
    """Audio that cannot be used. `cause` is the same for all faults of one kind."""

    def __init__(self, name: str, cause: str, detail: str) -> None:
        super().__init__(f"{name}: {cause} ({detail})")
        self.cause = cause


class Recording(NamedTuple):
    """Samples as a file holds them."""

    name: str
    waveform: Float[np.ndarray, "microphone sample"]
    sample_rate_hz: int


def read_header(path: Path) -> Header:
    """A file's header. Raises `AudioError` as `read_recording` does."""
    with _opened(path, str(path)) as sound:
        return sound.header


def read_recording(
    file: Path | bytes, seconds: float | None = None, *, name: str | None = None
) -> Recording:
    """Reads a file, or only its first `seconds`, and checks that its end is there.

    Args:
        file: A path, or the content of a file.
        seconds: How much to read. None reads it all.
        name: What messages call the file, if not its path.

    Raises:
        AudioError: The file is missing, empty, truncated, damaged or not audio.
    """
    name = name or ("audio" if isinstance(file, bytes) else str(file))
    with _opened(file, name) as sound:
        rate_hz = sound.header.sample_rate_hz
        frames = None if seconds is None else math.ceil(seconds * rate_hz)
        samples = next(_gathered(sound.blocks, math.inf if frames is None else frames), None)
        if samples is None:
            raise DecoderError("empty", "a header and no samples")
        return Recording(name, samples[:frames].T, rate_hz)


def read_blocks(
    path: Path, sample_rate_hz: int, resampler: Resampler = "soxr"
) -> Iterator[Float[np.ndarray, "sample microphone"]]:
    """Yields a whole file at a rate, in bounded memory. Blocks have any length, 0 included.

    Raises:
        AudioError: The file cannot be used or passes a limit, which may show at any block.
    """
    with _opened(path, str(path)) as sound:
        _check_limits(str(path), sound.header)
        blocks = _gathered(sound.blocks, BLOCK_FRAMES)
        yield from resample_blocks(blocks, sound.header.sample_rate_hz, sample_rate_hz, resampler)


def audio_files(folder: Path) -> Iterator[str]:
    """The audio files under a folder, in a fixed order. Hidden ones are left out.

    Links are followed. A folder is listed once, and under its own name if it has one there.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Allow it, or move it.")

    root, seen = Path(folder).resolve(), set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = Path(parent).resolve()
        alias = real.is_relative_to(root) and real != root / Path(parent).relative_to(folder)
        hidden = alias and any(part.startswith(".") for part in real.relative_to(root).parts)
        if real in seen or (alias and not hidden):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(AUDIO_SUFFIXES) and not name.startswith("."):
                yield f"{parent}{os.sep}{name}"


@contextmanager
def _opened(file: Path | bytes, name: str) -> Iterator[Sound]:
    if not isinstance(file, bytes) and not file.is_file():
        raise AudioError(name, "missing", "no such file")
    if name.encode(errors="replace").decode() != name:  # No table of results could hold it.
        raise AudioError(name, "unreadable", "its name is not valid text; rename it")
    try:
        with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb", 0) as stream:
            if not (head := stream.read(HEAD_BYTES)):
                raise DecoderError("empty", "0 bytes")
            if head.startswith(b"OggS"):
                _check_last_ogg_page(stream, head)
            stream.seek(0)
            if FOR_LIBSNDFILE.match(head):
                opening = sndfile.open_sound(stream, head, BLOCK_FRAMES)
            else:
                from cljax.data.decoders import ffmpeg  # Large, and needless for WAV files.

                opening = ffmpeg.open_sound(stream)
            with opening as sound:
                if not sound.header.seconds:
                    raise DecoderError("empty", "a header and no samples")
                yield sound
    except DecoderError as error:
        raise AudioError(name, *error.args) from error
    except OSError as error:
        raise AudioError(name, "unreadable", error.strerror or str(error)) from error


def _check_last_ogg_page(stream: BinaryIO, head: bytes) -> None:
    """Ogg declares no length, so decoders take a cut, or a first stream's end, for the end."""
    stream.seek(max(stream.seek(0, os.SEEK_END) - MAX_OGG_PAGE_BYTES, 0))
    page = b"".join(stream.read().rpartition(b"OggS\0")[1:])
    # RFC 3533: 27 bytes of header end in a count of segments, whose sizes follow.
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise DecoderError("truncated", "its last page is incomplete")
    if page[14:18] != head[14:18]:
        raise DecoderError("undecodable", "it holds several streams: convert it to WAV")


def _gathered(blocks: Iterator[np.ndarray], frames: float) -> Iterator[np.ndarray]:
    """Joins blocks until each but the last has at least so many frames."""
    held, count = [], 0
    for block in blocks:
        held.append(block)
        if (count := count + len(block)) >= frames:
            yield np.concatenate(held)
            held, count = [], 0
    if held:
        yield np.concatenate(held)


def _check_limits(name: str, header: Header) -> None:
    if header.channels > MAX_CHANNELS:
        raise AudioError(name, "too many channels", f"{header.channels}, at most {MAX_CHANNELS}")
    if not MIN_RATE_HZ <= header.sample_rate_hz <= MAX_RATE_HZ:
        detail = f"{header.sample_rate_hz} Hz; resample it to {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz"
        raise AudioError(name, "unsupported rate", detail)
    if (hours := header.seconds / 3600) > MAX_HOURS:
        raise AudioError(name, "too long", f"{hours:.1f} hours; cut it to {MAX_HOURS} or fewer")
