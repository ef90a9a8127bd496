import jax
import numpy as np
import pytest
from scipy import signal

from cljax.models.beamformer import frame_spectra
from cljax.models.modulations import BANDS, RATES, SCALES, STATISTICS, modulation_statistics

NOISE = np.random.default_rng(0).normal(size=32_000).astype(np.float32)


def statistics(*waveforms):
    found = jax.jit(modulation_statistics)(np.float32(waveforms))
    return np.reshape(found, (len(waveforms), -1, BANDS, RATES, SCALES))


def test_frames_of_several_hops_are_scipys():
    transform = signal.ShortTimeFFT.from_window("hann", 1, 64, 48, phase_shift=None)
    expected = transform.stft(NOISE[:1000], p0=0, p1=63, padding="even").T
    found = frame_spectra(NOISE[None, None, :1000], 64, 4)[0, 0]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_gain_and_a_fixed_colouring_barely_count():
    plain, loud, coloured = statistics(NOISE, 30 * NOISE, signal.lfilter([1, -0.5], 1, NOISE))
    np.testing.assert_allclose(loud, plain, atol=1e-3)
    assert np.median(abs(coloured - plain)) < 0.05


def test_a_faster_tremolo_shows_at_a_higher_rate():
    seconds = np.arange(len(NOISE)) / 16_000
    shaken = [NOISE * np.exp(np.sin(2 * np.pi * hz * seconds)) for hz in (3, 10, 50)]
    plain, *others = statistics(NOISE, *shaken)[:, 0, :, :, 0]
    # The shortest frames have 1,000 rates, 0.5 Hz apart.
    expected = [
        np.searchsorted(np.geomspace(2, 1002, RATES + 1), 2 * hz + 1) - 1 for hz in (3, 10, 50)
    ]
    assert (np.array(others) - plain).argmax(2).tolist() == [[rate] * BANDS for rate in expected]


@pytest.mark.parametrize("samples", [400, 8000])
def test_any_length_and_silence_give_as_many_finite_values(samples):
    found = statistics(NOISE[:samples], np.zeros(samples))
    assert found.size == 2 * STATISTICS and np.isfinite(found).all()
