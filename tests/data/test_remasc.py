import json
import re
import shutil

import pandas as pd
import pytest
from set_ups import set_up

from cljax.data.audio import Preprocessing
from cljax.data.cache import cache_audio
from cljax.data.remasc import read_remasc
from cljax.data.simulation import SimulationSettings, simulate
from cljax.data.simulation.environments import PLAZA
from cljax.errors import InputError
from cljax.runs.spec import extended


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    sizes = {"core_utterances": 12, "eval_utterances": 2, "talkers": 4, "spots": 1}
    simulate(SimulationSettings(environments=(PLAZA, PLAZA), clip_seconds=0.1, **sizes), folder)
    return folder


@pytest.fixture
def tiny(original, tmp_path):
    return shutil.copytree(original, tmp_path / "download" / "ReMASC")


def counts(table, *splits):
    by_class = table[table["split"].isin(splits)].groupby(["task", "label"]).size()
    return by_class.unstack().to_numpy().tolist()


def test_real_device_2_has_the_published_counts(real_lists):
    corpus = read_remasc(real_lists)
    table = corpus.table
    assert (corpus.tasks, corpus.simulated) == (("1", "2", "3", "4"), False)
    assert counts(table, "train", "dev") == [[192, 311], [713, 2157], [275, 846], [673, 959]]
    assert counts(table, "test") == [[66, 1373], [159, 585], [80, 1222], [294, 759]]
    assert counts(table, "dev") == [[40, 72], [122, 301], [79, 78], [100, 144]]
    assert table.groupby("speaker")["split"].nunique().max() == 1


@pytest.mark.parametrize(("device", "lacking", "others"), [(1, 2, [1, 3, 4]), (3, 3, [1, 2, 4])])
def test_real_devices_that_lack_a_class_say_what_works(real_lists, device, lacking, others):
    hint = "`environments=" + ",".join(map(str, others))
    with pytest.raises(InputError, match=f"task {lacking} has no genuine.*device {device}.*{hint}"):
        read_remasc(real_lists, device=device)
    table = read_remasc(real_lists, device=device, environments=others).table
    assert table.groupby(["task", "split", "label"]).ngroups == 3 * 3 * 2


def test_real_device_4_gets_a_dev_set_of_about_a_fifth(real_lists):
    core = read_remasc(real_lists, device=4).table.query("split != 'test'")
    shares = (core["split"] == "dev").groupby([core["task"], core["label"]]).mean()
    assert shares.between(0.08, 0.35).all()


def test_zip_with_a_top_folder_equals_the_folder(tiny):
    archive = shutil.make_archive(str(tiny.parent), "zip", tiny.parent)
    corpora = [read_remasc(path) for path in (tiny, tiny.parent, archive)]
    assert all(corpus.simulated for corpus in corpora)
    assert len({cache_audio(c, Preprocessing(microphones=4)).fingerprint for c in corpora}) == 1


def test_published_recipe_trains_on_all_of_core(tiny):
    table = read_remasc(tiny, carve_dev=False, environments=[2]).table
    assert table["split"].value_counts().to_dict() == {"train": 12, "test": 2}


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_metadata_saved_by_a_spreadsheet_reads_the_same(tiny, separator):
    expected, meta = read_remasc(tiny).table, tiny / "core" / "meta.csv"
    text = (meta.read_text().replace(" ", "") + ",,,,,,,,\n\n").replace(",", separator)
    meta.write_text(text, encoding="utf-8-sig", newline="\r\n")
    pd.testing.assert_frame_equal(read_remasc(tiny).table, expected)


def test_metadata_with_every_cell_quoted_reads_the_same(tiny):
    expected, meta = read_remasc(tiny).table, tiny / "core" / "meta.csv"
    meta.write_text(re.sub(r"[^,\n]+", r'"\g<0>"', meta.read_text()))
    pd.testing.assert_frame_equal(read_remasc(tiny).table, expected)


def test_bad_metadata_lines_are_named(tiny):
    meta = tiny / "eval" / "meta.csv"
    first = meta.read_text().splitlines()[0]
    meta.write_text(f"{first}\n{first}\n7,4,1,1,1,1,1,2,1.0\n1.01E+09,2,1,1,1,1,1,2,1.0\n8,2,1")
    with pytest.raises(InputError, match=r"eval.meta") as caught:
        read_remasc(tiny)
    for fault in ("2: id is '10", "3: type is '4'", "4: id is '1.01E+09'", "5: environment is"):
        assert f"line {fault}" in str(caught.value)
    meta.write_text(f"My corpus\n{first}\n")
    with pytest.raises(InputError, match="line 1: id is 'My'"):
        read_remasc(tiny)


def test_one_class_split_and_missing_audio_are_reported_together(tiny):
    meta = tiny / "eval" / "meta.csv"
    meta.write_text("".join(meta.read_text().splitlines(keepends=True)[1:]))
    (tiny / "core" / "data" / "1000001.wav").unlink()
    with pytest.raises(InputError, match=r"(?s)task 1 has no genuine.*1000001\.wav: missing"):
        read_remasc(tiny)


def test_wrong_paths_and_choices_are_explained(tiny):
    for path, options, message in [
        (tiny / "core", {}, "core/meta.csv and eval/meta.csv"),
        (tiny / "absent", {}, "No such file"),
        (tiny / "simulated.json", {}, "not a zip file"),
        (tiny, {"device": 1}, "no recordings by device 1"),
        (tiny, {"device": 5}, "`device=` 1, 2, 3 or 4"),
        (tiny, {"environments": [1, 3]}, "has environments 1,2"),
    ]:
        with pytest.raises(InputError, match=message):
            read_remasc(path, **options)


def test_a_published_run_does_not_go_on_with_another_resampler(tmp_path):
    default, published = (set_up("remasc", recipe=recipe) for recipe in ("default", "published"))
    assert [x.system.preprocessing.resampler for x in (default, published)] == ["soxr", "sinc"]
    released = published.described().as_dict() | {"format_version": 1}
    del released["settings"]["preprocessing"]["resampler"]
    (tmp_path / "config.json").write_text(json.dumps(released))
    with pytest.raises(InputError, match=r"resampler was .* now sinc"):
        extended(tmp_path, published.described())
