from types import SimpleNamespace

import beyond
import beyond_corpora
import comparison
import numpy as np
import open_methods
import pandas as pd
import pytest
from scipy import stats
from toy import toy

from cljax import load_run
from cljax.strategies.base import BACKBONE, BEAMFORMER
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment
from cljax.train.methods import parse_methods
from cljax.train.schedule import Schedule


@pytest.fixture
def on_the_toy(monkeypatch):
    def train(options, out, *, method, seeds, **changes):
        orderings = changes.pop("orderings", options.get("orderings", ""))
        setup = toy(schedule=Schedule(epochs=2, batch_size=4, **{"learning_rate": 0.05} | changes))
        methods = method if isinstance(method, str) else ",".join(method)
        run_experiment(Experiment(setup, methods, orderings, seeds, False), out)
        return load_run(out)

    monkeypatch.setattr(comparison, "_train", train)
    monkeypatch.setattr("cljax.report.folder.draw_figures", lambda *_: {})


@pytest.mark.slow
@pytest.mark.usefixtures("on_the_toy")
def test_settings_are_chosen_on_dev_data_and_their_final_eers_are_averaged(tmp_path):
    search = comparison.Search(["naive(learning_rate=1e-9|0.05)", "lda(ridge=1|2)"], [1e-9, 0.05])
    chosen = comparison.choose({}, search, tmp_path)
    dev = pd.read_csv(tmp_path / "methods/dev_results.csv").groupby("method")["eer"].mean()
    assert (chosen.methods[0], chosen.joint_rate) == (dev.filter(like="naive").idxmin(), 0.05)
    figures = comparison.measure({"orderings": "1-2-3,3-2-1"}, chosen, tmp_path, 2)
    assert list(figures.index) == [(m, s) for m in [*chosen.methods, "joint"] for s in (0, 1)]
    results = load_run(tmp_path / "methods").results
    final = results.query("step == 2 and seed == 1 and task != 'pooled'")
    for method in chosen.methods:
        expected = 100 * final["eer"][final["method"] == method].mean()
        assert figures.loc[(method, 1), "ae"] == pytest.approx(expected)
    assert comparison.choose({}, search, tmp_path) == chosen


def test_each_method_is_tested_against_the_best_published_one():
    errors = {"naive": [9, 8, 7.5], "ewc(strength=1)": [5, 6, 4], "lda": [1, 1.5, 1]}
    by_seed = pd.DataFrame(errors).rename_axis(index="seed", columns="method").unstack()
    table = comparison.summary(by_seed.to_frame("ae").assign(n=1), ["naive", "ewc"])
    plain, ours = (
        stats.ttest_rel(errors[x], errors["ewc(strength=1)"])[1] for x in ("naive", "lda")
    )
    assert ours < plain
    np.testing.assert_allclose(table["p"], [max(plain, 2 * ours), np.nan, 2 * ours])


def test_every_method_tries_as_many_settings():
    replays = beyond.search_at(beyond.SMALL_RATES)
    grids = [*open_methods.PUBLISHED, *open_methods.OTHERS, *replays.methods]
    sizes = {len(parse_methods(x, [BACKBONE, BEAMFORMER], Schedule(), {})) for x in grids}
    assert sizes == {len(open_methods.RATES)} == {len(replays.joint_rates)}


def test_the_scripts_give_sweep_the_keywords_that_it_takes(tmp_path, monkeypatch):
    def stop(options, screen):
        raise KeyboardInterrupt(options)

    monkeypatch.setattr("cljax.api.place", stop)
    monkeypatch.setattr(beyond, "read_remasc", lambda _: SimpleNamespace(simulated=True))
    with pytest.raises(KeyboardInterrupt) as replays:
        beyond.main(tmp_path / "evaluation", tmp_path, development=tmp_path / "development")
    with pytest.raises(KeyboardInterrupt) as fakes:
        open_methods.main(tmp_path / "manifest.csv", tmp_path, leave_out=("prompting", "ewc"))
    assert replays.value.args[0].data == tmp_path / "development"
    searched = {comparison.bare(grid) for grid in fakes.value.args[0].method}
    assert "lda" in searched and searched.isdisjoint({"ewc", "rfprompt"})


def test_every_room_comes_last_once():
    assert sorted(ordering[-1] for ordering in beyond.rotations(list("1234"))) == list("1234")


@pytest.mark.parametrize("kind", ["loudspeakers", "recorders"])
def test_the_evaluation_corpus_has_no_equipment_of_the_development_corpus(kind):
    stages = (beyond_corpora.settings_of(stage, None) for stage in beyond_corpora.SEEDS)
    used = [{code for room in x.environments for code in getattr(room, kind)} for x in stages]
    assert used[0].isdisjoint(used[1])
