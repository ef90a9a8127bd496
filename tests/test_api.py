"""The library's three functions take objects and return objects."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from own_recordings import voice
from tiny_recordings import manifest, use_cheap_model, write_recordings

import cljax
from cljax import api
from cljax.errors import InputError
from cljax.screen import Screen
from cljax.strategies.ewc import EWC
from cljax.systems.malrad import PAPER

QUIET = Screen(quiet=True)
METHOD = "ewc(strength=10)"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Three tasks of recordings, and a cheap model for them."""
    folder = tmp_path_factory.mktemp("api")
    rows = write_recordings(folder, samples=8000)
    for number, path in enumerate(rows.path):
        soundfile.write(folder / path, voice(number, 0.5, 2, muffled=number % 2), 16_000)
    manifest(rows[rows.task < 3], folder / "old.csv")
    manifest(rows, folder / "all.csv")
    with pytest.MonkeyPatch.context() as patch:
        use_cheap_model(patch)
        patch.setattr("cljax.report.folder.draw_figures", lambda *_: {})
        patch.setattr("cljax.diagnostics.costs.TIMING_SECONDS", 0)
        yield folder


def sweep(home, method):
    options = {"seconds": 0.5, "epochs": 2, "batch_size": 4, "references": False}
    return cljax.sweep(
        "run", home / "run", manifests=home / "old.csv", method=method, screen=QUIET, **options
    )


@pytest.fixture(scope="module")
def run(home):
    return sweep(home, [EWC(strength=10.0), "naive"])


def test_a_strategy_is_the_method_that_its_name_is(home, run, monkeypatch, capsys):
    assert set(run.results["method"]) == {METHOD, "naive"}
    assert run.find().method.strategy == EWC(strength=10.0)
    assert not run.scores(METHOD, "1-2").equals(run.scores("naive", "1-2"))
    monkeypatch.delattr("cljax.train.task.Runner.train_task")
    for same in (EWC(strength=10), f"{METHOD},naive"):
        assert sweep(home, same).results.equals(run.results)
    assert capsys.readouterr() == ("", "")


def test_an_update_takes_a_run_or_one_of_its_models(home, run):
    for name, model in {METHOD: run, "naive": run.find("naive")}.items():
        new = cljax.update(model, home / "all.csv", home / name, screen=QUIET)
        assert (new.spec.methods, new.spec.orderings) == ([name], ["1-2-3"])
        assert new.threshold(name, "1-2") == run.threshold(name, "1-2")
        assert new.detector().threshold == new.threshold(name, "1-2-3")


def test_diagnostics_take_the_run_that_a_sweep_returns(run):
    tables = cljax.diagnose(run, sequences=1)
    assert tables.keys() == run.diagnostics.keys()
    assert tables["batch_norm_drift"]["Method"].tolist() == [METHOD, "naive"]
    with pytest.raises(InputError, match="need the recordings"):
        cljax.diagnose(cljax.load_run(run.folder))


def test_a_sweep_takes_lists_paths_and_numpys_numbers(run, monkeypatch):
    placed = []
    monkeypatch.setattr(api, "train", lambda where, *_, **__: placed.append(where))
    options = {"method": ["naive", "gpm"], "environments": (1, 3), "seeds": np.int64(3)}
    opened = cljax.sweep("remasc", str(run.folder), learning_rate=1, scale="paper", **options)
    ((experiment, folder),) = placed
    assert opened.folder == folder == run.folder
    assert (experiment.methods, experiment.seeds) == ("naive,gpm", 3)
    assert experiment.setup.corpus.tasks == ("1", "3")
    assert experiment.setup.system.schedule == dataclasses.replace(PAPER.schedule, learning_rate=1)


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        ("report", {}, "Give remasc or rami or run"),
        ("remasc", {"methods": "gpm"}, "Did you mean method?"),
        ("remasc", {"method": EWC}, r"strategies such as EWC\(\)"),
        ("remasc", {"recipe": "Published"}, "'default' or 'published'"),
        ("remasc", {"seeds": "2"}, "`seeds=` must be int"),
        ("remasc", {"seeds": np.arange(2)}, "`seeds=` must be int"),
        ("run", {}, "needs the option manifests"),
        ("run", {"manifests": "absent.csv"}, "absent.csv"),
        ("run", {"data": "absent.csv"}, "no option data"),
        ("rami", {"diagnose": "no"}, "`diagnose=` must be bool"),
    ],
)
def test_a_sweep_refuses_what_the_command_would(preset, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        cljax.sweep(preset, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_only_the_command_line_names_flags():
    package = Path(cljax.__file__).parent
    below = [path for path in package.rglob("*.py") if path.parent != package / "cli"]
    found = {
        (path.name, flag)
        for path in below
        for flag in re.findall(r"(?<![\w-])--[a-z][a-z-]+", path.read_text(encoding="utf-8"))
    }
    of_other_programs = {("hub.py", "--local-dir")}
    assert len(below) > 100 and found <= of_other_programs
