"""Covering a recording of any length with clips of the model's length, a block at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from jaxtyping import Float

from cljax.data.audio import AudioError, Preprocessing, prepare, prepare_recording, read_recording
from cljax.data.survey import MAX_CHANNELS

MAX_HOURS = 24
MIN_RATE_HZ, MAX_RATE_HZ = 1_000, 768_000
BLOCK_FRAMES = 2**14


class Window(NamedTuple):
    """A prepared clip, with the mean square and the channel count that it had in its file."""

    clip: Float[np.ndarray, "microphone sample"]
    power: float
    channels: int


def first_window(path: Path, preprocessing: Preprocessing) -> Window:
    """The clip that training takes from a file. It stands alone, so its power is 1."""
    recording = read_recording(path, preprocessing.seconds_to_read)
    return Window(prepare_recording(recording, preprocessing), 1.0, len(recording.waveform))


def windows(path: Path, preprocessing: Preprocessing) -> Iterator[Window]:
    """Yields consecutive clips, each prepared as a training clip is.

    The last one ends where the recording does, and so may overlap the one before. Only a
    recording shorter than one clip is padded.

    Raises:
        AudioError: The file cannot be used, or passes a limit.
    """

    def prepared(samples: np.ndarray) -> Window:
        clip = prepare(samples.T, preprocessing, name=str(path))
        kept = samples[:, : preprocessing.microphones]
        return Window(clip, float(np.einsum("sm,sm->", kept, kept)) / kept.size, samples.shape[1])

    size, held, covered = preprocessing.samples, None, 0
    for block in _blocks(path, preprocessing.sample_rate_hz):
        held = block if held is None else np.concatenate([held, block])
        while len(held) - covered >= size:
            held, covered = held[covered:], size
            yield prepared(held[:size])
    if held is None or len(held) == 0:
        raise AudioError(str(path), "empty", "no samples at the model's rate")
    if len(held) > covered:
        yield prepared(held[-size:])


def _blocks(path: Path, sample_rate_hz: int) -> Iterator[Float[np.ndarray, "sample microphone"]]:
    read_recording(path, seconds=0)  # For its checks that the file is audio, and whole.
    with soundfile.SoundFile(path) as sound:
        _check_limits(str(path), sound)
        stream = None
        if sound.samplerate != sample_rate_hz:
            stream = soxr.ResampleStream(sound.samplerate, sample_rate_hz, sound.channels)
        last = False
        while not last:
            try:
                block = sound.read(BLOCK_FRAMES, dtype="float32", always_2d=True)
            except soundfile.LibsndfileError as error:
                raise AudioError(str(path), "damaged", error.error_string.rstrip(".")) from error
            last = len(block) < BLOCK_FRAMES
            yield stream.resample_chunk(block, last) if stream else block


def _check_limits(name: str, sound: soundfile.SoundFile) -> None:
    if sound.channels > MAX_CHANNELS:
        raise AudioError(name, "too many channels", f"{sound.channels}, at most {MAX_CHANNELS}")
    if not MIN_RATE_HZ <= sound.samplerate <= MAX_RATE_HZ:
        detail = f"{sound.samplerate} Hz; resample it to {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz"
        raise AudioError(name, "unsupported rate", detail)
    if (hours := sound.frames / sound.samplerate / 3600) > MAX_HOURS:
        raise AudioError(name, "too long", f"{hours:.1f} hours; cut it to {MAX_HOURS} or fewer")
