"""What a table's labels mean. Words say it themselves; 0 and 1 mean either, by who wrote them."""

from pathlib import Path
from typing import Literal

import pandas as pd

from cljax.data import tables
from cljax.data.corpus import GENUINE
from cljax.errors import InputError

GenuineLabel = Literal[0, 1] | None

# Programs write these headers, and 0 for genuine: `cljax score`, a run, and RAMI's authors.
_FIXED_HEADERS = (
    {b"id", b"score", b"decision", b"windows"},
    {b"utt_id", b"audio_path", b"task_id"},
    {b"utt_id", b"score_real", b"native_task"},
)
_RUN_HEADER = [b"id", b"task", b"label", b"score"]
_HEADER_BYTES = 4096


def is_digit(cell: str) -> bool:
    """Whether a cell is 0 or 1."""
    return tables.number_or_nan(cell.replace(",", ".")) in (0, 1)


def in_words(path: Path, cells: pd.Series, genuine_label: GenuineLabel) -> pd.Series:
    """A table's labels, with `genuine` and `spoof` in place of 0 and 1.

    Raises:
        InputError: There are digits, and neither `genuine_label` nor the file says which is which.
    """
    if genuine_label not in (None, 0, 1):
        raise InputError(f"The genuine label must be 0 or 1, not {genuine_label!r}.")
    digits = {cell: float(cell.replace(",", ".")) for cell in cells.unique() if is_digit(cell)}
    if not digits:
        return cells
    # Anyone might head a table as a run does, so away from its run only the user can tell.
    if genuine_label and _header(path)[:4] == _RUN_HEADER and not path.with_name("state").is_dir():
        raise InputError(
            f"{path} is headed like cljax's own scores, in which 0 is genuine. If it is one, leave "
            "`genuine_label=` out. If not, write genuine and spoof, or reorder its columns."
        )
    genuine = GENUINE if has_fixed_meaning(path) else genuine_label
    if genuine is None:
        remedy = (
            "Some corpora write 0 for genuine speech, and others 1. Say which with "
            "`genuine_label=0` or `genuine_label=1`, or write genuine and spoof."
        )
        tables.refuse_cells(path, cells, cells.isin(digits), remedy)
    words = {cell: "genuine" if digit == genuine else "spoof" for cell, digit in digits.items()}
    return cells.replace(words)


def has_fixed_meaning(path: Path) -> bool:
    """Whether a table is one of cljax's score files or of RAMI's lists, where 0 is genuine."""
    names = _header(path)
    return names[:4] == _RUN_HEADER or any(header <= set(names) for header in _FIXED_HEADERS)


def _header(path: Path) -> list[bytes]:
    with path.open("rb") as file:
        return file.readline(_HEADER_BYTES).removeprefix(b"\xef\xbb\xbf").strip().split(b",")
