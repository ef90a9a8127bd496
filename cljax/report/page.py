"""What people read of a report, as one HTML page and as Markdown."""

import base64
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2

from cljax.report import formats
from cljax.report.drawing import PNG_DPI

SIMULATED_NOTICE = (
    "The data are simulated. These figures compare the methods on a simulation, and are not "
    "results on real recordings."
)
_FOLDED_ABOVE_ROWS = 40
_PIXELS_PER_INCH = 130
"""On screen: a little above CSS's 96, because the figures' type is sized for print."""


class Section(NamedTuple):
    """A heading, the names of the tables under it, and its figures' captions by file stem."""

    heading: str
    tables: Sequence[str]
    figures: Mapping[str, str] = {}


class Pages(NamedTuple):
    """The part of a report that people read."""

    title: str
    tables: Sequence[formats.Table]
    warnings: Sequence[str]
    sections: Sequence[Section] = ()
    simulated: bool = False
    subtitle: str = ""

    def tables_of(self, section: Section) -> list[formats.Table]:
        return [table for table in self.tables if table.name in section.tables]


def to_html(pages: Pages, files: Mapping[str, bytes]) -> str:
    """One page that holds its figures, and needs neither a network nor a script."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cljax.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: formats.one_line(value) if type(value) is str else value,
    )
    return environment.get_template("report.html").render(
        pages=pages,
        notice=SIMULATED_NOTICE,
        folded_above_rows=_FOLDED_ABOVE_ROWS,
        image=lambda stem: _image(files[f"{stem}.png"]),
    )


def to_markdown(pages: Pages) -> str:
    """The same content, with links to the figures' files."""
    escape = formats.escape_markdown
    parts = [f"# {escape(pages.title)}", escape(pages.subtitle), SIMULATED_NOTICE * pages.simulated]
    parts += [f"**Warning.** {escape(warning)}" for warning in pages.warnings]
    for section in pages.sections:
        parts += [
            f"## {escape(section.heading)}",
            *map(formats.to_markdown, pages.tables_of(section)),
        ]
        parts += [
            f"![{stem.replace('_', ' ')}]({stem}.png)\n\n{escape(caption)}".strip()
            for stem, caption in section.figures.items()
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _image(png: bytes) -> dict[str, Any]:
    # A PNG's first chunk starts with its width and height.
    width, height = (n * _PIXELS_PER_INCH // PNG_DPI for n in struct.unpack(">II", png[16:24]))
    return {"data": base64.b64encode(png).decode(), "width": width, "height": height}
