import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from own_recordings import voice
from scipy import signal

from cljax.data import channels
from cljax.data.audio import Preprocessing, prepare
from cljax.data.augmentation import KINDS, Augmentation
from cljax.data.decoding import Recording
from cljax.errors import InputError
from cljax.train.problem import Split

RATE_HZ = 16_000
SPEECH = Preprocessing(samples=8000, pad="repeat", normalise="standard", speech=True)


def rngs(count=8):
    return map(np.random.default_rng, range(count))


def decibels(power, reference):
    return 10 * np.log10(power / reference)


def test_noise_lies_5_to_30_db_below_the_speech():
    said = voice(0).T
    added = [channels.noise(said, RATE_HZ, rng) - said for rng in rngs(30)]
    ratios = [decibels(said.var(), x.var()) for x in added]
    assert 5 <= min(ratios) < 10 and 25 < max(ratios) <= 30


def test_a_room_rings_for_its_time_and_alike_on_all_microphones():
    click = np.outer([1, -0.5], signal.unit_impulse(RATE_HZ))
    for rng in rngs():
        heard = channels.room(click, RATE_HZ, rng)
        np.testing.assert_allclose(heard[1], -0.5 * heard[0], atol=1e-12)
        left = np.cumsum(heard[0, :0:-1] ** 2)[::-1]  # Schroeder's decay curve.
        assert 0.09 < 3 * np.argmax(left < left[0] / 100) / RATE_HZ < 0.85


def test_a_band_keeps_the_middle_and_drops_both_ends():
    for rng in rngs():
        response = channels.band(signal.unit_impulse((1, RATE_HZ)), RATE_HZ, rng)
        gains = np.abs(np.fft.rfft(response[0]))
        assert gains[1200] > 0.95 and max(gains[10], gains[7950]) < 0.1


def test_rawboost_adds_harmonics_to_a_tone():
    tone = np.sin(2 * np.pi * 500 * np.arange(RATE_HZ) / RATE_HZ)[None]
    spectra = [abs(np.fft.rfft(channels.rawboost(tone, RATE_HZ, rng)[0])) for rng in rngs()]
    spectrum = np.median(spectra, 0)
    assert spectrum[500] > spectrum[1000] > 20 * spectrum[1250]


@pytest.mark.parametrize("codec", channels.CODECS, ids=lambda codec: codec[1])
def test_a_codec_changes_the_speech_without_delaying_it(codec, monkeypatch):
    monkeypatch.setattr(channels, "CODECS", [codec])
    said = voice(1).T
    coded = channels.codec(said, RATE_HZ, np.random.default_rng(0))
    assert 0.7 < np.corrcoef(said[0], coded[0])[0, 1] < 0.9999


@settings(max_examples=15)
@given(
    st.integers(1, 3), st.integers(1, 900), st.sampled_from([8000, 16_000, 44_100]), st.booleans()
)
def test_a_view_fits_any_model_and_keeps_the_level(microphones, samples, rate_hz, silent):
    sound = np.random.default_rng(samples).normal(0, 0.1 * (not silent), (microphones, samples))
    heard = Preprocessing(rate_hz, 512, microphones, normalise="none")
    recording = Recording("clip", sound.astype(np.float32), rate_hz)
    view, plain = Augmentation(chance=1.0).view(recording, heard, 1), prepare(sound, heard)
    assert view.shape == plain.shape and view.dtype == plain.dtype and np.isfinite(view).all()
    if samples > 100:
        assert view.std() == pytest.approx(plain.std(), rel=0.25)


def test_crops_are_of_the_speech_and_follow_the_audio_alone():
    said = np.pad(voice(2, 1.5).T, ((0, 0), (2 * RATE_HZ, RATE_HZ)))
    crop, starts = Augmentation(("crop",)), set()
    for number in range(1, 5):
        view = crop.view(Recording("a.wav", said, RATE_HZ), SPEECH, number)
        assert np.array_equal(view, crop.view(Recording("b.wav", said, RATE_HZ), SPEECH, number))
        assert np.mean(np.diff(view) == 0) < 0.2, "the silence is left out"
        starts.add(signal.correlate(said[0], view[0], "valid").argmax())
    assert len(starts) == 4


def test_each_utterance_meets_every_view_in_turn_whatever_its_label():
    labels = np.arange(400) % 2
    split = Split(labels, lambda rows: rows, views=4)
    read = np.stack([split.in_epoch(epoch).read(np.arange(400)) for epoch in range(4)])
    assert sorted(read.ravel()) == list(range(1600)) and (read % 400 == np.arange(400)).all()
    assert abs(np.corrcoef(read[0] < 400, labels)[0, 1]) < 0.1


@pytest.mark.parametrize("wrong", [{"kinds": ("echo",)}, {"kinds": ()}, {"views": 1}])
def test_wrong_settings_are_refused(wrong):
    with pytest.raises(InputError, match="none"):
        Augmentation(**wrong)


def test_every_kind_but_the_crop_is_an_effect():
    assert ("crop", *channels.EFFECTS) == KINDS
