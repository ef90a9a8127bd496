import dataclasses

import chex
import numpy as np
import pytest
from tiny_backbones import write_tiny_backbone
from tiny_recordings import manifest, write_recordings

from cljax.data.audio import Preprocessing, read_input
from cljax.data.augmentation import Augmentation
from cljax.data.manifest import read_manifest
from cljax.sweeps.experiment import Setup
from cljax.systems import aasist, raw_aasist

HEARD = Preprocessing(samples=1700, normalise="standard")


@pytest.mark.parametrize("on_frames", [False, True])
def test_only_training_rows_have_views_and_each_is_of_its_own_file(on_frames, tmp_path):
    rows = write_recordings(tmp_path, (1, 2), microphones=1, samples=2000)
    corpus = read_manifest(manifest(rows, tmp_path / "all.csv"))
    system = raw_aasist.SMALL
    if on_frames:
        system = aasist.SMALL.adjusted(backbone=write_tiny_backbone(tmp_path / "backbone"))

    for augmentation in (Augmentation(views=3, chance=0.9), Augmentation(("noise",), 3, 0.9)):
        system = dataclasses.replace(system, preprocessing=HEARD, augmentation=augmentation)
        problem = Setup(corpus, system).problem(system.prepare(corpus)[0])
        problem.source.hold(["1", "2"], ())
        assert [problem.split(name, None, ()).views for name in ("dev", "test")] == [1, 1]

        paths = corpus.table["path"][problem.rows("train", ["2"])]
        recordings, clips = zip(
            *(read_input(tmp_path / path, HEARD) for path in paths), strict=True
        )
        clips += tuple(augmentation.view(x, HEARD, view) for view in (1, 2) for x in recordings)
        expected = system.inputs(np.stack(clips), (), system.network.constants)
        found = problem.split("train", ["2"], ()).every_view().read(np.arange(24))
        chex.assert_trees_all_equal(found, expected)
