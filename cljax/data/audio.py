"""From an audio file to the fixed-size waveform that a model takes."""

import io
import math
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import soundfile
import soxr
from jaxtyping import Float

from cljax.errors import InputError

SILENT_PEAK = 1e-8
VARIANCE_FLOOR = 1e-7
# Reading this far past the crop keeps the resampler's edge effect out of it.
RESAMPLER_MARGIN_SECONDS = 0.05
# libsndfile shortens a cut-off WAV or AIFF file to what is there, and says so only in its log.
SHORTFALL_IN_LOG = re.compile(r"^ ?(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
# Programs that write to a pipe cannot know the length, and declare about 2 or 4 GB.
UNKNOWN_LENGTH_BYTES = 0x7F000000


@dataclass(frozen=True)
class Preprocessing:
    """How a recording becomes a model's input.

    Attributes:
        sample_rate_hz: The rate to resample to.
        samples: How many samples to keep, from the start.
        microphones: The channel count that audio must have, or None to mix down to mono.
        pad: Fill a short clip with zeros, or repeat it end to end.
        normalise: Divide by the peak, or scale to zero mean and unit variance. Either is
            taken over all microphones together, which keeps their level differences.
        fit_channels: Take any channel count: keep the first `microphones`, and add silent
            channels after a recording that has fewer.
    """

    sample_rate_hz: int = 16_000
    samples: int = 16_000
    microphones: int | None = None
    pad: Literal["zero", "repeat"] = "zero"
    normalise: Literal["peak", "standard"] = "peak"
    fit_channels: bool = False

    def __post_init__(self) -> None:
        if self.sample_rate_hz < 1 or self.samples < 2 or self.shape[0] < 1:
            raise InputError(f"{self}: give a positive rate and microphone count, and 2+ samples.")
        if self.pad not in ("zero", "repeat") or self.normalise not in ("peak", "standard"):
            raise InputError(f"{self}: pad is zero or repeat, and normalise is peak or standard.")

    def describe(self) -> dict[str, Any]:
        """The constructor's arguments, for fingerprints. `fit_channels` counts only when set."""
        settings = asdict(self)
        if not self.fit_channels:
            del settings["fit_channels"]
        return settings

    @property
    def shape(self) -> tuple[int, int]:
        """The microphones and samples of one prepared waveform."""
        return 1 if self.microphones is None else self.microphones, self.samples

    @property
    def seconds_to_read(self) -> float:
        """How much of a file's start decides the prepared waveform."""
        return self.samples / self.sample_rate_hz + RESAMPLER_MARGIN_SECONDS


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


def check_channels(name: str, channels: int, expected: int | None) -> None:
    """Raises `AudioError` if a channel count is expected, and this is another."""
    if expected not in (None, channels):
        raise AudioError(name, "wrong channel count", f"{channels}, expected {expected}")


def prepare(
    waveforms: Float[np.ndarray, "*batch microphone sample"],
    preprocessing: Preprocessing,
    *,
    name: str = "waveforms",
) -> Float[np.ndarray, "*batch kept_microphone kept_sample"]:
    """Crops, pads and normalises waveforms that are already at the model's rate.

    Raises:
        AudioError: They are empty or not finite, or have the wrong number of channels.
    """
    waveforms = np.asarray(waveforms)
    if waveforms.ndim < 2 or 0 in waveforms.shape[-2:]:
        raise AudioError(name, "no samples", f"shape {waveforms.shape}, not [microphone, sample]")
    if not preprocessing.fit_channels:
        check_channels(name, waveforms.shape[-2], preprocessing.microphones)
    kept = waveforms[..., : preprocessing.microphones, : preprocessing.samples]
    clips = kept.astype(np.float64, order="C")
    if not np.isfinite(clips).all():
        raise AudioError(name, "non-finite samples", "NaN or infinity")
    if preprocessing.microphones is None:
        clips = clips.mean(axis=-2, keepdims=True)

    if missing := preprocessing.samples - clips.shape[-1]:
        widths = [(0, 0)] * (clips.ndim - 1) + [(0, missing)]
        repeat = preprocessing.pad == "repeat"
        clips = np.pad(clips, widths, "wrap") if repeat else np.pad(clips, widths)

    clip_axes = (-2, -1)
    if preprocessing.normalise == "peak":
        peak = np.maximum(clips.max(clip_axes, keepdims=True), -clips.min(clip_axes, keepdims=True))
        clips /= np.where(peak < SILENT_PEAK, 1.0, peak)
    else:
        clips -= clips.mean(axis=clip_axes, keepdims=True)
        clips /= np.sqrt(clips.var(axis=clip_axes, ddof=1, keepdims=True) + VARIANCE_FLOOR)
    prepared = np.zeros((*clips.shape[:-2], *preprocessing.shape), np.float32)
    prepared[..., : clips.shape[-2], :] = clips
    return prepared


def read_recording(
    file: Path | bytes, seconds: float | None = None, *, name: str | None = None
) -> Recording:
    """Reads a file, or only its first `seconds`, and checks that its end is there.

    Args:
        file: A path, or the content of a file, in any format that libsndfile reads.
        seconds: How much to read. None reads it all.
        name: What messages call the file, if not its path.

    Raises:
        AudioError: The file is missing, empty, truncated or not audio.
    """
    if isinstance(file, bytes):
        name, size = name or "audio", len(file)
    else:
        name = name or str(file)
        if not file.is_file():
            raise AudioError(name, "missing", "no such file")
        size = file.stat().st_size
    if size == 0:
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
        frames = sound.frames if seconds is None else math.ceil(seconds * sound.samplerate)
        try:
            samples = sound.read(frames, dtype="float32", always_2d=True)
            if sound.format == "FLAC":  # Its header gives no size in bytes to compare with.
                sound.seek(sound.frames - 1)
                sound.read(1)
        except soundfile.LibsndfileError as error:
            raise AudioError(
                name, "truncated or damaged", error.error_string.rstrip(".")
            ) from error
        return Recording(name, samples.T, sound.samplerate)


def resample(recording: Recording, sample_rate_hz: int) -> Float[np.ndarray, "microphone sample"]:
    """The recording's waveform at another rate."""
    if recording.sample_rate_hz == sample_rate_hz:
        return recording.waveform
    return soxr.resample(recording.waveform.T, recording.sample_rate_hz, sample_rate_hz).T


def prepare_recording(
    recording: Recording, preprocessing: Preprocessing
) -> Float[np.ndarray, "microphone sample"]:
    """Resamples a recording, then applies `prepare`."""
    waveform = resample(recording, preprocessing.sample_rate_hz)
    return prepare(waveform, preprocessing, name=recording.name)


def decode(
    path: Path | str, preprocessing: Preprocessing
) -> Float[np.ndarray, "microphone sample"]:
    """The model input for one audio file. Raises `AudioError` if it cannot be used."""
    recording = read_recording(Path(path), preprocessing.seconds_to_read)
    return prepare_recording(recording, preprocessing)
