import itertools
import tarfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_recordings import manifest_rows, write_manifest

from cljax.data import listings, manifest
from cljax.data.corpus import SPLITS
from cljax.data.manifest import listed_files, read_manifest
from cljax.data.splits import split_by_hash
from cljax.errors import InputError


def read(folder, rows, **settings):
    return read_manifest(write_manifest(folder, rows), **settings)


def assert_well_split(table):
    assert (
        table.groupby("task").apply(lambda x: len(x.value_counts(["split", "label"]))) == 6
    ).all()
    assert (table.groupby(["task", "speaker"])["split"].nunique() == 1).all()


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.integers(0, 1)), min_size=5, max_size=14))
def test_a_split_is_found_whenever_enumeration_finds_one(rows):
    speakers, labels = zip(*rows, strict=True)

    def complete(splits):
        return len(set(zip(splits, labels, strict=True))) == 6

    choices = (dict(zip("abcde", c, strict=True)) for c in itertools.product(SPLITS, repeat=5))
    possible = any(complete([choice[speaker] for speaker in speakers]) for choice in choices)
    made = split_by_hash(speakers, np.array(labels), ("dev", "test"))
    assert (made is not None) == possible
    if possible:
        assert complete(made)
        assert len(set(zip(speakers, made, strict=True))) == len(set(speakers))
        backwards = split_by_hash(speakers[::-1], np.array(labels[::-1]), ("dev", "test"))
        assert list(backwards[::-1]) == list(made)


def test_few_speakers_still_leave_enough_to_train_on():
    for salt in range(100):
        made = split_by_hash([*"abcde"] * 2, np.repeat([0, 1], 5), ("dev", "test"), str(salt))
        assert (made == "train").mean() >= 0.4


def test_splits_never_change_between_versions():
    # The first bytes of the SHA-256 of "a" to "f" are ca, 3e, 2e, 18, 3f and 25.
    made = split_by_hash([*"abcdef"] * 2, np.repeat([0, 1], 6), ("dev", "test"))
    assert list(made[:6]) == ["train", "dev", "test", "test", "train", "test"]


def test_a_speaker_has_one_split_in_all_tasks_and_shares_are_as_stated(tmp_path):
    rows = manifest_rows("abc", speakers=500).sample(frac=0.4, random_state=0)
    corpus = read(tmp_path, rows)
    assert_well_split(corpus.table)
    assert (corpus.table.groupby("speaker")["split"].nunique() == 1).all()
    shares = corpus.table["split"].value_counts(normalize=True)[list(SPLITS)]
    np.testing.assert_allclose(shares, [0.6, 0.2, 0.2], atol=0.05)
    assert not corpus.remarks


@pytest.mark.parametrize(
    "columns", [["path", "label", "task", "speaker"], ["path", "label", "task"]]
)
def test_a_task_alone_in_another_folder_is_what_it_is_among_others(tmp_path, columns):
    rows = manifest_rows(["a", "b c", "d"], speakers=7).sample(frac=0.8, random_state=0)[columns]
    whole = read(tmp_path, rows).table.query("task_title == 'b c'").reset_index(drop=True)
    own = rows[rows["task"] == "b c"].assign(path=lambda x: "../" + x["path"])
    alone = read(tmp_path / "later", own).table
    pd.testing.assert_frame_equal(alone.drop(columns="id"), whole.drop(columns="id"))


def test_given_splits_are_kept_and_only_dev_is_drawn(tmp_path):
    rows = manifest_rows(speakers=8)
    held_out = rows["speaker"].isin(["s0", "s1"]).to_numpy()
    table = read(tmp_path, rows.assign(split=np.where(held_out, "EVAL", "Train"))).table
    assert list(table["split"] == "test") == list(held_out)
    assert_well_split(table)


def test_a_test_speaker_who_is_trained_on_is_remarked(tmp_path):
    splits = np.repeat(["train", "val", "test", "test", "validation", "train"], 2)
    corpus = read(tmp_path, manifest_rows(speakers=3).assign(split=splits))
    assert "2 of 2 test speakers" in corpus.remarks[0]


def test_without_speakers_or_tasks_a_fake_stays_with_its_source(tmp_path):
    rows = [(f"{label}/{n}.wav", label) for label in ("real", "fake") for n in range(20)]
    corpus = read(tmp_path, pd.DataFrame(rows, columns=["file", "label"]))
    assert corpus.tasks == ("1",)
    real, fake = corpus.table["split"].to_numpy().reshape(2, -1)
    assert list(real) == list(fake)
    assert set(real) == set(SPLITS)


def test_files_of_one_name_are_still_split(tmp_path):
    rows = pd.DataFrame(
        {"path": [f"{n}/audio.wav" for n in range(8)], "label": ["real", "fake"] * 4}
    )
    assert len(read(tmp_path, rows).table.value_counts(["split", "label"])) == 6


def test_genuine_rows_without_an_attack_serve_every_attack(tmp_path):
    rows = manifest_rows(["x", "y"]).rename(columns={"task": "Attack"})
    rows = rows.assign(Attack=rows["Attack"].mask(rows["label"] == "bonafide", "-"))
    table = read(tmp_path, rows, task_column="Attack").table
    assert table.value_counts(["task", "attack"]).to_dict() == {
        ("x", "-"): 12,
        ("y", "-"): 12,
        ("x", "x"): 6,
        ("y", "y"): 6,
    }
    assert (table.groupby("path")["split"].nunique() == 1).all()


def test_a_table_reads_the_same_however_it_was_saved(tmp_path):
    rows = manifest_rows(["1", "01", "=1+1", "Büro"]).assign(attack="A1", repeats="7")
    clean = read(tmp_path, rows)
    assert clean.table["path"][0] == str(tmp_path / rows["path"][0])
    assert list(clean.table["task_title"].unique()) == ["1", "01", "=1+1", "Büro"]
    assert "repeats" not in clean.table
    typed = rows.assign(label=rows["label"].map({"bonafide": " Bona-Fide", "spoof": "FAKE"}))
    typed.columns = ["File name", "LABEL", "Task", "Speaker ID", "Attack", "repeats"]
    typed["File name"] = typed["File name"].str.replace("/", "\\")
    text = "My recordings\r\n\r\n" + typed.to_csv(sep="\t", index=False, lineterminator="\r\n\r\n")
    (tmp_path / "typed.txt").write_bytes(text.encode("utf-8-sig"))
    book = openpyxl.Workbook()
    book.active.append(["Notes on the recordings"])
    sheet = book.create_sheet()
    for row in (["Title"], [], list(rows), *rows.assign(repeats=7).to_numpy().tolist()):
        sheet.append([None, *row])
    for cell in sheet["D"]:
        cell.data_type = "s"
    book.save(tmp_path / "book.xlsx")
    for name in ("typed.txt", "book.xlsx"):
        pd.testing.assert_frame_equal(read_manifest(tmp_path / name).table, clean.table)

    book.copy_worksheet(sheet)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="2 sheets"):
        read_manifest(tmp_path / "book.xlsx")
    (tmp_path / "book.xlsx").write_text(text)
    with pytest.raises(InputError, match="not a readable Excel workbook"):
        read_manifest(tmp_path / "book.xlsx")


def test_all_faults_of_a_table_come_in_one_message(tmp_path):
    rows = manifest_rows("abc").assign(split="")
    rows.loc[0, "label"], rows.loc[1, "path"], rows.loc[2, "task"] = "maybe", "", ""
    rows.loc[4, "path"], rows.loc[5, "split"] = rows["path"][6], "holdout"
    rows.loc[rows["task"] == "b", "speaker"] = "s0"
    rows.loc[rows["task"] == "c", "split"] = "dev"
    with pytest.raises(InputError) as error:
        read(tmp_path, rows)
    for part in (
        "line 2: label is 'maybe'",
        "line 3: path is empty",
        "line 4: task is empty",
        "line 7: split is 'holdout'",
        "line 8: path is",
        "task 'b' has 1 genuine and 1 spoofed speakers",
        "task 'c' has no training rows",
    ):
        assert part in str(error.value)


def test_limits_on_rows_and_tasks(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="201 tasks, over the limit of 200"):
        read(tmp_path, manifest_rows(range(manifest.MAX_TASKS + 1), speakers=1))
    monkeypatch.setattr(listings, "MAX_ROWS", 24)
    assert len(read(tmp_path, manifest_rows()).table) == 24
    with pytest.raises(InputError, match="limit of 24 rows"):
        read(tmp_path, manifest_rows(speakers=7))


def test_several_manifests_are_tasks_but_not_splits(tmp_path):
    rows = manifest_rows("a").drop(columns="task")
    paths = [write_manifest(tmp_path / name, rows) for name in ("x", "y")]
    assert list(read_manifest(paths).table["task_title"].unique()) == ["x/manifest", "y/manifest"]
    with pytest.raises(InputError, match="looks like one split"):
        read_manifest([write_manifest(tmp_path, rows, f"{x}.csv") for x in ("train", "test")])


def test_in_the_wild_is_read_from_its_folder(tmp_path):
    lines = [f"{n}.wav,Speaker {n % 5},{('spoof', 'bona-fide')[n % 2]}" for n in range(30)]
    (folder := tmp_path / "release_in_the_wild").mkdir()
    (folder / "meta.csv").write_text("\n".join(["file,speaker,label", *lines]))
    table = read_manifest(tmp_path).table
    assert list(table["label"]) == [1, 0] * 15
    assert table["path"][3] == str(folder / "3.wav")
    assert_well_split(table)


def test_listed_files_need_only_a_path(tmp_path):
    (tmp_path / "list.txt").write_text("path\nmy take.wav\n/b.wav\nmy take.wav\n")
    assert listed_files(tmp_path / "list.txt").to_dict("list") == {
        "id": ["my take.wav", "/b.wav"],
        "path": [str(tmp_path / "my take.wav"), "/b.wav"],
    }


@pytest.fixture(scope="module")
def distributed(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("distributed")
    for name in ("protocol_excerpts.tar.gz", "asvspoof2019_pa_audio.tar"):
        with tarfile.open(shared_data / name) as archive:
            archive.extractall(folder, filter="data")
    return folder


def test_asvspoof_keeps_its_partitions_where_they_fit_the_tasks(distributed):
    both = read_manifest(distributed / "asvspoof2019")
    assert both.tasks == ("LA", "PA")
    assert both.table.query("task == 'PA' and split == 'test'")["id"].str.startswith("PA_T").all()
    by_mechanism = read_manifest(distributed / "asvspoof2019/LA", task_column="mechanism")
    assert set(by_mechanism.tasks) == {"classical", "neural_vocoder"}
    five = read_manifest(distributed / "asvspoof5").table
    for table in (both.table.query("task == 'LA'"), by_mechanism.table, five):
        partition = table["id"].str.removeprefix("LA_").str[0]
        assert list(table["split"]) == list(partition.map({"T": "train", "D": "dev", "E": "test"}))
    row = five.set_index("id").loc["E_0009538969"]
    assert list(row[["speaker", "attack", "codec", "label"]]) == ["E_1607", "A26", "C05", 1]
    assert row["path"] == str(distributed / "asvspoof5/flac_E_eval/E_0009538969.flac")


def test_asvspoof_by_attack_is_split_anew_by_speaker(distributed):
    corpus = read_manifest(distributed / "asvspoof2019/LA", task_column="attack")
    assert corpus.tasks == tuple(f"A{number:02}" for number in range(1, 20))
    assert_well_split(corpus.table)
    assert (corpus.table.groupby("path")["split"].nunique() == 1).all()
    assert any("redrawn" in remark for remark in corpus.remarks)


def test_real_physical_access_files_are_where_the_lists_say(distributed):
    files = listed_files(distributed / "PA")
    assert sorted(files["path"]) == sorted(map(str, (distributed / "PA").rglob("*.flac")))
    assert files["label"].sum() == 10
    assert len(listed_files(next((distributed / "PA").rglob("*.dev.trl.txt")))) == 4


def test_a_draw_without_speakers_is_remarked(tmp_path):
    (remark,) = read_manifest(
        write_manifest(tmp_path, manifest_rows().drop(columns="speaker"))
    ).remarks
    assert "add a speaker column" in remark


@pytest.mark.parametrize("label", ["", "-", "?", "Unknown"])
def test_files_of_unknown_class_can_be_listed(tmp_path, label):
    rows = manifest_rows()
    rows.loc[0, "label"] = label
    listed = listed_files(write_manifest(tmp_path, rows))
    assert len(listed) == len(rows) and "label" not in listed


@pytest.mark.parametrize("genuine", [0, 1])
def test_digits_are_labels_only_once_their_meaning_is_given(tmp_path, genuine):
    rows = manifest_rows()
    words = read(tmp_path, rows).table
    digits = rows.assign(label=rows["label"].map({"bonafide": genuine, "spoof": 1 - genuine}))
    pd.testing.assert_frame_equal(read(tmp_path, digits, genuine_label=genuine).table, words)
    listed = listed_files(tmp_path / "manifest.csv", genuine_label=genuine)
    assert list(listed["label"]) == list(words["label"])
    for reader in (read_manifest, listed_files):
        with pytest.raises(InputError, match=r"line 2: label is '\d'.*`genuine_label=0`"):
            reader(tmp_path / "manifest.csv")


def test_ramis_lists_keep_their_meaning(tmp_path):
    (tmp_path / "eval.csv").write_text("utt_id,audio_path,label,task_id\na,a.wav,0,t\nb,b.wav,1,t")
    for told in (None, 1):
        assert list(listed_files(tmp_path / "eval.csv", genuine_label=told)["label"]) == [0, 1]


def test_a_column_named_set_is_the_split_unless_it_names_the_tasks(tmp_path):
    splits = np.repeat(["train", "dev", "test"] * 2, 2)
    assert list(read(tmp_path, manifest_rows("a").assign(Set=splits)).table["split"]) == [*splits]
    rows = manifest_rows().rename(columns={"task": "set"})
    assert read(tmp_path, rows, task_column="set").tasks == ("a", "b")


@pytest.mark.parametrize("voice", ["piper", "s0"])
def test_one_synthetic_voice_is_in_every_split_and_people_stay_apart(tmp_path, voice):
    rows = manifest_rows("a", takes=3)
    rows["path"] = rows["label"] + "/" + rows["path"].str.replace("bonafide|spoof", "", regex=True)
    corpus = read(tmp_path, rows.assign(speaker=rows["speaker"].mask(rows.label == "spoof", voice)))
    genuine, spoofed = (corpus.table.query(f"label == {label}") for label in (0, 1))
    assert set(genuine["split"]) == set(SPLITS)
    assert (genuine.groupby("speaker")["split"].nunique() == 1).all()
    assert list(spoofed["split"]) == list(genuine["split"])
    assert f"such as {voice!r}, are also trained on" in corpus.remarks[0]


def test_rows_without_a_speaker_take_their_sources_or_are_remarked(tmp_path):
    rows = pd.DataFrame(
        (f"{label}/{n}.{suffix}", label, f"s{n % 8}" * (label == "real"))
        for label, suffix in (("real", "flac"), ("fake", "wav"))
        for n in range(40)
    ).set_axis(["path", "label", "speaker"], axis="columns")
    corpus = read(tmp_path, rows)
    real, fake = corpus.table["split"].to_numpy().reshape(2, -1)
    assert list(real) == list(fake) and not corpus.remarks

    splits = ["test" if n < 4 else "dev" if n < 8 else "train" for n in range(40)] * 2
    rows = rows.assign(split=splits, path=rows["path"].str.replace("fake/", "fake/x"))
    shared, unnamed = read(tmp_path, rows).remarks
    assert "4 of 4 test speakers" in shared and "36 of 72 training and test rows" in unnamed


def test_paths_start_at_the_root_which_a_table_beside_its_audio_shows(tmp_path):
    (folder := tmp_path / "fake/en/tts").mkdir(parents=True)
    (folder / "0.wav").touch()
    for table in (folder / "meta.csv", tmp_path / "fake/meta.csv"):
        table.write_text("path|transcript\n./fake/en/tts/0.wav|Well, good day.\n")
        assert list(listed_files(table, root=tmp_path)["path"]) == [str(folder / "0.wav")]
    assert list(listed_files(folder / "meta.csv")["path"]) == [str(folder / "0.wav")]
    with pytest.raises(InputError, match="is not a folder"):
        listed_files(table, root=tmp_path / "absent")


def test_a_file_to_score_has_one_label(tmp_path):
    (tmp_path / "list.csv").write_text("path,label\na.wav,real\na.wav,real\na.wav,fake\n")
    with pytest.raises(InputError, match=r"line 4: path .* another label"):
        listed_files(tmp_path / "list.csv")
