"""The look that all figures share. Markers, dashes and lightness carry all that colour does."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from cljax.report.formats import one_line

_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.titlesize": 9,
    "figure.labelsize": 8,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.parse_math": False,
    "text.usetex": False,
}
# The lengths share no factor, so 40 methods differ even without colour.
_COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^DvPX*"
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_PANELS_PER_ROW = 4
PNG_DPI = 180


def render(drawings: Mapping[str, Callable[[], Figure]]) -> dict[str, bytes]:
    """The content of each drawing's PNG and PDF file, by file name."""
    files = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # One warning for every character and file would bury the tables.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        for name, draw in drawings.items():
            figure = _laid_out(draw())
            files[f"{name}.png"] = _encode(figure, format="png", dpi=PNG_DPI)
            files[f"{name}.pdf"] = _encode(figure, format="pdf", metadata={"CreationDate": None})
    return files


def new_figure(
    title: str, count: int, inches: tuple[float, float], share: Any
) -> tuple[Figure, list[Axes]]:
    """A titled figure with `count` panels of about that size, and room for long labels."""
    rows = math.ceil(count / _PANELS_PER_ROW)
    columns = math.ceil(count / rows)
    size = (columns * inches[0] + 1.3, rows * (inches[1] + 0.2) + 0.9)
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(textwrap.fill(title, int(13 * size[0])))
    panels = list(figure.subplots(rows, columns, sharey=share, sharex=share, squeeze=False).flat)
    for spare in range(count, len(panels)):
        panels[spare].remove()
        panels[spare - columns].tick_params(labelbottom=True)
    return figure, panels[:count]


def add_legend(figure: Figure, handles: Any, names: Sequence[str]) -> None:
    labels = [wrap(name, 32) for name in names]
    longest = max(len(line) for label in labels for line in label.split("\n"))
    columns = max(1, int(figure.get_figwidth() / (0.7 + 0.075 * longest)))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, handlelength=3)
    figure.set_figheight(figure.get_figheight() + 0.2 * (math.ceil(len(labels) / columns) - 1))


def look(number: int, joined: bool = True) -> dict[str, Any]:
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "linestyle": _DASHES[number % len(_DASHES)] if joined else "none",
        "markerfacecolor": "none",  # Methods often coincide, and must not hide each other.
    }


def short(name: str, limit: int = 28) -> str:
    half = limit // 2
    return one_line(name if len(name) <= limit else f"{name[:half]}…{name[1 - half :]}")


def wrap(name: str, width: int) -> str:
    return textwrap.fill(short(name, 3 * width), width)


def _laid_out(figure: Figure) -> Figure:
    """Laid out once and for all. With any engine, even "none", each save would draw it twice."""
    FigureCanvasAgg(figure)
    figure.set_dpi(PNG_DPI)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    return figure


def _encode(figure: Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, **options)
    return buffer.getvalue()
