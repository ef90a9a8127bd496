"""One table, written for the terminal, Markdown or LaTeX. Every cell stays text."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import rich.box
import rich.table
from rich.text import Text

_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # After the \\ that ends a row, a bare [ or * would be read as its argument.
        **{character: "{" + character + "}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
    }
)


@dataclass(frozen=True)
class Table:
    """A table of formatted cells.

    Attributes:
        name: The stem of its LaTeX file.
        title: Its caption, with any caveat about the data.
        header: Column headings.
        rows: Cells; empty where a value is undefined.
        note: How to read it.
        text_columns: How many columns, from the left, hold names rather than numbers.
        is_main: Whether the terminal shows it too.
    """

    name: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    text_columns: int = 1
    is_main: bool = True


def one_line(text: str) -> str:
    """The text without line breaks or other control characters."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", html.escape(one_line(text), quote=False))


def escape_latex(text: str) -> str:
    without_dashes = re.sub("-(?=-)", "-{}", one_line(text).translate(_LATEX))
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", without_dashes)


def to_markdown(table: Table) -> str:
    header, *rows = ([*map(escape_markdown, row)] for row in (table.header, *table.rows))
    rule = _alignments(table, ":--", "--:")
    grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return f"### {escape_markdown(table.title)}\n\n{grid}\n\n{escape_markdown(table.note)}".strip()


def to_latex(table: Table) -> str:
    """A `table` environment, which shrinks if it is wider than the line."""
    header, *rows = (
        " & ".join(map(escape_latex, row)) + r" \\" for row in (table.header, *table.rows)
    )
    columns = _alignments(table, "l", "r")
    if table.text_columns == len(columns):
        columns[-1] = r"p{0.5\linewidth}"  # Sentences and settings must wrap.
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering\small",
        r"\caption{" + escape_latex(f"{table.title}. {table.note}".strip()) + "}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\begin{tabular}{" + "".join(columns) + "}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def to_rich(table: Table, width: int) -> rich.table.Table:
    """The grid alone. To fit `width`, intervals and corrections may go on a second line."""
    columns = zip(table.header, *table.rows, strict=True)
    too_wide = sum(max(map(len, column)) + 2 for column in columns) > width
    grid = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
    )
    for heading, justify in zip(table.header, _alignments(table, "left", "right"), strict=True):
        grid.add_column(Text(one_line(heading)), justify=justify, overflow="fold")
    for row in table.rows:
        cells = map(one_line, row)
        grid.add_row(*(Text(re.sub(r" (?=[±(])", "\n", c) if too_wide else c) for c in cells))
    return grid


def _alignments(table: Table, left: Any, right: Any) -> list[Any]:
    return [left if column < table.text_columns else right for column in range(len(table.header))]
