"""Reading tables as people save them, and the numbers and labels in their cells.

A table is a data frame of stripped text, indexed by line number so that messages can point
at a line.
"""

import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd

from cljax.data.corpus import GENUINE, SPOOF
from cljax.errors import InputError

MAX_TABLE_BYTES = 2**30
MAX_TITLE_LINES = 50
LABEL_WORDS = {
    **dict.fromkeys(("bonafide", "bona_fide", "genuine", "real"), GENUINE),
    **dict.fromkeys(("spoof", "spoofed", "fake", "replay", "replayed"), SPOOF),
    **dict.fromkeys(("deepfake", "deep_fake", "synthetic"), SPOOF),
}
LABEL_REMEDY = "Use bonafide, genuine or real for genuine speech, and spoof, fake or replay."
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
# What people write for "does not apply", in the form of `canonical`: a hyphen is an underscore.
NOTHING = {"", "_", "n/a", "na", "none", "unknown"}
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_LABELS = {**LABEL_WORDS, "0": GENUINE, "0.0": GENUINE, "1": SPOOF, "1.0": SPOOF}
_SEPARATORS = (",", "\t", ";", "|", " ")
_SHOWN_CHARACTERS = 80


class NoHeaderError(InputError):
    """No line near the top of a table names the required columns."""


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    *,
    allow_blanks: bool = False,
    max_rows: int | None = None,
) -> pd.DataFrame:
    """Reads a table whose header is the first line that names the required columns.

    The file is UTF-8 text or an Excel workbook. The separator may be a comma, tab, semicolon,
    bar or spaces. Titles above the header and empty rows are skipped. A table with a header and
    no rows comes back empty.

    Args:
        path: The file.
        required: Columns that must be present and filled in, in the form of `canonical`.
        optional: Other columns to recognise in any spelling. The rest keep their own names.
        aliases: Other names for columns, such as `{"cm_score": "score"}`. One applies only
            where the header lacks the name it stands for.
        allow_blanks: Leave empty cells of required columns to the caller.
        max_rows: More lines than this below the header are refused before they are parsed.
    """
    sheets = _read_sheets(path) if path.suffix.lower() in WORKBOOK_SUFFIXES else [_read_text(path)]
    found, faults = [], []
    for sheet in sheets:
        lines = (sheet + "\n").split("\n", MAX_TITLE_LINES)
        try:
            found.append(
                (lines, *_find_header(path, lines[:-1], required, optional, aliases or {}))
            )
        except NoHeaderError as error:
            faults.append(error)
    if not found:
        raise faults[0]
    if len(found) > 1:
        raise InputError(f"{path} has {len(found)} sheets with such a table. Merge them into one.")
    lines, position, separator, names = found[0]
    if repeated := [name for name in (*required, *optional) if names.count(name) > 1]:
        raise InputError(f"{path} has more than one {repeated[0]!r} column. Keep one of them.")
    text = "\n".join(lines[position:])
    if max_rows is not None and text.rstrip().count("\n") > max_rows:
        raise InputError(f"{path} is over the limit of {max_rows:,} rows. Use a part of it.")
    table = _parse(path, text, position, separator, len(names)).iloc[1:]
    table = table.set_axis(names, axis="columns")
    table = table.loc[:, (table.columns != "") & ~table.columns.duplicated()]
    for name in () if allow_blanks else required:
        refuse_cells(path, table[name], table[name] == "", "Fill it in or delete the row.")
    return table


def read_headerless(path: Path, content: bytes | None = None, min_width: int = 1) -> pd.DataFrame:
    """Reads a table that has no header, such as an ASVspoof protocol. Columns count from 1.

    Args:
        path: The file.
        content: Its bytes, if it lies in an archive.
        min_width: Rows are filled with empty cells to this length, or to that of the first.
    """
    text = _read_text(path, content)
    first = text.lstrip().partition("\n")[0]
    # A comma between cells that are themselves separated by spaces is a decimal comma.
    by_comma = "," in first and all(len(cell.split()) <= 1 for cell in _split(first, ","))
    separator = next((mark for mark in "\t;|" if mark in first), "," if by_comma else " ")
    table = _parse(path, text, 0, separator, max(len(_split(first, separator)), min_width))
    if table.empty:
        raise InputError(f"{path} has no filled cells. Check that it was saved completely.")
    return table.set_axis([f"column {number + 1}" for number in table], axis="columns")


def canonical(word: str) -> str:
    """A column name or a label in lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[\s_-]+", "_", word.strip().lower())


def is_among(cells: pd.Series, words: set[str]) -> pd.Series:
    """Whether each cell is one of the words, in the form of `canonical`."""
    return cells.isin([cell for cell in cells.unique() if canonical(cell) in words])


def parse_labels(path: Path, cells: pd.Series) -> np.ndarray:
    """0 for genuine and 1 for spoof, from those digits or `LABEL_WORDS` in any case.

    Digits have this meaning only in a format that fixes it. A user's go through `labels.in_words`.
    """
    labels = label_codes(cells)
    refuse_cells(path, cells, labels < 0, LABEL_REMEDY)
    return labels


def label_codes(cells: pd.Series) -> np.ndarray:
    """Like `parse_labels`, with -1 for a cell that is no label."""
    codes = {cell: _LABELS.get(canonical(cell), -1) for cell in cells.unique()}
    return cells.map(codes).to_numpy(np.int32)


def parse_numbers(path: Path, cells: pd.Series) -> np.ndarray:
    """Finite float64 numbers, written with a decimal point or, throughout, a decimal comma."""
    try:
        numbers = cells.to_numpy(object).astype(np.float64)
    except ValueError:
        plain = cells.str.replace("−", "-", regex=False)
        if not plain.str.contains(".", regex=False).any():
            has_comma = plain.str.contains(",", regex=False)
            if plain[has_comma].str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
                remedy = "Its comma may mark thousands or decimals. Use a decimal point."
                refuse_cells(path, cells, has_comma, remedy)
            plain = plain.str.replace(",", ".", regex=False)
        numbers = plain.map(number_or_nan).to_numpy(np.float64)
    refuse_cells(path, cells, ~np.isfinite(numbers), "Write a finite number, such as 0.25.")
    return numbers


def refuse_cells(path: Path, cells: pd.Series, bad: pd.Series | np.ndarray, remedy: str) -> None:
    """Raises an `InputError` that points at the first of the bad cells, if there are any."""
    for problem in cell_problems(cells, bad, remedy):
        raise InputError(f"{path}, {problem}")


def cell_problems(cells: pd.Series, bad: pd.Series | np.ndarray, remedy: str) -> list[str]:
    """One description of the bad cells, which points at the first, or none if there are none."""
    faulty = cells[bad]
    if faulty.empty:
        return []
    value = repr(faulty.iloc[0][:_SHOWN_CHARACTERS]) if faulty.iloc[0] else "empty"
    others = f" (the first of {len(faulty):,} such lines)" if len(faulty) > 1 else ""
    return [f"line {faulty.index[0]}: {cells.name} is {value}{others}. {remedy}"]


def number_or_nan(cell: str) -> float:
    """The number that a cell holds, or NaN."""
    try:
        return float(cell)
    except ValueError:
        return np.nan


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for a table. Split it.")


def _read_bytes(path: Path) -> bytes:
    try:
        _check_size(path, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _read_sheets(path: Path) -> list[str]:
    """Each sheet of a workbook as CSV, with formulas as the values that were saved for them."""
    content = io.BytesIO(_read_bytes(path))
    try:
        _check_size(path, sum(member.file_size for member in zipfile.ZipFile(content).infolist()))
        with warnings.catch_warnings(action="ignore"):  # About styles that openpyxl lacks.
            sheets = pd.read_excel(
                content, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    except (zipfile.BadZipFile, KeyError, OSError, ParseError) as error:
        raise InputError(
            f"{path} is not a readable Excel workbook. Save it again, without a password."
        ) from error
    return [
        sheet.to_csv(header=False, index=False, lineterminator="\n") for sheet in sheets.values()
    ]


def _read_text(path: Path, content: bytes | None = None) -> str:
    content = _read_bytes(path) if content is None else content
    not_text = InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        raise not_text from error
    if "\0" in text:  # pandas would end a cell there.
        raise not_text
    if not text or text.isspace():
        raise InputError(f"{path} is empty. Check that it was saved completely.")
    return text


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    reader = csv.reader(
        [line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True
    )
    return [cell.strip() for cell in next(reader, [])]


def _find_header(
    path: Path,
    lines: Sequence[str],
    required: Sequence[str],
    optional: Sequence[str],
    aliases: Mapping[str, str],
) -> tuple[int, str, list[str]]:
    """The header's position among the lines, its separator and its column names."""
    missing = list(required)
    # Spaces come last, or a title such as "score and label of each trial" would pass as the header.
    for separators in (_SEPARATORS[:-1], _SEPARATORS[-1:]):
        for position, line in enumerate(lines):
            for separator in separators:
                names = _column_names(_split(line, separator), {*required, *optional}, aliases)
                absent = [name for name in required if name not in names]
                if not absent:
                    return position, separator, names
                missing = min(missing, absent, key=len)
    raise NoHeaderError(
        f"{path} has no {' or '.join(map(repr, missing))} column. "
        f"It needs a header row that names {', '.join(required)}."
    )


def _column_names(cells: list[str], known: set[str], aliases: Mapping[str, str]) -> list[str]:
    words = [canonical(cell) for cell in cells]
    names = {alias: name for alias, name in aliases.items() if name in known - set(words)}
    names |= {name: name for name in known}
    return [names.get(word, cell) for word, cell in zip(words, cells, strict=True)]


def _parse(path: Path, text: str, lines_above: int, separator: str, width: int) -> pd.DataFrame:
    """The rows that hold anything, the first of which has `width` cells."""
    remedy = "Put quotes around any cell that holds the separator, and close every quote."
    try:
        table = pd.read_csv(
            io.BytesIO(b"\n" * lines_above + text.encode()),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            names=range(width + 1),  # One spare, for rows that end in a separator.
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise InputError(f"{path} has rows of unequal length: {cause}. {remedy}") from error
    table = pd.DataFrame(
        {number: list(map(str.strip, cells.to_numpy())) for number, cells in table.items()},
        index=pd.RangeIndex(1, len(table) + 1, name="line"),
        dtype=object,
    )
    spare = table.pop(width).rename("the cell beyond the last column")
    refuse_cells(path, spare, spare != "", remedy)
    return table[(table.to_numpy() != "").any(axis=1)].astype(str)
