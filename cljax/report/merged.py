"""Merging runs that measured the same thing into one set of results."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cljax.errors import InputError, raise_problems
from cljax.presets import BENCHMARKS, Benchmark
from cljax.runs import results as run_files
from cljax.runs.former import changed_methods
from cljax.runs.layout import HISTORY_FILE
from cljax.runs.spec import COMPARABLE, RunSpec
from cljax.train.plan import START

TRAINING_KEY = ["method", "prefix", "seed"]
_ROW_KEY = ["method", "ordering", "seed", "step", "task"]
_ROUNDING = 1e-6
"""Copies of a result may differ by having been saved to six decimals."""


@dataclass(frozen=True, eq=False)
class Merged:
    """The merged results of runs.

    Attributes:
        paths: The run folders and bare tables that were read.
        runs: The description of each folder that has one.
        spec: What those share, with all of their methods.
        results: The rows of `results.csv`, each once.
        groups: The rows of `groups.csv`, each once.
        dev_results: The rows of `dev_results.csv`, each once.
        failures: The rows of `failures.csv`, each once.
        unchecked: Bare tables that were merged with others on trust.
        start: Each task's EER under a published detector that has no task in the tables.
    """

    paths: tuple[Path, ...]
    runs: Mapping[Path, RunSpec]
    spec: RunSpec
    results: pd.DataFrame
    groups: pd.DataFrame
    dev_results: pd.DataFrame
    failures: pd.DataFrame
    unchecked: tuple[Path, ...]
    start: pd.Series

    @property
    def benchmark(self) -> Benchmark:
        return BENCHMARKS.get(self.spec.benchmark or "", Benchmark())

    @property
    def task_word(self) -> str:
        numbered = all(task.isdecimal() for task in self.spec.tasks)
        return self.benchmark.numbered_tasks if numbered else "task"

    @property
    def caveat(self) -> str:
        """What every table and figure must say about the data and the methods, if anything."""
        caveats = {
            "simulated data": self.spec.simulated,
            "a pool drawn by cljax, not the paper's": self.spec.pool == "ours",
            "test speakers were trained on": self.spec.shared_speakers,
            "epoch selection saw the test set": self.spec.selection == "test",
            self.spec.kept_audio: self.spec.kept_audio,
        }
        return "; ".join(caveat for caveat, applies in caveats.items() if applies)

    def task_title(self, task: str) -> str:
        title = self.spec.task_titles.get(task, task)
        return title if title == task or self.spec.own_data else f"{task} {title}"

    def marked_title(self, task: str) -> str:
        """The title for a table that holds both learned and unseen tasks."""
        return self.task_title(task) + " (unseen)" * (task in self.spec.unseen_tasks)

    def files(self, name: str) -> list[Path]:
        """The file of that name in each run that has it."""
        return [folder / name for folder in self.runs if (folder / name).exists()]

    def read_details(self, name: str, key: Sequence[str]) -> pd.DataFrame:
        """The rows of one of `DETAIL_COLUMNS`' tables, each once."""
        table = self._read(name, run_files.DETAIL_COLUMNS[name], key, lambda _: False)
        return _from_first_heard(table, self.spec)

    def read_history(self, also: Callable[[str], bool]) -> pd.DataFrame:
        """The rows of `history.csv`, each once, with the further columns that `also` accepts."""
        key = [*TRAINING_KEY, "epoch"]
        return self._read(HISTORY_FILE, key, key, also)

    def _read(
        self, name: str, columns: Sequence[str], key: Sequence[str], also: Callable[[str], bool]
    ) -> pd.DataFrame:
        tables = [run_files.read_written(path, columns, also) for path in self.files(name)]
        if len(tables) > 1:
            return pd.concat(tables).drop_duplicates(key, ignore_index=True)
        return tables[0] if tables else run_files.no_rows(columns)


def merge_runs(paths: Sequence[Path]) -> Merged:
    """Reads and merges runs. Different corpora or settings, and conflicting rows, are refused."""
    if not paths:
        raise InputError("There is nothing to report on. Give a run folder or a results.csv.")
    runs = {path: run_files.read_results(path) for path in paths}
    specs = {path: run.spec for path, run in runs.items() if run.spec is not None}
    _check_comparable(specs)
    results = _merge({path: run.results for path, run in runs.items()})
    definitions = dict(ChainMap(*(dict(x.method_definitions) for x in reversed(specs.values()))))
    spec = replace(next(iter(specs.values()), RunSpec()), method_definitions=definitions)

    def beside_results(name: str) -> pd.DataFrame:
        files = (run_files.results_file(path).with_name(name) for path in specs)
        tables = {path: run_files.read_eers(path) for path in files if path.exists()}
        return _from_first_heard(_merge(tables) if tables else results.iloc[:0], spec)

    heard = _from_first_heard(results, spec)
    return Merged(
        paths=tuple(runs),
        runs={run_files.results_file(path).parent: spec for path, spec in specs.items()},
        spec=spec,
        results=heard.reset_index(drop=True),
        groups=beside_results(run_files.GROUPS_FILE),
        dev_results=beside_results(run_files.DEV_RESULTS_FILE),
        failures=pd.concat([run.failures for run in runs.values()]).drop_duplicates(),
        unchecked=tuple(path for path in runs if path not in specs and len(runs) > 1),
        start=results.drop(heard.index).groupby("task")["eer"].mean(),
    )


def _from_first_heard(table: pd.DataFrame, spec: RunSpec) -> pd.DataFrame:
    """Without a first task that has no test set, and so can be in no mean over tasks."""
    if not spec.starts_unheard:
        return table
    later = table["ordering"].str.removeprefix(f"{START}-")
    steps = table["step"] - (later != table["ordering"])
    return table.assign(ordering=later, step=steps)[steps >= 0]


def _check_comparable(specs: Mapping[Path, RunSpec]) -> None:
    for (one, first), (other, second) in itertools.combinations(specs.items(), 2):
        raise_problems(
            f"{one} and {other} differ, so they cannot be merged. Report on each alone.",
            [f"{name}: {a} and {b}" for name, a, b in first.differences(second, COMPARABLE)],
        )
        raise_problems(
            f"{one} and {other} trained these methods differently. Report on each alone.",
            changed_methods(*(spec.method_definitions.values() for spec in (first, second))),
        )


def _merge(tables: Mapping[Path, pd.DataFrame]) -> pd.DataFrame:
    rows = pd.concat([table.assign(source=str(path)) for path, table in tables.items()])
    eers = rows.groupby(_ROW_KEY)["eer"]
    conflicts = rows[(eers.transform("max") - eers.transform("min")).to_numpy() > _ROUNDING]
    if len(conflicts):
        key, copies = next(iter(conflicts.groupby(_ROW_KEY)))
        where = ", ".join(f"{name} {value}" for name, value in zip(_ROW_KEY, key, strict=True))
        values = " and ".join(f"{row.eer:g} in {row.source}" for row in copies[:5].itertuples())
        raise InputError(
            f"Conflicting EERs for {where}: {values}. Keep one of them, or report on each alone."
        )
    return rows.drop_duplicates(_ROW_KEY, ignore_index=True).drop(columns="source")
