import dataclasses

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from cljax.data.audio import Preprocessing, decode, prepare
from cljax.errors import InputError

STEREO = Preprocessing(samples=4000, microphones=2)


def noise(frames, channels=2):
    return np.random.default_rng(0).uniform(-0.5, 0.5, (frames, channels)).astype(np.float32)


def test_peak_is_shared_by_microphones_and_taken_after_the_crop():
    waveform = np.array([[1.0, -2.0, 9.0], [0.5, 4.0, 9.0]])
    prepared = prepare(waveform, Preprocessing(samples=2, microphones=2))
    np.testing.assert_array_equal(prepared, [[0.25, -0.5], [0.125, 1.0]])


def test_near_silence_is_padded_and_not_amplified():
    prepared = prepare(np.full((1, 2), 1e-9), Preprocessing(samples=3, microphones=1))
    np.testing.assert_allclose(prepared, [[1e-9, 1e-9, 0]])


@given(st.integers(1, 40), st.integers(2, 40))
def test_mixing_repeating_and_standardising_follow_their_definition(length, samples):
    batch = np.random.default_rng(length).normal(size=(3, 2, length))
    prepared = prepare(batch, Preprocessing(samples=samples, pad="repeat", normalise="standard"))
    for waveform, result in zip(batch, prepared, strict=True):
        clip = np.tile((waveform[0] + waveform[1]) / 2, samples)[:samples]
        expected = (clip - clip.mean()) / np.sqrt(clip.var(ddof=1) + 1e-7)
        np.testing.assert_allclose(result, expected[None], atol=1e-5)


@pytest.mark.parametrize(
    ("container", "subtype", "tolerance"),
    [
        ("WAV", "PCM_U8", 3e-2),
        ("WAV", "PCM_16", 2e-4),
        ("WAVEX", "PCM_24", 1e-6),
        ("WAV", "PCM_32", 1e-6),
        ("WAV", "FLOAT", 1e-6),
        ("WAV", "DOUBLE", 1e-6),
        ("WAV", "ULAW", 5e-2),
        ("FLAC", "PCM_24", 1e-6),
        ("AIFF", "PCM_24", 1e-6),
    ],
)
def test_every_encoding_decodes_and_shows_a_cut_beyond_the_crop(
    tmp_path, container, subtype, tolerance
):
    path, samples = tmp_path / "clip.wav", noise(32000)
    soundfile.write(path, samples, 16000, subtype, format=container)
    expected = samples[:4000].T / np.abs(samples[:4000]).max()
    np.testing.assert_allclose(decode(path, STEREO), expected, atol=tolerance)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"clip\.wav: truncated"):
        decode(path, STEREO)


@pytest.mark.parametrize("rate", [8000, 22050, 44100])
def test_reading_the_start_equals_resampling_the_whole_file(tmp_path, rate):
    samples = noise(rate)
    soundfile.write(tmp_path / "clip.wav", samples, rate, "FLOAT")
    expected = prepare(soxr.resample(samples, rate, 16000).T, STEREO)
    np.testing.assert_allclose(decode(tmp_path / "clip.wav", STEREO), expected, atol=1e-5)


def test_wav_of_undeclared_length_is_not_called_truncated(tmp_path):
    path = tmp_path / "piped.wav"
    soundfile.write(path, noise(5000), 16000)
    expected, content = decode(path, STEREO), bytearray(path.read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    path.write_bytes(content)
    np.testing.assert_array_equal(decode(path, STEREO), expected)


@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from(["peak", "standard"]))
def test_fitting_keeps_the_first_channels_and_adds_silent_ones(channels, microphones, normalise):
    batch = np.random.default_rng(channels).normal(size=(2, channels, 5))
    shared = min(channels, microphones)
    strict = Preprocessing(samples=6, microphones=shared, normalise=normalise)
    fitting = dataclasses.replace(strict, microphones=microphones, fit_channels=True)
    fitted = prepare(batch, fitting)
    assert fitted.shape == (2, microphones, 6)
    np.testing.assert_array_equal(fitted[:, :shared], prepare(batch[:, :shared], strict))
    assert not fitted[:, shared:].any()
    assert [Preprocessing(**p.describe()) for p in (strict, fitting)] == [strict, fitting]


def test_unknown_settings_are_refused():
    with pytest.raises(InputError, match="pad is zero or repeat"):
        Preprocessing(pad="reflect")
