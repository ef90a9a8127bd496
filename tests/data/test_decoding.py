import hashlib
import io
import itertools
import os
import tarfile
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from cljax.data.decoding import (
    AUDIO_SUFFIXES,
    AudioError,
    audio_files,
    read_blocks,
    read_header,
    read_recording,
)

RATE_HZ = 48_000
ENCODINGS = {
    "mp3": ("mp3", "libmp3lame", {}),
    "m4a": ("mp4", "aac", {"movflags": "faststart"}),
    "alac": ("ipod", "alac", {"movflags": "faststart"}),
    "webm": ("webm", "libopus", {}),
    "flac": ("flac", "flac", {}),
    "oga": ("ogg", "flac", {}),
    "ogg opus": ("ogg", "libopus", {}),
    "mp3 in wav": ("wav", "libmp3lame", {}),
    "browser webm": ("webm", "libopus", {"live": "1"}),
    "adts": ("adts", "aac", {}),
}


def chirps(channels=2, seconds=2.0):
    time = np.arange(round(seconds * RATE_HZ))[:, None] / RATE_HZ
    return 0.3 * np.sin(2 * np.pi * time * (200 + 150 * time) * np.arange(1, channels + 1))


def encoded(path, container, codec, options, samples=None, quality=None):
    samples = chirps() if samples is None else samples
    frame = av.AudioFrame.from_ndarray(samples.T.astype(np.float32, order="C"), "fltp", "stereo")
    frame.sample_rate, frame.pts = RATE_HZ, 0
    with av.open(path, "w", container, container_options=options) as file:
        stream = file.add_stream(codec, RATE_HZ, quality)
        file.mux(stream.encode(frame) + stream.encode(None))
    return path


def written(samples, container, subtype=None, rate_hz=RATE_HZ):
    file = io.BytesIO()
    soundfile.write(file, samples, rate_hz, subtype, format=container)
    return file.getvalue()


def streamed(path):
    return np.concatenate(list(read_blocks(path, read_header(path).sample_rate_hz))).T


@pytest.mark.parametrize(
    ("container", "subtype"),
    [
        *itertools.product(["FLAC"], ["PCM_S8", "PCM_16", "PCM_24"]),
        *itertools.product(["WAV"], ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "ULAW"]),
        *itertools.product(["OGG"], ["VORBIS", "OPUS"]),
        *itertools.product(["AIFF", "AU", "CAF", "NIST", "W64", "RF64", "IRCAM", "VOC"], [None]),
    ],
)
def test_samples_are_libsndfiles_to_the_bit(tmp_path, container, subtype):
    """The fingerprints of stored runs are made of these."""
    path, rng = tmp_path / "named.wrongly", np.random.default_rng(0)
    for rate_hz, channels in ((8000, 1), (48_000, 8 if container == "FLAC" else 2)):
        noise = rng.uniform(-1, 1, (20_001, channels))
        path.write_bytes(content := written(noise, container, subtype, rate_hz))
        expected = soundfile.read(path, dtype="float32", always_2d=True)[0].T
        assert read_header(path) == (channels, rate_hz, 20_001 / rate_hz)
        for found in (read_recording(path).waveform, read_recording(content).waveform):
            np.testing.assert_array_equal(found, expected, strict=True)
        np.testing.assert_array_equal(streamed(path), expected)
        np.testing.assert_array_equal(
            read_recording(path, 0.125).waveform, expected[:, : rate_hz // 8]
        )


@pytest.mark.parametrize("kind", ENCODINGS)
def test_compressed_audio_is_the_original_in_every_channel(tmp_path, kind):
    path, original = encoded(tmp_path / "named.wav", *ENCODINGS[kind]), chirps().T
    found = read_recording(path).waveform
    np.testing.assert_array_equal(streamed(path), found)
    # Containers that do not record the encoder's delay keep it.
    delay = {"adts": 1024, "mp3 in wav": 1105}.get(kind, 0)
    assert 0 <= found.shape[1] - original.shape[1] <= 2 * delay
    assert np.std(found[:, delay:][:, : original.shape[1]] - original) < 0.02


@pytest.mark.parametrize("kind", ["mp3", "m4a", "alac", "webm", "flac", "oga", "ogg opus"])
def test_a_cut_is_refused_however_little_is_read(tmp_path, kind):
    content = encoded(tmp_path / "whole", *ENCODINGS[kind]).read_bytes()
    for share in (0.3, 0.6, 0.9):
        with pytest.raises(AudioError, match="cut: truncated"):
            read_recording(content[: int(share * len(content))], 0.1, name="cut")


@pytest.mark.parametrize("container", ["WAV", "AIFF", "AU", "NIST", "W64", "RF64", "OGG", "FLAC"])
@given(lost=st.integers(1, 2000))
def test_a_few_lost_bytes_are_refused(container, lost):
    content = written(np.random.default_rng(0).uniform(-1, 1, 20_000), container)
    with pytest.raises(AudioError, match="truncated"):
        read_recording(content[:-lost], 0.01)


@pytest.mark.parametrize("kind", ["mp3", "m4a", "webm", "flac", "ogg opus", "adts"])
def test_a_hole_is_refused(tmp_path, kind):
    path = encoded(tmp_path / "holed", *ENCODINGS[kind], chirps(seconds=4))
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes(3000) + content[middle + 3000 :])
    for read in (read_recording, streamed):
        with pytest.raises(AudioError, match="damaged"):
            read(path)


@given(st.integers(1, 6), st.integers(-1, 1))
def test_flac_of_a_few_frames_is_whole(frames, extra):
    content = written(np.full(4096 * frames + extra, 0.5), "FLAC")
    assert read_recording(content, 0).waveform.shape == (1, 0)
    assert read_recording(content).waveform.shape == (1, 4096 * frames + extra)


@given(st.integers(200, 30_000), st.integers(0, 7))
def test_a_flipped_bit_in_flac_is_refused(place, bit):
    content = bytearray(written(np.random.default_rng(0).uniform(-1, 1, 20_000), "FLAC"))
    content[place] ^= 1 << bit
    with pytest.raises(AudioError):
        read_recording(bytes(content))


def test_an_mp3_of_variable_rate_and_undeclared_length_is_read_to_its_end(tmp_path):
    loud_then_quiet = np.random.default_rng(0).normal(0, 0.2, (2 * RATE_HZ, 2))
    loud_then_quiet[RATE_HZ // 4 :] = 0
    path = tmp_path / "stream.mp3"
    encoded(path, "mp3", "libmp3lame", {"write_xing": "0"}, loud_then_quiet, {"flags": "qscale"})
    assert read_recording(path).waveform.shape[1] >= 2 * RATE_HZ


@pytest.mark.parametrize("kind", ["mp3", "flac"])
def test_tags_around_the_audio_change_nothing(tmp_path, kind):
    content = encoded(tmp_path / "plain", *ENCODINGS[kind]).read_bytes()
    first, last = b"ID3\x03\0\0\0\0\0\x20" + bytes(32), b"TAG" + bytes(125)
    for tagged in (first + content, content + last, content + bytes(300)):
        np.testing.assert_array_equal(
            read_recording(tagged).waveform, read_recording(content).waveform
        )


def test_joined_files_are_read_whole_or_refused(tmp_path):
    mp3 = encoded(tmp_path / "a.mp3", *ENCODINGS["mp3"]).read_bytes()
    assert read_recording(mp3 + mp3).waveform.shape[1] >= 4 * RATE_HZ
    with pytest.raises(AudioError, match="channels or rate change"):
        read_recording(mp3 + written(chirps(), "MP3", rate_hz=32_000))
    with pytest.raises(AudioError, match="several streams"):
        read_recording(written(chirps(), "OGG") + written(chirps(), "OGG"))


def test_a_playlist_does_not_open_the_files_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(written(chirps(), "WAV"))
    with pytest.raises(AudioError, match="undecodable"):
        read_recording(b"ffconcat version 1.0\nfile other.wav\n")


def test_linked_folders_are_followed_once(tmp_path):
    for name in ("in/a.WAV", "in/.b.wav", "in/notes.txt", "in/own/c.webm", "far/d.m4a"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for link, target in {"in/far": "far", "in/far2": "far", "far/back": "in"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    (tmp_path / "in/alias").symlink_to("own")
    found = [os.path.relpath(path, tmp_path / "in") for path in audio_files(tmp_path / "in")]
    assert found == ["a.WAV", "far/d.m4a", "own/c.webm"]


@pytest.fixture
def cases(shared_data):
    return shared_data.parent / "cases"


def test_every_reference_file_decodes(shared_data, cases):
    contents = [path.read_bytes() for path in cases.rglob("*") if path.suffix in AUDIO_SUFFIXES]
    for path in shared_data.glob("*.tar"):
        with tarfile.open(path) as tar:
            audio = [member for member in tar if member.name.endswith(AUDIO_SUFFIXES)]
            contents += [tar.extractfile(member).read() for member in audio]
    assert len(contents) > 300
    for content in contents:
        waveform = read_recording(content).waveform
        assert waveform.size and np.abs(waveform).max() < 1.1
        if content.startswith(b"fLaC") and (declared := int.from_bytes(content[22:26])):
            assert waveform.shape[1] == declared


def test_real_asvspoof_files_match_their_encoders_checksums(shared_data):
    with tarfile.open(shared_data / "asvspoof2019_pa_audio.tar") as tar:
        contents = [tar.extractfile(m).read() for m in tar if m.name.endswith(".flac")]
    assert len(contents) == 12
    for content in contents:
        samples = (read_recording(content).waveform * 32768).astype("<i2")
        assert hashlib.md5(samples.tobytes()).digest() == content[26:42]


@pytest.mark.parametrize("name", ["control", "fixed", "lpc"])
def test_flac_with_a_sample_out_of_range_decodes(cases, name):
    assert streamed(cases / "flac-sample-32768" / f"{name}.flac").shape == (1, 20_480)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("flac-unknown-length/piped.flac", 0), ("mp3-block-dropouts/clip.mp3", 1e-4)],
)
def test_a_file_equals_its_wav(cases, name, tolerance):
    expected, rate_hz = soundfile.read((cases / name).with_name("same.wav"), dtype="float32")
    np.testing.assert_allclose(streamed(cases / name)[0], expected, rtol=0, atol=tolerance)
    assert read_header(cases / name).seconds == pytest.approx(len(expected) / rate_hz, abs=0.05)


def test_phone_and_browser_recordings_are_found_and_read(cases):
    paths = [Path(path) for path in audio_files(cases / "phone-and-browser-formats" / "in")]
    seconds = [len(np.concatenate(list(read_blocks(path, 16_000)))) / 16_000 for path in paths]
    assert seconds == pytest.approx([1, 1, 1, 1], abs=0.01)
