"""Augmentation, low-rank updates and a buffer, from `cljax run` to the detector."""

import dataclasses

import chex
import numpy as np
import pytest
from own_recordings import manifest_rows, write_manifest, write_recordings
from set_ups import set_up
from tiny_backbones import write_tiny_backbone
from tiny_rami import cheap_head  # noqa: F401
from tiny_recordings import exported_scores

import cljax
from cljax.data.audio import decode
from cljax.data.augmentation import KINDS, Augmentation
from cljax.errors import InputError
from cljax.screen import Screen


def test_the_options_choose_the_augmentation(tmp_path):
    manifest = write_recordings(tmp_path, manifest_rows("a"), [(2, 16_000)])

    def chosen(**options):
        system = set_up("run", manifests=manifest, **options).system
        assert system.schedule.balance_classes
        return system.augmentation and dataclasses.astuple(system.augmentation)[:2]

    assert chosen() == (("crop", "noise"), Augmentation.views)
    assert chosen(model="raw-aasist", views=7) == (KINDS, 7)
    assert chosen(augment="Codec, room")[0] == chosen(augment=["room", "codec"])[0]
    assert chosen(augment="none") is None
    for wrong in ({"augment": "none,room"}, {"augment": ""}, {"augment": "none", "views": 3}):
        with pytest.raises(InputError, match="augment"):
            chosen(**wrong)


@pytest.mark.slow
@pytest.mark.usefixtures("cheap_head")
def test_an_update_without_the_old_audio_equals_one_run_and_scores_alike(tmp_path, monkeypatch):
    monkeypatch.setattr("cljax.report.folder.draw_figures", lambda *_: {})
    rows, method = manifest_rows(), "derpp(buffer=4)"
    both = write_recordings(tmp_path, rows, seconds=0.8)
    first, second = (write_manifest(tmp_path, rows[rows.task == t], f"{t}.csv") for t in "ab")
    options = {"backbone": str(write_tiny_backbone(tmp_path / "backbone")), "lora": 2}
    options |= {"method": method, "seconds": 0.5, "epochs": 2, "batch_size": 4}
    options |= {"references": False, "screen": Screen(quiet=True)}
    whole = cljax.sweep("run", tmp_path / "whole", manifests=both, **options)
    begun = cljax.sweep("run", tmp_path / "begun", manifests=first, **options)
    assert whole.spec.settings["augmentation"]["kinds"] == list(KINDS)
    with pytest.raises(InputError, match="augmentation/views was 4"):
        cljax.sweep("run", begun.folder, manifests=first, augment="none", **options)

    stored, detector = whole.scores(method, "a-b"), whole.detector(method)
    clips = np.stack([decode(tmp_path / name, detector.preprocessing) for name in stored["id"]])
    np.testing.assert_allclose(detector.prepared_scores(list(clips)), stored["score"], atol=1e-4)
    exported = exported_scores(whole.folder, tmp_path / "exported", clips[:1])
    np.testing.assert_allclose(exported, detector.scores(clips[:1]), atol=5e-3)

    for path in rows["path"][rows.task == "a"]:
        (tmp_path / path).unlink()
    updated = cljax.update(begun, second, tmp_path / "updated")
    chex.assert_trees_all_equal(updated.params(method, "a-b"), whole.params(method, "a-b"))
