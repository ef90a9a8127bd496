"""What the readers share: finding a corpus and reading its headerless lists."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cljax.data.tables import parse_labels, read_headerless, refuse_cells
from cljax.errors import InputError


def find_root(folder: Path, landmark: str, corpus: str) -> Path:
    """The folder that holds `landmark`: the given one, or one directly inside it."""
    folder = folder.expanduser().resolve()
    if (folder / landmark).exists():
        return folder
    found = sorted(folder.glob(f"[!._]*/{landmark}"))
    if len(found) != 1:
        raise InputError(
            f"{folder} has {'several of' if found else 'no'} {landmark}. "
            f"Give the folder of {corpus}, unpacked as it is distributed."
        )
    return found[0].parents[len(Path(landmark).parts) - 1]


def read_list(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """A list with exactly these columns, among them `name` and `label`."""
    rows = read_headerless(path)
    if rows.shape[1] != len(columns):
        raise InputError(
            f"{path} has {rows.shape[1]} columns, not {len(columns)} ({', '.join(columns)}). "
            "Restore the file as it is distributed."
        )
    rows = rows.set_axis(list(columns), axis="columns")
    refuse_two_labels(path, rows)
    return rows.assign(label=parse_labels(path, rows["label"]))


def refuse_two_labels(path: Path, rows: pd.DataFrame) -> None:
    """Raises if one name has two labels. Plain repeats are dropped later."""
    pairs = rows.loc[rows["name"].duplicated(keep=False), ["name", "label"]].drop_duplicates()
    names = pairs["name"]
    refuse_cells(path, names, names.duplicated(), "It has another label above. Keep the right one.")
