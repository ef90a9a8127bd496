"""From an audio file to the fixed-size waveform that a model takes."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from jaxtyping import Float

from cljax.data.decoding import AudioError, Recording, read_recording
from cljax.data.resampling import Resampler, resample
from cljax.errors import InputError

SILENT_PEAK = 1e-8
VARIANCE_FLOOR = 1e-7
# Reading this far past the crop keeps the resampler's edge effect out of it.
RESAMPLER_MARGIN_SECONDS = 0.05
# Descriptions that were stored before these settings existed mean these values.
_IMPLIED = {"fit_channels": False, "resampler": "soxr"}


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
        resampler: soxr, or the short windowed sinc that the ReMASC authors' programs use.
    """

    sample_rate_hz: int = 16_000
    samples: int = 16_000
    microphones: int | None = None
    pad: Literal["zero", "repeat"] = "zero"
    normalise: Literal["peak", "standard"] = "peak"
    fit_channels: bool = False
    resampler: Resampler = "soxr"

    def __post_init__(self) -> None:
        if self.sample_rate_hz < 1 or self.samples < 2 or self.shape[0] < 1:
            raise InputError(f"{self}: give a positive rate and microphone count, and 2+ samples.")
        if self.pad not in ("zero", "repeat") or self.normalise not in ("peak", "standard"):
            raise InputError(f"{self}: pad is zero or repeat, and normalise is peak or standard.")
        if self.resampler not in get_args(Resampler):
            raise InputError(f"{self}: resampler is soxr or sinc.")

    def describe(self) -> dict[str, Any]:
        """The constructor's arguments, for fingerprints, less those with their implied value."""
        return dict(item for item in asdict(self).items() if item not in _IMPLIED.items())

    @property
    def shape(self) -> tuple[int, int]:
        """The microphones and samples of one prepared waveform."""
        return 1 if self.microphones is None else self.microphones, self.samples

    @property
    def seconds_to_read(self) -> float:
        """How much of a file's start decides the prepared waveform."""
        return self.samples / self.sample_rate_hz + RESAMPLER_MARGIN_SECONDS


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


def prepare_recording(
    recording: Recording, preprocessing: Preprocessing
) -> Float[np.ndarray, "microphone sample"]:
    """Resamples a recording, then applies `prepare`."""
    rates_hz = recording.sample_rate_hz, preprocessing.sample_rate_hz
    waveform = resample(recording.waveform, *rates_hz, preprocessing.resampler)
    return prepare(waveform, preprocessing, name=recording.name)


def decode(
    path: Path | str, preprocessing: Preprocessing
) -> Float[np.ndarray, "microphone sample"]:
    """The model input for one audio file. Raises `AudioError` if it cannot be used."""
    recording = read_recording(Path(path), preprocessing.seconds_to_read)
    return prepare_recording(recording, preprocessing)
