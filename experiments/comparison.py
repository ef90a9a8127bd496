"""A fair comparison of methods: the same search for each on dev data, then seeds on test data.

    python experiments/open_methods.py open/manifest.csv runs/open

That command uses this module, as does `experiments/beyond.py`.
"""

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import cljax
from cljax.metrics.significance import holm, interval_half_width, paired_t_p
from cljax.report import write_report
from cljax.report.sequences import SEQUENCE_KEY
from cljax.runs.grid import best_setting, final_dev_eers
from cljax.runs.results import (
    DEV_RESULTS_FILE,
    FAILURES_FILE,
    POOLED,
    grids,
    read_results,
    read_written,
)
from cljax.screen import Screen

Options = dict[str, Any]
"""The keywords of `cljax.sweep`."""

NOTE = """Percent, over the n sequences that did not diverge. ±: the 95% interval over seeds.
p: a paired t-test over seeds against the best published method, with Holm's correction.
Seeds share one test set, so neither counts its sampling error."""


class Search(NamedTuple):
    """What to try.

    Attributes:
        methods: A grid for each, all of one size, as in `ewc(strength=1|10|100)`.
        joint_rates: The learning rates of joint training.
    """

    methods: Sequence[str]
    joint_rates: Sequence[float]


class Chosen(NamedTuple):
    """What did best on dev data."""

    methods: list[str]
    joint_rate: float | None


def bare(method: str) -> str:
    return method.partition("(")[0]


def _train(options: Options, out: Path, **changes: Any) -> cljax.Run:
    return cljax.sweep(out=out, references=False, screen=Screen(quiet=True), **options | changes)


def _joint(options: Options, out: Path, rate: float, seeds: int) -> cljax.Run:
    # A reference takes its rate from its run, so each rate has a folder.
    own = {"method": "joint", "orderings": "", "learning_rate": rate, "seeds": seeds}
    return _train(options, out / f"joint-{rate:g}", **own)


def choose(options: Options, search: Search, out: Path) -> Chosen:
    """Trains every setting with one seed, and takes each method's lowest final dev EER."""
    run = _train(options, out / "methods", method=list(search.methods), seeds=1)
    dev, failures = read_written(run.folder / DEV_RESULTS_FILE), read_results(run.folder).failures
    tried = grids(run.spec.methods)
    # The folder may hold later seeds and orderings, which must not change the choice.
    prefixes = list(itertools.accumulate(run.spec.tasks, "{}-{}".format))
    first = dev[(dev["seed"] == 0) & (dev["ordering"] == prefixes[-1])]
    failures = failures[(failures["seed"] == 0) & failures["prefix"].isin(prefixes)]
    methods = [
        best_setting(final_dev_eers(first, failures, tried[bare(grid)])) for grid in search.methods
    ]
    if None in methods:
        raise SystemExit(f"Every setting of a method failed. See {run.folder / FAILURES_FILE}.")
    joint = {r: _joint(options, out, r, 1).history.query("seed == 0") for r in search.joint_rates}
    return Chosen(methods, min(joint, key=lambda rate: joint[rate]["dev_eer"].min(), default=None))


def measure(options: Options, chosen: Chosen, out: Path, seeds: int) -> pd.DataFrame:
    """The final test figures in percent, for each method and seed."""
    runs = [_train(options, out / "methods", method=chosen.methods, seeds=seeds)]
    if chosen.joint_rate:
        runs.append(_joint(options, out, chosen.joint_rate, seeds))
    table = pd.concat(map(_final_figures, runs)).query(f"seed < {seeds}")
    return table.loc[[*chosen.methods, *["joint"] * bool(chosen.joint_rate)]]


def _final_figures(run: cljax.Run) -> pd.DataFrame:
    key, results = SEQUENCE_KEY, read_results(run.folder).results
    final = results[results["step"] == results["ordering"].str.count("-")]
    eers = final.pivot_table("eer", key, "task")
    learned = list(run.spec.tasks)
    data = write_report([run.folder], run.folder / "report").data
    parts = [
        eers[learned].mean(axis=1).rename("ae"),
        data["sequences"].set_index(key)["fm"],
        eers[[POOLED, *learned, *eers.columns.drop([POOLED, *learned])]],
    ]
    if "sequence_details" in data:
        parts.append(data["sequence_details"].set_index(key).filter(["oracle", "routing"]))
    # Orderings share trainings, so only seeds are independent.
    by_seed = (100 * pd.concat(parts, axis=1).astype(float)).groupby(["method", "seed"])
    return by_seed.mean().assign(n=by_seed["ae"].count())


def summary(by_seed: pd.DataFrame, published: Collection[str]) -> pd.DataFrame:
    """The means, with each average EER's interval and its test against the best published one."""
    methods = by_seed.groupby("method", sort=False)
    means, errors = methods.mean().dropna(axis=1, how="all"), by_seed["ae"]
    means["n"] = methods["n"].sum()
    means.insert(1, "±", methods["ae"].agg(interval_half_width))
    if rivals := [name for name in means.index if bare(name) in published]:
        best = means.loc[rivals, "ae"].idxmin()
        gaps = {name: (errors[name] - errors[best]).dropna() for name in means.index.drop(best)}
        means.insert(2, "p", pd.Series(holm([*map(paired_t_p, gaps.values())]), list(gaps)))
    return means


def show(table: pd.DataFrame, chosen: Chosen) -> None:
    formats = {name: {"p": "{:.2g}", "n": "{}"}.get(name, "{:.1f}").format for name in table}
    print(table.to_string(formatters=formats, na_rep=""), NOTE, sep="\n")
    if chosen.joint_rate:
        print(f"Joint training took the learning rate {chosen.joint_rate:g}.")
