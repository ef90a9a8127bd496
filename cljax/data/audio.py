"""From an audio file to the fixed-size waveform that a model takes."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import Float

from cljax.data import speech
from cljax.data.decoding import AudioError, Recording, read_recording
from cljax.data.resampling import Resampler, resample
from cljax.errors import InputError

SILENT_PEAK = 1e-8
VARIANCE_FLOOR = 1e-7
# Reading this far past the crop keeps the resampler's edge effect out of it.
RESAMPLER_MARGIN_SECONDS = 0.05
# Descriptions that were stored before these settings existed mean these values.
_IMPLIED = {"fit_channels": False, "resampler": "soxr", "speech": False}
_NORMALISATIONS = "peak", "standard", "none"
NO_SPEECH = "too little speech"


@dataclass(frozen=True)
class Preprocessing:
    """How a recording becomes a model's input.

    Attributes:
        sample_rate_hz: The rate to resample to.
        samples: How many samples to keep, from the start.
        microphones: The channel count that audio must have, or None to mix down to mono.
        pad: Fill a short clip with zeros, or repeat it end to end.
        normalise: Divide by the peak, scale to zero mean and unit variance, or do neither.
            All microphones are taken together, which keeps their level differences.
        fit_channels: Take any channel count: keep the first `microphones`, and add silent
            channels after a recording that has fewer.
        resampler: soxr, or the short windowed sinc that the ReMASC authors' programs use.
        speech: Keep only the speech, whatever its level and offset.
            The papers take each recording's start as it is.
    """

    sample_rate_hz: int = 16_000
    samples: int = 16_000
    microphones: int | None = None
    pad: Literal["zero", "repeat"] = "zero"
    normalise: Literal["peak", "standard", "none"] = "peak"
    fit_channels: bool = False
    resampler: Resampler = "soxr"
    speech: bool = False

    def __post_init__(self) -> None:
        if self.sample_rate_hz < 1 or self.samples < 2 or self.shape[0] < 1:
            raise InputError(f"{self}: give a positive rate and microphone count, and 2+ samples.")
        if self.pad not in ("zero", "repeat") or self.normalise not in _NORMALISATIONS:
            raise InputError(
                f"{self}: pad is zero or repeat, and normalise peak, standard or none."
            )
        if self.resampler not in get_args(Resampler):
            raise InputError(f"{self}: resampler is soxr or sinc.")
        if self.speech and not self.holds_speech:
            raise InputError(f"{self}: speech needs 16 kHz, and {speech.MIN_SAMPLES}+ samples.")

    def describe(self) -> dict[str, Any]:
        """The constructor's arguments, for fingerprints, less those with their implied value."""
        return dict(item for item in asdict(self).items() if item not in _IMPLIED.items())

    @property
    def shape(self) -> tuple[int, int]:
        """The microphones and samples of one prepared waveform."""
        return 1 if self.microphones is None else self.microphones, self.samples

    def heard_part(self, channels: int) -> str:
        """For messages: what a model hears of a recording with so many channels."""
        kept = self.microphones or channels
        return "it" if kept >= channels else f"the first {kept} of its {channels} channels"

    @property
    def remarks(self) -> tuple[str, ...]:
        """What someone who uses such a model on their own recordings must know."""
        remark = (
            "This model was trained on the start of each file as it is, and keeps to that, so "
            "silence or an offset can sway it. One that you train from scratch hears only speech."
        )
        return (remark,) * (self.holds_speech and not self.speech)

    @property
    def holds_speech(self) -> bool:
        """Whether speech can be told from other sound in a clip of this rate and length."""
        return self.sample_rate_hz == speech.RATE_HZ and self.samples >= speech.MIN_SAMPLES

    @property
    def seconds_to_read(self) -> float:
        """How much of a file's start fills a clip."""
        return self.samples / self.sample_rate_hz + RESAMPLER_MARGIN_SECONDS


class Window(NamedTuple):
    """A prepared clip, and what it was made from.

    Attributes:
        start_seconds: With `end_seconds`, the part of the recording that it spans.
        speech_samples: How much of it is speech, before any padding.
        power: Its variance in the recording.
        channels: How many the recording has.
    """

    clip: Float[np.ndarray, "microphone sample"]
    start_seconds: float
    end_seconds: float
    speech_samples: int
    power: float
    channels: int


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

    prepared = np.zeros((*clips.shape[:-2], *preprocessing.shape), np.float32)
    prepared[..., : clips.shape[-2], :] = normalised(clips, preprocessing)
    return prepared


def normalised(clips: Any, preprocessing: Preprocessing) -> Any:
    """The last step of `prepare`, for NumPy's arrays or inside a JAX program."""
    numpy, over = clips.__array_namespace__(), {"axis": (-2, -1), "keepdims": True}
    if preprocessing.normalise == "peak":
        peak = numpy.maximum(clips.max(**over), -clips.min(**over))
        return clips / numpy.where(peak < SILENT_PEAK, 1.0, peak)
    if preprocessing.normalise == "standard":
        clips = clips - clips.mean(**over)
        return clips / numpy.sqrt(clips.var(ddof=1, **over) + VARIANCE_FLOOR)
    return clips


def windows(
    blocks: Iterable[Float[np.ndarray, "sample microphone"]],
    preprocessing: Preprocessing,
    *,
    name: str = "waveforms",
    remember: bool = False,
) -> Iterator[Window]:
    """Covers a recording at the model's rate, or only its speech, with consecutive clips.

    The last one ends where the recording or its speech does, and so may overlap the one before.
    A clip is padded only if it is the only one. `remember` is that of `speech.mark`.

    Raises:
        AudioError: As `prepare` does, or there is too little speech.
    """
    microphones, rate_hz = preprocessing.microphones, preprocessing.sample_rate_hz

    def checked(block: np.ndarray) -> np.ndarray:
        if not preprocessing.fit_channels:
            check_channels(name, block.shape[1], microphones)
        if not np.isfinite(block[:, :microphones]).all():
            raise AudioError(name, "non-finite samples", "NaN or infinity")
        return block

    def window(sound: speech.Sound) -> Window:
        kept = sound.samples.T[:microphones].astype(np.float64, order="C")
        kept = kept if microphones else speech.mix_down(kept)
        centred = kept - kept.mean(axis=1, keepdims=True)
        power = float(np.einsum("ms,ms->", centred, centred)) / centred.size
        if preprocessing.speech:
            kept = centred / (np.sqrt(power) or 1.0)
        start, end = sound.places[0] / rate_hz, (sound.places[-1] + 1) / rate_hz
        spoken, channels = np.count_nonzero(sound.spoken), sound.samples.shape[1]
        clip = prepare(kept, preprocessing, name=name)
        return Window(clip, float(start), float(end), int(spoken), power, channels)

    size, held, covered = preprocessing.samples, None, 0
    marked = speech.mark(map(checked, blocks), microphones, preprocessing.holds_speech, remember)
    for sound in marked:
        if preprocessing.speech and not sound.spoken.all():
            sound = sound.where(sound.spoken)
        held = sound if held is None else held.then(sound)
        while len(held.places) - covered >= size:
            held, covered = held.part(covered, None), size
            yield window(held.part(0, size))
    if held is None:
        raise AudioError(name, "empty", "no samples at the model's rate")
    if preprocessing.speech and len(held.places) < speech.MIN_SAMPLES:
        found, needed = len(held.places) / rate_hz, speech.MIN_SAMPLES / rate_hz
        where = preprocessing.heard_part(held.samples.shape[1])
        raise AudioError(name, NO_SPEECH, f"{found:.2f} s in {where}, and it takes {needed:g} s")
    if len(held.places) > covered:
        yield window(held.part(-size, None))


def read_input(
    file: Path | bytes, preprocessing: Preprocessing, *, name: str | None = None
) -> tuple[Recording, Float[np.ndarray, "microphone sample"]]:
    """The start of a file, long enough to hold its first window, and that window's clip.

    Raises:
        AudioError: The file cannot be used.
    """
    seconds = preprocessing.seconds_to_read * (4 if preprocessing.speech else 1)
    while True:
        recording = read_recording(file, seconds, name=name)
        rates_hz = recording.sample_rate_hz, preprocessing.sample_rate_hz
        waveform = resample(recording.waveform, *rates_hz, preprocessing.resampler)
        if not preprocessing.speech:
            return recording, prepare(waveform, preprocessing, name=recording.name)
        whole = recording.waveform.shape[1] < seconds * recording.sample_rate_hz
        if not whole:
            sound = waveform.shape[1] - round(RESAMPLER_MARGIN_SECONDS * speech.RATE_HZ)
            waveform = waveform[:, : sound - sound % speech.FRAME_SAMPLES]
        try:
            # A run reads each file to check it, to cache it, and for each of its views.
            first = next(windows([waveform.T], preprocessing, name=recording.name, remember=True))
            if whole or first.speech_samples == preprocessing.samples:
                return recording, first.clip
        except AudioError as error:
            if whole or error.cause != NO_SPEECH:
                raise
        seconds *= 4


def decode(
    path: Path | str, preprocessing: Preprocessing
) -> Float[np.ndarray, "microphone sample"]:
    """The model input for one audio file. Raises `AudioError` if it cannot be used."""
    return read_input(Path(path), preprocessing)[1]
