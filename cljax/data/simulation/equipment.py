"""Microphone arrays, recorders and loudspeakers, under ReMASC's codes.

Array shapes are the real ones. The frequency responses are invented, typical of each kind of
device, and not measurements of the products that ReMASC used.
"""

import functools
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import signal


def _line(microphones: int, spacing_m: float) -> np.ndarray:
    return np.outer([spacing_m, 0, 0], np.arange(microphones) - (microphones - 1) / 2)


def _circle_of_six(diameter_m: float) -> np.ndarray:
    angles = np.arange(6) * np.pi / 3
    return diameter_m / 2 * np.stack([np.cos(angles), np.sin(angles), np.zeros(6)])


ARRAY_OFFSETS_M: dict[int, Float[np.ndarray, "xyz microphone"]] = {
    1: _line(2, 0.06),
    2: _line(4, 0.05),
    3: _circle_of_six(0.093),
    4: np.column_stack([_circle_of_six(0.075), np.zeros(3)]),
}
DEVICE_RATES_HZ = {1: 44_100, 2: 44_100, 3: 44_100, 4: 16_000}


@dataclass(frozen=True)
class Response:
    """A band-pass frequency response with resonances.

    Attributes:
        band_hz: The low and the high cut-off.
        order: The Butterworth order of both slopes, each worth 6 dB an octave.
        resonances: The centre in Hz and the gain in dB of peaks and dips about an octave wide.
    """

    band_hz: tuple[float, float]
    order: int
    resonances: tuple[tuple[float, float], ...] = ()

    def apply(self, waveform: np.ndarray, sample_rate_hz: int) -> np.ndarray:
        return signal.sosfilt(_filter_sections(self, sample_rate_hz), waveform)


@functools.cache
def _filter_sections(response: Response, sample_rate_hz: int) -> np.ndarray:
    sections = [
        signal.butter(response.order, cutoff_hz, kind, fs=sample_rate_hz, output="sos")
        for cutoff_hz, kind in zip(response.band_hz, ("highpass", "lowpass"), strict=True)
        if cutoff_hz < sample_rate_hz / 2
    ]
    for centre_hz, gain_db in response.resonances:
        # The input plus a multiple of its band-passed self has exactly this gain at the centre.
        band, poles = signal.iirpeak(centre_hz, Q=1.5, fs=sample_rate_hz)
        sections.append(np.append(poles + (10 ** (gain_db / 20) - 1) * band, poles))
    return np.vstack(sections)


@dataclass(frozen=True)
class Loudspeaker:
    """A playback device.

    Attributes:
        response: Its response straight ahead.
        beaming_hz: Where it turns from omnidirectional to cardioid: lower for a larger driver.
        drive: How far a full-scale signal goes into tanh saturation.
    """

    response: Response
    beaming_hz: float
    drive: float


@dataclass(frozen=True)
class Recorder:
    """The device with which an attacker captured the speech."""

    response: Response
    snr_db: float


MOUTH_BEAMING_HZ = 2000.0
LOUDSPEAKERS = {
    1: Loudspeaker(Response((600, 9000), 2, ((3000, 8),)), 5000, 1.3),  # headphone, held open
    2: Loudspeaker(Response((750, 10000), 4, ((1200, 5), (4500, 8))), 7000, 1.3),  # pocket player
    3: Loudspeaker(Response((280, 6000), 4, ((400, 5), (2200, 7))), 1200, 1.2),  # small portable
    4: Loudspeaker(Response((160, 5500), 4, ((220, 6), (1500, -9))), 800, 0.4),  # larger portable
    5: Loudspeaker(Response((50, 3000), 2, ((130, 4), (900, -6))), 500, 0.3),  # in a car door
    6: Loudspeaker(Response((45, 20000), 2, ((2500, -1.5),)), 1500, 0.1),  # studio monitor
    7: Loudspeaker(Response((350, 12000), 3, ((1000, 4), (6000, -5))), 4000, 0.8),  # laptop
    8: Loudspeaker(Response((70, 15000), 4, ((110, 4), (5000, 3))), 8000, 0.6),  # smart speaker
    9: Loudspeaker(Response((450, 4500), 4, ((1000, 6), (2000, 6))), 700, 2.0),  # horn
    10: Loudspeaker(Response((110, 13000), 2, ((300, 4), (3500, -6))), 2000, 0.4),  # television
}
RECORDERS = {
    1: Recorder(Response((40, 20000), 2), 50),  # field recorder
    2: Recorder(Response((180, 7500), 2, ((4000, 4),)), 38),  # pocket player
    4: Recorder(Response((20, 20000), 1, ((6000, 2),)), 65),  # studio microphone
    5: Recorder(Response((300, 3400), 6), 32),  # telephone line
}
REMASC_LOUDSPEAKERS, REMASC_RECORDERS = (1, 2, 3, 4, 5), (1, 2)
"""The other codes are for kinds that ReMASC lacks, on which nothing here was developed."""
