import numpy as np
import pandas as pd
import pytest
from open_benchmark import draws
from open_shortcuts import CUES, RATE_HZ, cut_alike, measure, shortcut_table
from scipy import signal

from cljax.data.simulation.voice import synthetic_voice

LOW_PASS = signal.butter(8, 6000, fs=RATE_HZ, output="sos")
PLANTED = {
    "level": lambda waveform: waveform / 10,
    "length": lambda waveform: np.tile(waveform, 2),
    "bandwidth": lambda waveform: signal.sosfilt(LOW_PASS, waveform),
    "silence": lambda waveform: np.pad(waveform, RATE_HZ // 4),
}


@pytest.fixture(scope="module")
def voices():
    noise = np.random.default_rng(0).standard_normal((64, 2 * RATE_HZ)) / 300
    return [synthetic_voice(take // 2, take, seconds=2) + noise[take] for take in range(64)]


def table_of(waveforms):
    """Odd takes are called spoofs, and the first half trains."""
    takes = np.arange(len(waveforms))
    return pd.DataFrame(map(measure, waveforms)).assign(
        task="task",
        speaker=takes // 2,
        label=np.where(takes % 2, "spoof", "bonafide"),
        split=np.where(takes < len(takes) / 2, "train", "dev"),
    )


def planted(voices, *cues):
    waveforms = list(voices)
    for cue in cues:
        waveforms[1::2] = map(PLANTED[cue], waveforms[1::2])
    return waveforms


@pytest.mark.parametrize("cue", CUES)
def test_a_planted_shortcut_is_found_and_named(voices, cue):
    found = shortcut_table(table_of(planted(voices, cue))).loc["task"]
    assert found[cue] < 10 and found["high"] < 40


def test_an_absent_shortcut_is_not_found(voices):
    found = shortcut_table(table_of(voices)).loc["task"]
    assert found["low"] < 50 < found["high"]


def test_a_narrow_range_counts_as_a_shortcut(voices):
    rows = table_of(voices)
    rows["rms"] = np.where(rows["label"] == "spoof", -30, np.resize([-40, 0, -20, 0], len(rows)))
    assert shortcut_table(rows).loc["task", "level"] < 10


def test_test_rows_do_not_reach_the_classifier(voices):
    rows = table_of(voices)
    both = pd.concat([rows, table_of(planted(voices, "level")).assign(split="test")])
    pd.testing.assert_frame_equal(shortcut_table(both), shortcut_table(rows))


def test_the_treatment_removes_planted_shortcuts(voices):
    waveforms, clips = planted(voices, *CUES), []
    for take in range(0, len(voices), 2):
        versions = {f"take {each}": waveforms[each] for each in (take, take + 1)}
        genuine, fake = cut_alike(versions, 2, draws).values()
        assert [*map(len, genuine)] == [*map(len, fake)]
        clips += genuine + fake
    found = shortcut_table(table_of(clips)).loc["task"]
    assert found["eer"] > 25 and found["high"] > 50


def test_an_utterance_is_left_out_if_one_version_is_too_short(voices):
    clips = cut_alike({"whole": voices[0], "short": voices[1][: RATE_HZ // 2]}, 2, draws)
    assert clips == {"whole": [], "short": []}
