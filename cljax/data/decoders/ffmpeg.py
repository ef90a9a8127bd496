"""FLAC, MP3, AAC, MP4 and WebM, through FFmpeg's libraries."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from cljax.data.decoders import DecoderError, Header, Sound

# Some other formats, such as playlists, make FFmpeg open further files or addresses.
CONTAINERS = "flac,mp3,aac,mov,matroska,ogg,wav,caf,amr"
# The packets of lossy audio end only near the length that its container declares.
LENGTH_TOLERANCE_SECONDS = 0.1
# FFmpeg cannot seek in a FLAC file of fewer frames.
FLAC_FRAMES_TO_SEEK = 3


@contextmanager
def open_sound(file: BinaryIO) -> Iterator[Sound]:
    """Opens a file's first audio stream. A cut-off FLAC file may raise only on leaving."""
    with _open(file) as container:
        codec = container.streams.audio[0].cctx
        if samples := _flac_samples(container):
            header = Header(codec.channels, codec.sample_rate, samples / codec.sample_rate)
            blocks = _blocks(container, header)
            yield Sound(header, blocks)
            _check_flac_end(container, blocks, samples)
            return
        header = Header(codec.channels, codec.sample_rate, _seconds_if_whole(container))
    with _open(file) as container:
        yield Sound(header, _blocks(container, header))


class _Nameless:
    """Keeps a file's suffix from swaying FFmpeg's choice of format."""

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


@contextmanager
def _open(file: BinaryIO) -> Iterator[InputContainer]:
    file.seek(0)
    known = "flac" if file.read(4) == b"fLaC" else None  # Probing takes as long as a short file.
    file.seek(0)
    try:
        container = av.open(_Nameless(file), "r", known, {"format_whitelist": CONTAINERS})
    except av.FFmpegError as error:
        detail = "not audio in a known format, or cut off: restore it, or convert it to WAV"
        raise DecoderError("undecodable", detail) from error
    with container:
        codec = container.streams.audio[0].cctx if container.streams.audio else None
        if codec is None or not codec.sample_rate:
            raise DecoderError("undecodable", "it has no audio in a known format")
        if codec.name == "flac":
            codec.options = {"err_detect": "crccheck+explode"}
        try:
            yield container
        except av.FFmpegError as error:
            raise DecoderError("truncated or damaged", "part of it does not decode") from error


def _flac_samples(container: InputContainer) -> int | None:
    """The exact length that a FLAC file declares, unless it was written to a pipe."""
    return container.streams.audio[0].duration if container.format.name == "flac" else None


def _check_flac_end(container: InputContainer, rest: Iterator[np.ndarray], samples: int) -> None:
    """Seeks, because finding all of a FLAC file's packets takes as long as decoding them."""
    stream = container.streams.audio[0]
    longest_frame = int.from_bytes((stream.cctx.extradata or b"")[2:4])
    if samples <= FLAC_FRAMES_TO_SEEK * longest_frame:
        deque(rest, maxlen=0)
    elif next(rest, None) is not None:
        container.seek(samples - 1, stream=stream)
        ends = [(frame.pts or 0) + frame.samples for frame in container.decode(stream)]
        if (found := max(ends, default=0)) < samples:
            raise DecoderError("truncated", f"{found} of {samples} samples")


def _seconds_if_whole(container: InputContainer) -> float:
    stream = container.streams.audio[0]
    heard = reached = 0.0
    for packet in container.demux():
        if packet.is_corrupt:
            raise DecoderError("truncated or damaged", f"a packet at {reached:.2f} s is incomplete")
        seconds = float((packet.duration or 0) * packet.time_base)
        reached = max(reached, float((packet.pts or 0) * packet.time_base) + seconds)
        heard += seconds * (packet.stream_index == stream.index)
    if container.duration and container.duration_estimation_method != "bitrate":
        declared = container.duration / av.time_base
        if reached < declared - LENGTH_TOLERANCE_SECONDS:
            raise DecoderError("truncated or damaged", f"{reached:.2f} of {declared:.2f} s")
    return heard


def _blocks(container: InputContainer, header: Header) -> Iterator[np.ndarray]:
    done = 0
    for packet in _audio_packets(container):
        for frame in packet.decode():
            if (frame.layout.nb_channels, frame.sample_rate) != header[:2]:
                detail = f"its channels or rate change at {done / header.sample_rate_hz:.2f} s"
                raise DecoderError("damaged", detail)
            done += frame.samples
            yield _samples(frame)
    if done < (samples := _flac_samples(container) or 0):
        raise DecoderError("truncated or damaged", f"{done} of {samples} samples decode")


def _audio_packets(container: InputContainer) -> Iterator[av.Packet[av.AudioStream]]:
    """Leaves out the tags that follow an MP3's audio, or lie between two that were joined."""
    is_mp3, stray = container.format.name == "mp3", None
    for packet in container.demux(container.streams.audio[0]):
        if stray is not None and packet.size:
            yield stray  # It was not the last, and so it is damage.
            stray = None
        start = bytes(packet)[:3] if is_mp3 else b""
        if not start or start[0] == 0xFF:
            yield packet
        elif start != b"ID3":
            stray = packet


def _samples(frame: av.AudioFrame) -> np.ndarray:
    stored = frame.to_ndarray()
    stored = stored.T if frame.format.is_planar else stored.reshape(frame.samples, -1)
    samples = stored.astype(np.float32, order="C")
    if stored.dtype.kind != "f":
        samples /= 2.0 ** (8 * stored.itemsize - 1)
    return samples - 1 if stored.dtype.kind == "u" else samples
