import dataclasses
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from own_recordings import manifest_rows, write_manifest, write_recordings
from set_ups import prepared, set_up
from tiny_backbones import write_tiny_backbone

import cljax
from cljax import api
from cljax.cli import main
from cljax.data import survey
from cljax.data.audio import decode
from cljax.data.task_names import task_key
from cljax.errors import InputError
from cljax.presets.options import OwnOptions
from cljax.runs.results import read_results
from cljax.screen import Screen
from cljax.systems import SYSTEMS


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return str(write_tiny_backbone(tmp_path_factory.mktemp("backbone")))


def load_own(manifest, **options):
    return set_up("run", manifests=manifest, **options)


def test_the_model_follows_the_options_and_else_the_channels(tmp_path, backbone, monkeypatch):
    small = dataclasses.replace(SYSTEMS["aasist"].small, backbone=backbone)
    monkeypatch.setitem(SYSTEMS, "aasist", SYSTEMS["aasist"]._replace(small=small))
    arrays = write_recordings(tmp_path / "a", manifest_rows(), [(2, 16_000), (3, 8000)])
    mixed = write_recordings(tmp_path / "m", manifest_rows(), [(2, 16_000), (1, 8000)])

    def chosen(manifest, **settings):
        system = load_own(manifest, **settings).system
        return system.name, system.preprocessing.shape[0]

    assert chosen(arrays) == ("malrad", 3)
    assert chosen(mixed) == chosen(arrays, method="naive,rfprompt(routing=x)") == ("aasist", 1)
    assert chosen(mixed, method="tsb+ewc") == chosen(mixed, model="malrad") == ("malrad", 2)
    assert chosen(mixed, microphones=1) == ("malrad", 1)
    for cause, options in {
        "one model": {"backbone": backbone, "microphones": 2},
        "`seconds=` must": {"seconds": 1e6},
        "`microphones=` must": {"microphones": 65},
    }.items():
        with pytest.raises(InputError, match=cause):
            load_own(arrays, **options)


def test_the_default_method_is_lda_unless_a_network_is_asked_for_or_was_begun(tmp_path):
    manifest = write_recordings(tmp_path, manifest_rows("ab"), [(2, 16_000)])

    def asked(**options):
        placed = api.place(OwnOptions(manifests=manifest, **options), Screen(quiet=True))
        return placed.experiment.methods, placed.experiment.references

    assert asked() == ("lda", False)
    assert asked(method="lda") == ("lda", True)
    assert asked(epochs=2) == asked(model="malrad") == ("naive", True)
    former = shutil.copytree(Path(__file__).parents[1] / "fixtures/run-format-1", tmp_path / "old")
    assert asked(out=former) == (cljax.load_run(former).spec.methods[0], True)


def test_a_corpus_to_test_on_has_no_say_in_the_model(tmp_path):
    arrays = write_recordings(tmp_path / "a", manifest_rows("a"), [(2, 16_000)])
    rows = manifest_rows("w", speakers=1)
    write_recordings(tmp_path / "w", rows.assign(task=rows["label"]), [(1, 16_000), (3, 8000)])
    setup = load_own(arrays, test_on=write_manifest(tmp_path / "w", rows))
    assert (setup.system.name, setup.system.preprocessing.microphones) == ("malrad", 2)
    assert setup.corpus.unseen_tasks == ("w",) and setup.corpus.about["fewest_channels"] == 2
    assert any("some files have 1 or 3" in remark for remark in setup.corpus.remarks)


def test_faults_of_the_table_and_of_the_audio_come_in_one_message(tmp_path, capsys):
    rows = manifest_rows()
    write_recordings(tmp_path, rows, seconds=0.01)
    files = [tmp_path / path for path in rows["path"]]
    files[1].unlink()
    files[2].write_text("not audio")
    soundfile.write(files[3], np.zeros((8, survey.MAX_CHANNELS + 1)), 16_000)
    soundfile.write(files[4], np.zeros(survey.MAX_RECORDING_SECONDS + 1), 1)
    rows.loc[0, "label"] = "maybe"
    with pytest.raises(SystemExit, match="2"):
        main(["run", str(write_manifest(tmp_path, rows)), "--out", str(tmp_path / "run")])
    message = capsys.readouterr().err
    for part in ("'maybe'", "1 of 23 audio files", "undecodable", "limit of 64", "limit of 3,600"):
        assert part in message
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("formats", "remedy"),
    [([(2, 16_000), (2, 8000)], "to 8000 Hz"), ([(2, 16_000), (4, 16_000)], "only 2 of")],
)
def test_an_empty_band_or_channel_that_gives_the_class_away_is_refused(tmp_path, formats, remedy):
    rows = manifest_rows("a")
    write_recordings(tmp_path, rows.assign(task=rows["label"]), formats, 0.01)
    with pytest.raises(InputError, match=remedy):
        load_own(write_manifest(tmp_path, rows))


def test_other_differences_in_format_are_remarked(tmp_path):
    rows = manifest_rows("a")
    write_recordings(tmp_path, rows.assign(task=rows["label"]), [(2, 48_000), (4, 44_100)])
    channels, rate = load_own(write_manifest(tmp_path, rows), microphones=2).corpus.remarks
    assert "the same channel count" in channels and "the same sample rate" in rate


def test_a_short_recording_fills_the_clip_up_to_the_frame_that_decides(tmp_path):
    manifest = write_recordings(tmp_path, manifest_rows("a"), [(2, 16_000)], seconds=0.5)
    clip = decode(tmp_path / manifest_rows("a")["path"][0], load_own(manifest).system.preprocessing)
    periods = [n for n in range(4096, 8001, 64) if np.array_equal(clip[:, n:], clip[:, :-n])]
    assert periods and clip[:, -512:].any()


@pytest.mark.slow
def test_arrays_of_mixed_sizes_with_awkward_names_are_learned(tmp_path, capsys):
    names = ["far-field, <b>[car]</b>", "pooled", "Büro"]
    rows = manifest_rows(names, takes=3).assign(attack="muffle")
    manifest = write_recordings(tmp_path, rows, [(2, 16_000), (3, 22_050)])
    arguments = ["--orderings", "-".join(names[::-1]), "--out", str(tmp_path / "run")]
    main(["run", str(manifest), *arguments, "--seconds", "0.5", "--no-references"])
    assert names[0] in capsys.readouterr().out
    run, keys = cljax.load_run(tmp_path / "run"), [task_key(name) for name in names]
    results = read_results(run.folder).results
    assert run.config["own_data"]
    assert run.config["task_titles"] == dict(zip(keys, names, strict=True))
    assert set(results["ordering"]) == {"-".join(keys[::-1])}
    assert set(results["task"]) == {*keys, "pooled"}
    assert results.query("step == 2 and task == @keys[0]")["eer"].item() < 0.2
    assert "muffle" in (tmp_path / "run" / "utterances.csv").read_text()


def test_paths_and_labels_alone_are_one_task_without_references(
    tmp_path, backbone, monkeypatch, capsys
):
    rows = manifest_rows("a", takes=2)
    write_recordings(tmp_path / "data", rows)
    write_manifest(tmp_path / "data", rows[["path", "label"]], "mine.csv")
    monkeypatch.chdir(tmp_path)
    main(["run", "data/mine.csv", "--backbone", backbone, "--dry-run"])
    shown = capsys.readouterr().out
    assert "runs/mine" in shown
    assert "1 (1 still to do)" in shown and "Method: lda" in shown
    assert re.search(r"Disk for results +1\d\.\d MB", shown), "the covariance counts"
    main(["run", "data/mine.csv", "--backbone", backbone, "--method", "lda,analytic", "--dry-run"])
    assert "2 (2 still to do)" in capsys.readouterr().out
    problem = prepared(load_own("data/mine.csv", backbone=backbone))
    assert sum(len(problem.rows(split, ["1"])) for split in ("train", "dev", "test")) == 24
