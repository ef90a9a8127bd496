import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cljax.data.audio import Preprocessing
from cljax.data.resampling import resample, resample_blocks

RATES_HZ = st.sampled_from([8000, 11_025, 22_050, 44_100, 48_000])


def interpolated(waveform, from_hz, to_hz):
    """Band-limited interpolation by its definition: each output is a sum over all inputs."""
    inputs, cut_off_hz = waveform.shape[1], 0.99 * min(from_hz, to_hz) / 2
    outputs = math.ceil(inputs * to_hz / from_hz)
    lag_seconds = np.arange(outputs) / to_hz - np.arange(inputs)[:, None] / from_hz
    half_width_seconds = 6 / (2 * cut_off_hz)
    hann = 0.5 + 0.5 * np.cos(np.pi * np.clip(lag_seconds / half_width_seconds, -1, 1))
    return waveform @ (2 * cut_off_hz / from_hz * np.sinc(2 * cut_off_hz * lag_seconds) * hann)


@given(RATES_HZ, st.integers(1, 700))
def test_sinc_is_the_windowed_interpolation(from_hz, samples):
    waveform = np.random.default_rng(samples).uniform(-1, 1, (2, samples)).astype(np.float32)
    found = resample(waveform, from_hz, 16_000, "sinc")
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, interpolated(waveform, from_hz, 16_000), atol=2e-6)


@pytest.mark.parametrize(("tone_hz", "gain_db"), [(1000, 0), (7900, -6)])
def test_sinc_has_the_authors_response(tone_hz, gain_db):
    tone = np.sin(2 * np.pi * tone_hz * np.arange(44_100) / 44_100)
    found = resample(tone[None], 44_100, 16_000, "sinc")[0, 800:-800]
    assert 20 * np.log10(found.std() / tone.std()) == pytest.approx(gain_db, abs=0.2)


@given(RATES_HZ, st.integers(1, 3000), st.integers(1, 9), st.sampled_from(["soxr", "sinc"]))
def test_blocks_give_what_the_whole_does(from_hz, samples, blocks, resampler):
    sound = np.random.default_rng(samples).uniform(-1, 1, (samples, 2)).astype(np.float32)
    found = resample_blocks(np.array_split(sound, blocks), from_hz, 16_000, resampler)
    whole = resample(sound.T, from_hz, 16_000, resampler)
    np.testing.assert_array_equal(np.concatenate(list(found)).T, whole)


def test_a_stored_description_without_a_resampler_means_soxr():
    assert "resampler" not in Preprocessing().describe()
    assert Preprocessing(**Preprocessing(resampler="sinc").describe()).resampler == "sinc"
