import shutil

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from rami_pools import FOLDERS, read_rows, write_locked_pool, write_rows
from real_protocol import write_real_protocol

from cljax.data import rami
from cljax.data.audio import Preprocessing
from cljax.data.cache import cache_audio
from cljax.data.rami import manifests
from cljax.errors import InputError


@pytest.fixture(autouse=True)
def no_data_root(monkeypatch):
    monkeypatch.delenv("RFPROMPT_DATA_ROOT", raising=False)


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    folder = write_locked_pool(tmp_path_factory.mktemp("rami"))
    rami.build_protocols(folder, folder / "five", folder)
    return folder


@pytest.fixture(scope="module")
def corpus(pool):
    return rami.read_protocol(pool / "protocol_b", pool)


@pytest.fixture
def protocol(pool, tmp_path):
    return shutil.copytree(pool / "protocol_b", tmp_path / "protocol_5_rami")


def test_rows_keep_their_order_and_columns(pool, corpus):
    listed = read_rows(pool / "protocol_b" / FOLDERS["b"][2] / "eval.csv")
    rows = corpus.table.query("task == '3' and split == 'test'")
    assert rows["id"].tolist() == [row["utt_id"] for row in listed]
    assert rows["label"].tolist() == [int(row["label"]) for row in listed]
    assert rows["path"].tolist() == [str(pool / row["audio_path"]) for row in listed]
    others = rows[["remark", "manifest_split", "speaker", "task_id"]].drop_duplicates()
    assert others.to_numpy().tolist() == [['NA, "007"', "eval", "", "B2"]]
    assert corpus.task_titles == dict(zip(corpus.tasks, FOLDERS["b"], strict=True))
    assert (corpus.tasks, corpus.simulated, rami.pool_origin(pool)) == (
        tuple("1234"),
        False,
        "given",
    )


def test_argument_then_variable_then_manifest_folder(pool, protocol, monkeypatch):
    def first_path(*root):
        return rami.read_protocol(protocol, *root).table["path"][0]

    with pytest.raises(InputError, match=r"not found.*RFPROMPT_DATA_ROOT"):
        first_path()
    task = protocol / FOLDERS["b"][0]
    shutil.copytree(pool / "corpora", task / "corpora")
    relative = read_rows(task / "train.csv")[0]["audio_path"]
    assert first_path() == str(task / relative)
    monkeypatch.setenv("RFPROMPT_DATA_ROOT", str(pool))
    assert first_path() == str(pool / relative)
    assert first_path(task) == str(task / relative)
    with pytest.raises(InputError, match="not a folder"):
        first_path(task / "typo")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda dev, train: [*dev, train[0]], r"train.csv line 2 and b0_\w+/dev.csv line"),
        (lambda dev, train: [*dev, train[0] | {"utt_id": "x"}], "in the train and dev splits"),
        (lambda dev, _: [row for row in dev if row["label"] == "0"], "task 1 has no spoofed"),
        (lambda dev, _: [dev[0] | {"label": "2"}], "dev.csv, line 2: label is '2'"),
        (lambda dev, _: [{"utt_id": "x", "label": "0"}], "no 'audio_path' column"),
    ],
)
def test_faulty_manifests_are_named(pool, protocol, edit, message):
    task = protocol / FOLDERS["b"][0]
    write_rows(task / "dev.csv", edit(read_rows(task / "dev.csv"), read_rows(task / "train.csv")))
    with pytest.raises(InputError, match=message):
        rami.read_protocol(protocol, pool)


def test_a_protocol_is_found_from_above_or_itself(pool, protocol):
    second = pool / "five" / "protocol_2_dataset_real_mechanism_fake"
    assert [rami.find_protocol(path, 2) for path in (pool, pool / "five", second)] == [second] * 3
    assert rami.find_protocol(second) == second
    for path, number, message in [
        (second, 3, "is not protocol 3"),
        (pool, 6, "no protocol 6"),
        (pool / "typo", 5, "not a folder"),
        (protocol.parent, 1, "has no protocol_1"),
    ]:
        with pytest.raises(InputError, match=message):
            rami.find_protocol(path, number)
    (protocol / FOLDERS["b"][1] / "dev.csv").unlink()
    with pytest.raises(InputError, match=r"b1_neural_vocoder/dev\.csv"):
        rami.find_protocol(protocol)


def test_common_groups_are_ramis_test_tasks(pool, corpus, protocol):
    folder = rami.find_protocol(pool, 1)
    first = rami.read_protocol(folder, pool)
    groups = rami.common_groups(folder, first)
    assert groups.index.tolist() == first.table.query("split == 'test'")["id"].tolist()
    assert (
        groups.to_dict() == corpus.table.query("split == 'test'").set_index("id")["task"].to_dict()
    )
    assert rami.common_groups(pool / "protocol_b", corpus) is None

    manifest = protocol / FOLDERS["b"][0] / "eval.csv"
    flipped, _, twice, *rest = read_rows(manifest)
    extra = twice | {"utt_id": "extra"}
    write_rows(manifest, [flipped | {"label": 1}, twice, twice, extra, *rest])
    with pytest.raises(InputError, match=r"(?s)twice.*not in RAMI.*extra is only.*another label"):
        rami.common_groups(protocol, first)


@given(seed=st.integers(0, 2**32), distinct=st.integers(1, 2))
def test_budgets_are_nested_and_keep_the_epoch_size(corpus, seed, distinct):
    small, large = (rami.limit_fakes(corpus, n, seed).table for n in (distinct, distinct + 1))
    assert set(small["id"]) < set(large["id"])
    cell = ["task", "split", "label"]
    assert large.groupby(cell)["repeats"].sum().equals(corpus.table.groupby(cell).size())
    fakes = large.query("split == 'train' and label == 1")
    for _, repeats in fakes.groupby("task")["repeats"]:
        assert len(repeats) == distinct + 1
        assert np.ptp(repeats) <= 1
    assert (large.drop(fakes.index)["repeats"] == 1).all()


def test_budget_follows_the_seed_and_cannot_exceed_the_fakes(corpus):
    assert len({tuple(rami.limit_fakes(corpus, 1, seed).table["id"]) for seed in range(3)}) == 3
    with pytest.raises(InputError, match="Cannot keep 100"):
        rami.limit_fakes(corpus, 100, 0)


def test_real_audio_of_mixed_formats_is_converted(shared_data, tmp_path):
    corpus = rami.read_protocol(write_real_protocol(shared_data, tmp_path))
    files = [soundfile.info(path) for path in corpus.table["path"]]
    assert {file.samplerate for file in files} == {16_000, 24_000, 44_100}
    assert {(file.format, file.channels) for file in files} == {("FLAC", 1), ("WAV", 1), ("WAV", 2)}
    assert corpus.table.groupby("speaker")["split"].nunique().max() == 1
    preprocessing = Preprocessing(samples=32_000, pad="repeat", normalise="standard")
    waveforms = cache_audio(corpus, preprocessing).waveforms
    assert waveforms.shape == (120, 1, 32_000)
    np.testing.assert_allclose(waveforms.std(axis=-1), 1, atol=0.02)


def test_the_corpus_folders_that_the_lists_expect_are_named(protocol, tmp_path):
    names = ["ASVspoof2019_LA", "ASVspoof5", "CodecFake", "AT-ADD-Track2"]
    copy, root = shutil.copytree(protocol, tmp_path / "lists"), tmp_path / "datasets"
    for manifest in copy.glob("*/*.csv"):
        rows = manifests.read_manifest(manifest)
        paths = [f"{names[n % 4]}/{name}.flac" for n, name in enumerate(rows["utt_id"])]
        manifests.write_manifest(rows.assign(audio_path=paths), manifest)
        for path in paths:
            file = root / path.replace("CodecFake", "Codecfake-main")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
    with pytest.raises(InputError, match=f"holds {', '.join(names)}:") as error:
        rami.read_protocol(copy, root)
    assert str(error.value).count("none under") == 1 and "none under CodecFake" in str(error.value)
    (root / "Codecfake-main").rename(root / "CodecFake")
    assert rami.read_protocol(copy, root).tasks == tuple("1234")
