import dataclasses
import tarfile
from pathlib import Path

import pandas as pd
import pytest

from cljax.cli import protocols as command
from cljax.data import rami
from cljax.data.corpora.asvspoof import LISTS_OF_5, read_asvspoof5, read_asvspoof2019
from cljax.data.listings import Reading
from cljax.data.manifest import inspect_manifest
from cljax.data.rami.draw import draw_pool
from cljax.data.rami.mechanisms import PACKAGED_TABLE, read_mechanisms
from cljax.errors import InputError

SIZES = {"train_size": 8, "dev_size": 6, "eval_size": 8}


def write_list(path, lines, audio_folder, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    audio_folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        (audio_folder / file).touch()


def write_asvspoof2019(root):
    for split, kind in [("train", "trn"), ("dev", "trl"), ("eval", "trl")]:
        keys = ["- bonafide"] * 8 + ["A02 spoof"] * 12 + ["A04 spoof", "A01 spoof"] * 4
        names = [f"LA_{split}_{n}" for n in range(len(keys))]
        write_list(
            root / "ASVspoof2019_LA_cm_protocols" / f"ASVspoof2019.LA.cm.{split}.{kind}.txt",
            [f"LA_{split} {name} - {key}" for name, key in zip(names, keys, strict=True)],
            root / f"ASVspoof2019_LA_{split}" / "flac",
            [f"{name}.flac" for name in names],
        )


def write_asvspoof5(root):
    for split, (list_name, audio) in LISTS_OF_5.items():
        keys = ["- bonafide bonafide"] * 8 + ["AC1 A02 spoof"] * 8
        lines = [f"S_{split} {split}_{n} F - - - {key} -" for n, key in enumerate(keys)]
        write_list(root / list_name, lines, root / audio, [f"{split}_{n}.flac" for n in range(16)])


def write_codecfake(root):
    """Every speaker is in every split, and the test conditions share their real files."""
    for subset, take, prefix, method in [
        ("train", 1, "F01", "1"),
        ("dev", 2, "F01", "1"),
        ("test/C1", 3, "F01", "1"),
        ("test/C2", 3, "F02", "2"),
        ("test/A1", 3, "L1", "L1"),
    ]:
        reals = [f"p{225 + n}_00{take}.wav" for n in range(20)]
        reals += [f"SSB{n:04}000{take}.wav" for n in range(20)]
        lines = [f"{name} real {method if prefix == 'L1' else 0}" for name in reals]
        lines += [f"{prefix}_{name} fake {method}" for name in reals]
        path = root / "label" / f"{Path(subset).name}.txt"
        write_list(path, lines, root / subset, [line.split()[0] for line in lines])


def write_atadd(root):
    kinds = ["speech,real,-", "speech,fake,CosyVoice", "speech,fake,MelGAN", "music,fake,MusicGen"]
    for split in ("train", "dev"):
        names = [f"ATADD_T2_{split}_{n:06}.flac" for n in range(72)]
        lines = [f"{name},{kinds[n % 4]}" for n, name in enumerate(names)]
        lines.insert(0, "name,type,label,generator")
        write_list(root / "label" / f"{split}.csv", lines, root / split, names)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpora")
    write_asvspoof2019(root / "2019" / "LA")
    write_asvspoof5(root / "5")
    write_codecfake(root / "codecfake")
    write_atadd(root / "at-add" / "T2")
    return rami.DrawSettings(*(root / n for n in ("2019", "5", "codecfake", "at-add")), **SIZES)


def test_drawn_protocols_are_balanced_apart_and_marked(settings, tmp_path, capsys):
    command.run(command.Options(tmp_path, **dataclasses.asdict(settings)))
    assert "not the paper's" in capsys.readouterr().out
    folder = rami.find_protocol(tmp_path)
    assert rami.pool_origin(folder) == rami.pool_origin(tmp_path) == "ours"
    table = rami.read_protocol(folder).table
    assert table.groupby(["split", "task", "label"]).size().tolist() == [6] * 8 + [8] * 16
    assert all(Path(path).is_file() for path in table["path"])
    assert (table["id"].str.split(":").str[0] == table["dataset"]).all()

    train = table[table["split"] == "train"]
    assert train.query("label == 0").groupby(["task", "dataset"]).size().tolist() == [2] * 16
    assert train.query("label == 1 and task == '1'")["generator"].value_counts().tolist() == [4, 4]
    assert sorted(train.query("label == 1 and task == '2'")["dataset"].value_counts()) == [2, 3, 3]

    codecfake = table[table["dataset"] == "codecfake"]
    stems = codecfake["path"].map(lambda path: Path(path).stem)
    assert stems[codecfake["label"] == 0].is_unique
    speakers = stems.map(lambda s: s[-8:-4] if "p" in s else s[-11:-4])
    assert speakers.equals(codecfake["speaker"])
    assert codecfake.groupby(speakers)["split"].nunique().max() == 1


def test_seed_alone_decides_the_pool(settings):
    first, again, other = (draw_pool(dataclasses.replace(settings, seed=s)) for s in (1, 1, 2))
    pd.testing.assert_frame_equal(first, again)
    assert set(first["utt_id"]) != set(other["utt_id"])


def test_mechanism_table_can_be_edited(settings, tmp_path):
    def draw(old, new):
        (tmp_path / "own.csv").write_text(PACKAGED_TABLE.read_text().replace(old, new))
        return draw_pool(dataclasses.replace(settings, mechanisms=tmp_path / "own.csv"))

    rows = draw("asv19_la,A04,classical", "asv19_la,a04,Neural Codec")
    assert set(rows.query("generator == 'A04'")["group"]) == {2}
    assert "MelGAN" not in set(draw("MelGAN,neural_vocoder", "MelGAN,skip")["generator"])
    with pytest.raises(InputError, match="atadd_track2_speech,CosyVoice"):
        draw("CosyVoice", "Other")
    with pytest.raises(InputError, match="mechanism is 'codec'"):
        draw("neural_codec", "codec")


def test_too_little_or_missing_data_is_named(settings, tmp_path):
    write_asvspoof5(tmp_path / "5")
    (tmp_path / "5" / "flac_T" / "train_0.flac").unlink()
    for change, message in [
        ({"eval_size": 9}, "`eval_size=` is 9, and there are 8 real utterances of asv19_la"),
        ({"asvspoof2019": tmp_path}, "has no ASVspoof2019_LA_cm_protocols"),
        ({"asvspoof5": tmp_path}, r"train_0\.flac"),
    ]:
        with pytest.raises(InputError, match=message):
            rami.draw_protocols(dataclasses.replace(settings, **change), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_asvspoof5s_audio_is_found_beside_the_folder_of_its_lists(tmp_path):
    root, lists = tmp_path / "ASVspoof5", tmp_path / "ASVspoof5" / "ASVspoof5_protocols"
    write_asvspoof5(root)
    expected = read_asvspoof5(root)["audio_path"].tolist()
    lists.mkdir()
    for name, _ in LISTS_OF_5.values():
        (root / name).rename(lists / name)
    for given in (tmp_path, root, lists):
        assert read_asvspoof5(given)["audio_path"].tolist() == expected
    for given, count in ((tmp_path, 48), (root, 48), (lists / LISTS_OF_5["train"][0], 16)):
        assert sorted(inspect_manifest(given, Reading())[0].table["path"]) == sorted(
            expected[:count]
        )


def test_official_lists_are_read_and_their_attacks_known(shared_data, tmp_path):
    with tarfile.open(shared_data / "protocol_excerpts.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    old = read_asvspoof2019(tmp_path / "asvspoof2019").set_index("name")
    assert old.groupby(["split", "label"]).size().tolist() == [60, 180, 60, 390, 60, 180]
    path = tmp_path / "asvspoof2019/LA/ASVspoof2019_LA_eval/flac/LA_E_6163791.flac"
    columns = ["speaker", "generator", "label", "audio_path"]
    assert old.loc["LA_E_6163791", columns].tolist() == ["LA_0001", "A09", 1, str(path)]

    new = read_asvspoof5(tmp_path / "asvspoof5").set_index("name")
    path = tmp_path / "asvspoof5/flac_E_eval/E_0009538969.flac"
    assert new.loc["E_0009538969", columns].tolist() == ["E_1607", "A26", 1, str(path)]
    assert new.loc["E_0009538969", "recording"] == "E_0009486171"
    assert new["label"].tolist() == [1, 1, 0, 1, 0, 1, 1, 0]

    known = set(read_mechanisms(PACKAGED_TABLE).index)
    assert set("asv19_la " + old.query("label == 1")["generator"].str.lower()) <= known
    assert {f"asvspoof5_track1 a{n:02}" for n in range(1, 33)} <= known
