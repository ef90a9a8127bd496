"""The tables of a run folder, read without JAX."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cljax.data.tables import parse_numbers, read_table, refuse_cells
from cljax.errors import InputError
from cljax.runs.spec import RunSpec, read_spec
from cljax.train.plan import JOINT, SINGLE

RESULTS_FILE = "results.csv"
FAILURES_FILE, GROUPS_FILE = "failures.csv", "groups.csv"
DEV_RESULTS_FILE = "dev_results.csv"
UTTERANCES_FILE, DIAGNOSTICS_FOLDER = "utterances.csv", "diagnostics"
DECISIONS_FILE, BREAKDOWN_FILE = "decisions.csv", "breakdown.csv"
ROUTING_ACCURACY_FILE, ORACLE_FILE = "routing_accuracy.csv", "oracle.csv"

_STEP = ("method", "ordering", "seed", "step")
RESULT_COLUMNS = (*_STEP, "task", "eer")
FAILURE_COLUMNS = ("method", "prefix", "seed", "cause")
DETAIL_COLUMNS = {
    DECISIONS_FILE: (*_STEP, "task", "threshold", "false_accept", "false_reject", "act_dcf"),
    BREAKDOWN_FILE: (*_STEP, "by", "task", "group", "spoofs", "eer"),
    ROUTING_ACCURACY_FILE: (*_STEP, "task", "label", "utterances", "accuracy"),
    ORACLE_FILE: RESULT_COLUMNS,
}
"""The tables that say more of each sequence than its EERs. A run has those that apply to it."""

POOLED = "pooled"
"""In the `task` column: one EER over the test scores of all tasks."""
BASELINES = ("naive", "sequential")
"""In the `method` column: plain fine-tuning, under each paper's name for it."""

# Names that already start with apostrophes get one more, so that reading can undo it.
_FORMULA = r"(?='*\s*[=+\-@])"
_TYPES = {
    **dict.fromkeys(("method", "ordering", "prefix", "task", "cause"), "str"),
    **dict.fromkeys(("by", "group", "speaker", "id", "common_group"), "str"),
    **dict.fromkeys(("Method", "Task", "Other task"), "str"),
    **dict.fromkeys(("seed", "step", "epoch", "label", "spoofs", "utterances"), "int64"),
    "selected": "bool",
}


class RunResults(NamedTuple):
    """What a run measured.

    Attributes:
        spec: The run's, or None for a bare table.
        results: `RESULT_COLUMNS`, with EERs as fractions.
        failures: `FAILURE_COLUMNS`, one row per training that diverged.
    """

    spec: RunSpec | None
    results: pd.DataFrame
    failures: pd.DataFrame


def read_results(path: Path) -> RunResults:
    """Reads a run folder, or a results table along with any run files beside it."""
    table = results_file(path)
    if not table.exists():
        raise InputError(f"{table} does not exist. Give a run folder or its {RESULTS_FILE}.")
    spec = read_spec(table.parent)
    return RunResults(spec, read_eers(table), _read_failures(table.parent / FAILURES_FILE))


def results_file(path: Path) -> Path:
    """The results table that a run folder or a bare file stands for."""
    return path / RESULTS_FILE if path.is_dir() else path


def read_eers(path: Path) -> pd.DataFrame:
    """Reads a table with `RESULT_COLUMNS`, such as `results.csv` or `groups.csv`."""
    cells = _read_columns(path, RESULT_COLUMNS)
    lower = cells["method"].str.lower()
    table = cells.assign(
        method=lower.where(lower.isin([SINGLE, JOINT, *BASELINES]), cells["method"]),
        seed=_counts(path, cells["seed"]),
        step=_counts(path, cells["step"]),
        eer=parse_numbers(path, cells["eer"]),
    )
    refuse_cells(path, cells["eer"], ~table["eer"].between(0, 1), "Write it as a fraction of 1.")
    tasks = {ordering: ordering.split("-") for ordering in table["ordering"].unique()}
    malformed = [key for key, names in tasks.items() if len(set(names) - {""}) < len(names)]
    remedy = "An ordering names each task once, as in 2-1-3."
    refuse_cells(path, cells["ordering"], cells["ordering"].isin(malformed), remedy)
    steps = table["ordering"].map({ordering: len(names) for ordering, names in tasks.items()})
    remedy = (
        "Steps count from 0, one for each task of the ordering. "
        "Check also that a spreadsheet has not turned the ordering into a date."
    )
    refuse_cells(path, cells["step"], table["step"].to_numpy() >= steps.to_numpy(), remedy)
    return table.reset_index(drop=True)


def read_written(
    path: Path,
    required: Sequence[str] = (),
    also: Callable[[str], bool] = lambda _: False,
    *,
    others: str | None = "float64",
    most_rows: int | None = None,
) -> pd.DataFrame:
    """Reads a table that `to_csv` wrote. Names such as 01 and NA stay as they are.

    Args:
        path: The file.
        required: Columns that it must have. Without any, all are read.
        also: Says which other columns to read.
        others: The type of the columns that a run gives no meaning; None infers it.
        most_rows: Where to stop.
    """
    remedy = "Run the training command again, which rewrites a run's tables and trains nothing."
    types: Any = defaultdict(lambda: others, _TYPES) if others else _TYPES
    try:
        table = pd.read_csv(
            path,
            usecols=lambda name: not required or name in required or also(name),
            dtype=str if others == "str" else types,
            keep_default_na=False,
            na_values=[""],
            nrows=most_rows,
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. {remedy}") from error
    if missing := [name for name in required if name not in table]:
        raise InputError(f"{path} has no {missing[0]!r} column. {remedy}")
    return _without_guards(table)


def no_rows(columns: Sequence[str]) -> pd.DataFrame:
    """An empty table with the types that `read_written` gives."""
    return pd.DataFrame({name: pd.Series(dtype=_TYPES.get(name, "float64")) for name in columns})


def grids(methods: Iterable[str]) -> dict[str, list[str]]:
    """The methods that differ from another only in settings, by their name without any."""
    families: dict[str, list[str]] = {}
    for name in dict.fromkeys(methods):
        families.setdefault(re.sub(r"\([^()]*\)", "", name), []).append(name)
    return {family: names for family, names in families.items() if len(names) > 1}


def to_csv(table: pd.DataFrame) -> str:
    """A table as CSV, with an apostrophe before text that a spreadsheet would run as a formula.

    The readers in this module take that apostrophe off again.
    """
    header = [re.sub(f"^{_FORMULA}", "'", str(name)) for name in table]
    safe = _substitute(table, f"^{_FORMULA}", "'")
    return safe.to_csv(header=header, index=False, lineterminator="\n")


def _without_guards(table: pd.DataFrame) -> pd.DataFrame:
    """A table's cells without the apostrophes that `to_csv` added."""
    return _substitute(table, f"^'{_FORMULA}", "")


def _substitute(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    """Replaces a pattern in every cell that holds text. Names repeat, so each is tried once."""
    table, regex = table.copy(deep=False), re.compile(pattern)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        found = [x for x in table[name].unique() if isinstance(x, str) and regex.match(x)]
        if found:
            changes = {text: regex.sub(replacement, text) for text in found}
            table[name] = [changes.get(cell, cell) for cell in table[name]]
    return table


def _read_failures(path: Path) -> pd.DataFrame:
    if not path.exists():
        return no_rows(FAILURE_COLUMNS)
    cells = _read_columns(path, FAILURE_COLUMNS)
    return cells.assign(seed=_counts(path, cells["seed"])).reset_index(drop=True)


def _read_columns(path: Path, columns: tuple[str, ...]) -> pd.DataFrame:
    return _without_guards(read_table(path, columns)[list(columns)])


def _counts(path: Path, cells: pd.Series) -> np.ndarray:
    numbers = parse_numbers(path, cells)
    bad = (numbers < 0) | (numbers > 2**53) | (numbers % 1 != 0)
    refuse_cells(path, cells, bad, "Write a whole number, 0 or more.")
    return numbers.astype(np.int64)
