"""Merging runs that measured the same thing into one study."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cljax.errors import InputError, raise_problems
from cljax.runs import results as run_files
from cljax.runs.former import changed_methods
from cljax.runs.layout import HISTORY_FILE

_MUST_MATCH = (
    "benchmark",
    "own_data",
    "simulated",
    "recipe",
    "selection",
    "tasks",
    "data_fingerprint",
    "backbone_fingerprint",
    "settings",
)
TRAINING_KEY = ["method", "prefix", "seed"]
_ROW_KEY = ["method", "ordering", "seed", "step", "task"]
_ROUNDING = 1e-6
"""Copies of a result may differ by having been saved to six decimals."""


@dataclass(frozen=True, eq=False)
class Study:
    """The merged results of runs.

    Attributes:
        paths: The run folders and bare tables that were read.
        runs: The `config.json` of each folder that has one.
        config: What the runs' `config.json` files share; empty if none has one.
        results: The rows of `results.csv`, each once.
        groups: The rows of `groups.csv`, each once.
        dev_results: The rows of `dev_results.csv`, each once.
        failures: The rows of `failures.csv`, each once.
        unchecked: Bare tables that were merged with others on trust.
    """

    paths: tuple[Path, ...]
    runs: Mapping[Path, dict[str, Any]]
    config: Mapping[str, Any]
    results: pd.DataFrame
    groups: pd.DataFrame
    dev_results: pd.DataFrame
    failures: pd.DataFrame
    unchecked: tuple[Path, ...]

    @property
    def benchmark(self) -> str | None:
        """None for bare results, and for own data, where the config's names only the model."""
        return None if self.config.get("own_data") else self.config.get("benchmark")

    @property
    def is_rami(self) -> bool:
        return self.benchmark == "rami"

    @property
    def task_word(self) -> str:
        return "environment" if self.benchmark == "remasc" and self._has_rooms_as_tasks else "task"

    @property
    def _has_rooms_as_tasks(self) -> bool:
        """ReMASC's environments are numbered; its devices and cells have keys such as `d2`."""
        return all(task.isdecimal() for task in self.config.get("tasks", ()))

    @property
    def caveat(self) -> str:
        """What every table and figure must say about the data, if anything."""
        caveats = {
            "simulated data": self.config.get("simulated"),
            "a pool drawn by cljax, not the paper's": self.config.get("pool") == "ours",
            "test speakers were trained on": self.config.get("shared_speakers"),
            "epoch selection saw the test set": self.config.get("selection") == "test",
        }
        return "; ".join(caveat for caveat, applies in caveats.items() if applies)

    def task_title(self, task: str) -> str:
        title = self.config.get("task_titles", {}).get(task, task)
        return title if title == task or self.config.get("own_data") else f"{task} {title}"

    def files(self, name: str) -> list[Path]:
        """The file of that name in each run that has it."""
        return [folder / name for folder in self.runs if (folder / name).exists()]

    def read_details(self, name: str, key: Sequence[str]) -> pd.DataFrame:
        """The rows of one of `DETAIL_COLUMNS`' tables, each once."""
        return self._read(name, run_files.DETAIL_COLUMNS[name], key, lambda _: False)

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


def load_study(paths: Sequence[Path]) -> Study:
    """Reads and merges runs. Different corpora or settings, and conflicting rows, are refused."""
    if not paths:
        raise InputError("There is nothing to report on. Give a run folder or a results.csv.")
    runs = {path: run_files.read_results(path) for path in paths}
    configs = {path: run.config for path, run in runs.items() if run.config is not None}
    _check_comparable(configs)
    results = _merge({path: run.results for path, run in runs.items()})

    def beside_results(name: str) -> pd.DataFrame:
        files = (run_files.results_file(path).with_name(name) for path in configs)
        tables = {path: run_files.read_eers(path) for path in files if path.exists()}
        return _merge(tables) if tables else results.iloc[:0]

    definitions = ChainMap(*(config.get("method_definitions", {}) for config in configs.values()))
    return Study(
        paths=tuple(runs),
        runs={run_files.results_file(path).parent: config for path, config in configs.items()},
        config={**next(iter(configs.values()), {}), "method_definitions": definitions},
        results=results,
        groups=beside_results(run_files.GROUPS_FILE),
        dev_results=beside_results(run_files.DEV_RESULTS_FILE),
        failures=pd.concat([run.failures for run in runs.values()]).drop_duplicates(),
        unchecked=tuple(path for path in runs if path not in configs and len(runs) > 1),
    )


def _check_comparable(configs: Mapping[Path, Mapping[str, Any]]) -> None:
    settings = [
        (path, pd.json_normalize({key: config.get(key) for key in _MUST_MATCH}).to_dict("list"))
        for path, config in configs.items()
    ]
    for path, theirs in settings[1:]:
        first_path, ours = settings[0]
        raise_problems(
            f"{first_path} and {path} differ, so they cannot be merged. Report on each alone.",
            [
                f"{key}: {ours.get(key, ['unset'])[0]} and {theirs.get(key, ['unset'])[0]}"
                for key in ours | theirs
                if ours.get(key) != theirs.get(key)
            ],
        )
    for (one, first), (other, second) in itertools.combinations(configs.items(), 2):
        raise_problems(
            f"{one} and {other} trained these methods differently. Report on each alone.",
            changed_methods(*(c.get("method_definitions", {}).values() for c in (first, second))),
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
