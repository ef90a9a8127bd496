import dataclasses
import shutil

import chex
import numpy as np
import pytest
from real_protocol import write_real_protocol
from set_ups import prepared, set_up
from tiny_backbones import write_tiny_backbone

from cljax.data.audio import decode
from cljax.errors import InputError
from cljax.models.speech import frozen_inputs
from cljax.systems import features

NAMES = ("embedded", "query")
ROWS = np.array([77, 3, 3, 119, 20, 0, 41])


@pytest.fixture(scope="module")
def load(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    protocol = write_real_protocol(shared_data, folder / "protocol")

    def load(seed=0, **options):
        backbone = write_tiny_backbone(folder / f"backbone{seed}", seed=seed)
        setup = set_up("rami", data=protocol, scale="small", backbone=backbone, **options)
        heard = dataclasses.replace(setup.system.preprocessing, samples=4000)
        system = dataclasses.replace(setup.system, preprocessing=heard)
        return dataclasses.replace(setup, system=system)

    return load


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLJAX_CACHE", str(tmp_path))
    return tmp_path / "features"


def stored_rows(cache):
    return sum(len(np.load(path)) for path in cache.glob("*/query.npy"))


@pytest.mark.parametrize("names", [NAMES, ("encoded",), ("features", "summary")])
@pytest.mark.slow
def test_cached_and_uncached_inputs_agree(load, names):
    setup = load()
    source = prepared(setup).source
    computed = source.read(ROWS, names)
    source.hold(["1", "2", "3", "4"], names)
    chex.assert_trees_all_equal(source.read(ROWS, names), computed)
    clips = [
        decode(path, setup.system.preprocessing)[0] for path in setup.corpus.table["path"][ROWS]
    ]
    exact = frozen_inputs(setup.system.config, names, setup.system.loaded.weights, np.stack(clips))
    chex.assert_trees_all_close(computed, exact, rtol=1e-3, atol=1e-4)


def test_a_second_run_computes_nothing(load, monkeypatch):
    prepared(load()).source.hold(["1"], NAMES)
    problem = prepared(load())
    monkeypatch.setattr(features, "frozen_program", None)
    problem.source.hold(["1"], NAMES)
    rows = np.concatenate([problem.rows("train", ["1"]), problem.rows("test")])
    assert len(problem.source.read(rows, NAMES)["query"]) == 18 + 4 * 6


def test_where_disk_is_short_only_the_current_task_is_kept(load, cache):
    problem = prepared(load(cache_gb=2e-5))
    for task in "12":
        problem.source.hold([task], NAMES)
        assert stored_rows(cache) == 18 + 6
    everything = prepared(load()).source
    found = problem.source.read(ROWS, NAMES)
    everything.hold(["1", "2", "3", "4"], NAMES)
    chex.assert_trees_all_equal(found, everything.read(ROWS, NAMES))


def test_no_room_for_one_task_is_an_error_that_deletes_nothing(load, cache):
    prepared(load()).source.hold(["1"], NAMES)
    with pytest.raises(InputError, match="Raise `cache_gb=`"):
        prepared(load(cache_gb=0)).source.hold(["2"], NAMES)
    assert stored_rows(cache) == 18 + 6 + 4 * 6


def test_another_backbone_never_reads_this_ones_cache(load):
    first, second = (prepared(load(seed)).source for seed in (0, 1))
    first.hold(["1", "2", "3", "4"], NAMES)
    assert not np.allclose(
        first.read(ROWS, NAMES)["query"], second.read(ROWS, NAMES)["query"], atol=0.01
    )


def test_features_too_large_for_16_bits_are_refused(load):
    setup = load()
    setup.system.loaded.weights["projection"]["kernel"] *= 1e6
    with pytest.raises(InputError, match="`cache_precision=float32`"):
        prepared(setup).source.read(ROWS, NAMES)


def test_one_backbone_after_another_stays_within_the_bound(load, cache, monkeypatch):
    def size_bytes():
        return sum(path.stat().st_size for path in cache.glob("*/*.npy"))

    first = prepared(load()).source
    first.hold(["1", "2", "3", "4"], NAMES)
    expected, rows, bound = first.read(ROWS, NAMES), stored_rows(cache), 1.5 * size_bytes()
    monkeypatch.setenv("CLJAX_CACHE_GB", str(bound / 1e9))
    prepared(load(seed=1)).source.hold(["1", "2", "3", "4"], NAMES)
    assert size_bytes() <= bound
    assert rows <= stored_rows(cache) < 2 * rows
    chex.assert_trees_all_equal(first.read(ROWS, NAMES), expected)


def test_audio_that_changes_during_a_run_is_not_stored_as_the_old(load, tmp_path):
    setup = load()
    paths = setup.corpus.table["path"].tolist()
    paths[0] = shutil.copy(paths[0], tmp_path)
    corpus = dataclasses.replace(setup.corpus, table=setup.corpus.table.assign(path=paths))
    source = prepared(dataclasses.replace(setup, corpus=corpus)).source
    shutil.copy(paths[1], paths[0])
    with pytest.raises(InputError, match="has changed since the run began"):
        source.hold(["1", "2", "3", "4"], NAMES)
