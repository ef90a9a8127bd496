"""Uncompressed audio, Vorbis and Opus, through libsndfile."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import soundfile

from cljax.data.decoders import DecoderError, Header, Sound

# libsndfile shortens a cut-off file to what is there, and says so only in its log.
SHORTFALL_IN_LOG = re.compile(
    r"^ *(?:data|SSND|Data Size|riff|Riff size) +: (\d+) \(should be (\d+)\)", re.MULTILINE
)
# Programs that write to a pipe cannot know the length, and declare about 2 or 4 GB.
UNKNOWN_LENGTH_BYTES = 0x7F000000
# The header of a NIST SPHERE file is text. libsndfile does not compare it with the file's size.
SPHERE_LENGTH = re.compile(rb"\ANIST_1A.*?\nsample_count -i (\d+)", re.DOTALL)


class _Sequential(soundfile.SoundFile):
    def seekable(self) -> bool:
        # soundfile otherwise seeks after each read, which disturbs a lossy decoder's state.
        return False


@contextmanager
def open_sound(file: BinaryIO, head: bytes, block_frames: int) -> Iterator[Sound]:
    """Opens a file that starts with `head`."""
    try:
        # libsndfile reads a descriptor faster than a Python object, and closes it even on failure.
        sound = _Sequential(os.dup(file.fileno()) if hasattr(file, "name") else file)
    except soundfile.LibsndfileError as error:
        raise DecoderError("undecodable", error.error_string.rstrip(".")) from error
    with sound:
        for declared, found in SHORTFALL_IN_LOG.findall(sound.extra_info):
            if int(found) < int(declared) < UNKNOWN_LENGTH_BYTES:
                raise DecoderError("truncated", f"{found} of {declared} audio bytes")
        if (count := SPHERE_LENGTH.match(head)) and sound.frames < int(count[1]):
            raise DecoderError("truncated", f"{sound.frames} of {int(count[1])} samples")
        header = Header(sound.channels, sound.samplerate, sound.frames / sound.samplerate)
        yield Sound(header, _blocks(sound, block_frames))


def _blocks(sound: soundfile.SoundFile, block_frames: int) -> Iterator[np.ndarray]:
    for start in range(0, sound.frames, block_frames):
        wanted = min(block_frames, sound.frames - start)
        try:
            block = sound.read(wanted, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            raise DecoderError("damaged", error.error_string.rstrip(".")) from error
        if len(block) < wanted:
            raise DecoderError("damaged", f"{start + len(block)} of {sound.frames} samples decode")
        if sound.format == "OGG" and "reports a hole" in sound.extra_info:
            raise DecoderError("damaged", "a page is missing")
        yield block
