"""Showing the small tables in a run's `diagnostics` folder, whatever their columns."""

import itertools
import re
from pathlib import Path

from cljax.report.formats import Table
from cljax.report.merged import Merged
from cljax.runs.results import DIAGNOSTICS_FOLDER, read_written

MAX_ROWS = 500
_MAX_DECIMALS = 4


def diagnostic_tables(merged: Merged) -> list[Table]:
    """A table for each CSV file, named so that no two share a LaTeX file."""
    tables: dict[str, Table] = {}
    for folder in merged.runs:
        for path in sorted((folder / DIAGNOSTICS_FOLDER).glob("*.csv")):
            stem = "diagnostics_" + re.sub(r"[^a-z0-9]+", "_", path.stem.lower())[:60]
            names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
            name = next(name for name in names if name not in tables)
            title = path.stem.replace("_", " ").strip()
            title = title[:1].upper() + title[1:] + f", in {folder}" * (len(merged.runs) > 1)
            tables[name] = _table(path, name, title)
    return list(tables.values())


def _table(path: Path, name: str, title: str) -> Table:
    cells = read_written(path, others="str", most_rows=MAX_ROWS + 1).fillna("")
    note = f"Only the first {MAX_ROWS} rows of {path.name}." * (len(cells) > MAX_ROWS)
    # The title gives the caveat.
    cells = cells[:MAX_ROWS].drop(columns="caveat", errors="ignore")
    numeric = [x.str.fullmatch(r"(-?\d+(\.\d+)?(e[-+]\d+)?)?").all() for _, x in cells.items()]
    text_columns = max((n + 1 for n, is_number in enumerate(numeric) if not is_number), default=0)
    columns = [
        list(column) if number < text_columns else _aligned(list(column))
        for number, (_, column) in enumerate(cells.items())
    ]
    header = [column.replace("_", " ") for column in cells]
    rows = list(map(list, zip(*columns, strict=True)))
    return Table(name, title, header, rows, note, text_columns, is_main=False)


def _aligned(numbers: list[str]) -> list[str]:
    """All with the same decimals, or in short where those would show too little."""
    decimals = max((len(cell.partition(".")[2]) for cell in numbers), default=0)
    if decimals > _MAX_DECIMALS or any("e" in cell for cell in numbers):
        return [cell and f"{float(cell):z.4g}" for cell in numbers]
    return [cell and f"{float(cell):z.{decimals}f}" for cell in numbers] if decimals else numbers
