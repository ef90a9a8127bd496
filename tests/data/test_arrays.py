import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from set_ups import prepared, set_up

from cljax.cli import main
from cljax.data.audio import Preprocessing, decode
from cljax.data.cache import cache_audio
from cljax.data.remasc import read_remasc
from cljax.data.simulation import SimulationSettings, simulate
from cljax.data.simulation.acoustics import _place_source
from cljax.data.simulation.environments import ENVIRONMENTS, PLAZA, many_environments
from cljax.errors import InputError

TINY = SimulationSettings(
    device=(1, 2, 3, 4),
    core_utterances=12,
    eval_utterances=4,
    talkers=4,
    clip_seconds=0.1,
    spots=1,
    environments=(dataclasses.replace(PLAZA, noises=(("wind", 0),)),) * 2,
)


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrays")
    simulate(TINY, folder)
    return folder


def test_real_corpus_has_fourteen_cells_with_both_classes_in_every_split(real_lists):
    told = []
    corpus = read_remasc(real_lists, tasks="cells", on_left_out=told.append)
    every_cell = [f"d{device}e{place}" for device in "1234" for place in "1234"]
    assert list(corpus.tasks) == [cell for cell in every_cell if cell not in ("d1e2", "d3e3")]
    assert told[0].startswith("Leaving out device 1 in environment 2: no genuine")
    assert told[1:] == ["Leaving out device 3 in environment 3: no genuine speech in core."]
    assert corpus.table.groupby(["task", "split", "label"]).ngroups == 14 * 3 * 2
    core = corpus.table.query("split != 'test'")
    shares = (core["split"] == "dev").groupby([core["task"], core["label"]]).mean()
    assert shares.between(0.1, 0.3).all()


def test_no_real_speaker_is_in_two_splits_whichever_array_recorded_them(real_lists):
    cells, devices, pooled = (
        read_remasc(real_lists, device=[1, 2, 3, 4], tasks=kind)
        for kind in ("cells", "devices", "environments")
    )
    assert (devices.tasks, pooled.tasks) == (("d1", "d2", "d3", "d4"), ("1", "2", "3", "4"))
    assert devices.table.groupby("speaker")["split"].nunique().max() == 1
    assert (devices.table["task"] == "d2").sum() == 10_664
    for other in (cells, pooled):
        pd.testing.assert_frame_equal(*(c.table.drop(columns="task") for c in (devices, other)))


def test_real_attacks_are_named_and_genuine_rows_are_blank(real_lists):
    table = read_remasc(real_lists).table
    synthetic = table[table["attack"] == "synthetic speech"]
    assert synthetic.groupby(["split", "task"]).size().to_dict() == {
        ("test", "1"): 1262,
        ("test", "3"): 987,
        ("test", "4"): 323,
    }
    assert set(synthetic["speaker"]) == {"0"}
    assert set(synthetic["source"]) == {"text-to-speech"}
    assert set(table.loc[table["loudspeaker"] == "car", "task"]) == {"4"}
    # The outdoor genuine rows carry a recorder's code too.
    for column in ("attack", "source", "loudspeaker"):
        assert (table[column] == "").equals(table["label"] == 0)


def test_a_choice_of_only_incomplete_cells_is_refused(real_lists):
    with pytest.raises(InputError, match=r"(?s)other `device=`.*device 1 in environment 2"):
        read_remasc(real_lists, device=1, environments=[2], tasks="cells")


def test_an_array_records_the_same_beside_the_others_as_alone(arrays, tmp_path):
    simulate(dataclasses.replace(TINY, device=4), tmp_path)
    beside, alone = (read_remasc(folder, device=4).table for folder in (arrays, tmp_path))
    for first, second in zip(beside["path"], alone["path"], strict=True):
        np.testing.assert_array_equal(soundfile.read(first)[0], soundfile.read(second)[0])
    assert set(alone["loudspeaker"]) <= {"", "headphone", "pocket player", "small portable"}


def test_arrays_of_other_sizes_and_rates_become_seven_channels(arrays):
    setup = set_up("remasc", data=arrays, scale="small", tasks="devices")
    table = setup.corpus.table
    waveforms = cache_audio(setup.corpus, setup.system.preprocessing).waveforms
    assert table["id"].is_unique
    assert table.groupby("speaker")["split"].nunique().max() == 1
    for task, microphones, rate_hz in [("d1", 2, 44100), ("d3", 6, 44100), ("d4", 7, 16000)]:
        row = table.index[table["task"] == task][0]
        assert soundfile.info(table["path"][row]).samplerate == rate_hz
        own = decode(table["path"][row], Preprocessing(samples=2048, microphones=microphones))
        np.testing.assert_array_equal(waveforms[row], np.pad(own, ((0, 7 - microphones), (0, 0))))


def test_one_microphone_is_the_first_and_a_wrong_file_is_still_named(arrays, tmp_path):
    setup = set_up(
        "remasc", data=shutil.copytree(arrays, tmp_path / "copy"), device=4, microphones=1
    )
    path = setup.corpus.table["path"][0]
    samples, rate_hz = soundfile.read(path)
    waveform = cache_audio(setup.corpus, setup.system.preprocessing).waveforms[0]
    expected = samples[:, 0] / np.abs(samples[:, 0]).max()
    np.testing.assert_allclose(waveform[:, : len(samples)], expected[None], atol=1e-6)
    soundfile.write(path, samples[:, :2], rate_hz)
    with pytest.raises(InputError, match=r"wav: wrong channel count \(2, expected 7\)"):
        prepared(setup)


def test_asking_for_all_of_an_arrays_microphones_changes_nothing(arrays):
    assert (
        set_up("remasc", data=arrays, microphones=4).described()
        == set_up("remasc", data=arrays).described()
    )


def test_cells_have_readable_titles(arrays):
    titles = set_up("remasc", data=arrays, tasks="cells", device=[4, 1]).spec.task_titles
    assert list(titles.items())[1:3] == [
        ("d1e2", "device 1, quiet room"),
        ("d4e1", "device 4, outdoor"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"microphones": 0}, "give 1 to 4"),
        ({"microphones": 8, "tasks": "devices"}, "give 1 to 7"),
        ({"device": [2, 5]}, "no device 5"),
        ({"tasks": "rooms"}, "`tasks=` must be 'environments' or 'devices' or 'cells'"),
    ],
)
def test_impossible_choices_are_explained(arrays, options, message):
    with pytest.raises(InputError, match=message):
        set_up("remasc", data=arrays, **options)


@given(st.integers(0, 2**63), st.integers(5, 64))
def test_drawn_rooms_are_distinct_extend_and_have_room_for_sources(seed, count):
    environments, rng = many_environments(count, seed), np.random.default_rng(seed)
    assert environments[:4] == ENVIRONMENTS
    assert environments[:-1] == many_environments(count - 1, seed)
    assert len({e.room for e in (*environments, many_environments(5, seed + 1)[4])}) == count + 1
    for environment in environments[4:]:
        room = environment.varied(rng, 0.1).room
        position_m, _ = _place_source(room, np.multiply(room.array_at, room.size_m), rng)
        assert ((position_m > 0) & (position_m < room.size_m)).all()


@pytest.mark.slow
def test_command_simulates_ten_environments_in_their_order(tmp_path):
    sizes = "--core-utterances 8 --eval-utterances 2 --talkers 3 --clip-seconds 0.1 --spots 1"
    more = "--environment-count 10 --device 1 --sample-rate-hz 16000"
    main(["simulate", "--out", str(tmp_path), *sizes.split(), *more.split()])
    assert read_remasc(tmp_path, device=1).tasks == tuple(str(n) for n in range(1, 11))
    with pytest.raises(InputError, match="give 1 to 64"):
        many_environments(65)


@pytest.mark.slow
@pytest.mark.parametrize("microphones", [[], ["--microphones", "1"]])
def test_command_learns_one_array_after_another(arrays, tmp_path, microphones):
    options = "--tasks devices --device 1,4 --scale small --seeds 1 --epochs 1 --no-references"
    main(["remasc", "--data", str(arrays), "--out", str(tmp_path), *options.split(), *microphones])
    results = pd.read_csv(tmp_path / "results.csv").query("task != 'pooled'")
    assert results[["step", "task"]].to_numpy().tolist() == [
        [step, task] for step in (0, 1) for task in ("d1", "d4")
    ]
    assert results["eer"].between(0, 1).all()
