"""The figures of studies."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from cljax.metrics.significance import interval_half_width
from cljax.report.drawing import add_legend, look, new_figure
from cljax.report.tables import POOLED_HEADINGS, titled
from cljax.studies.design import Row
from cljax.studies.findings import Findings
from cljax.studies.overlap import Banks, principal_plane

_WIDE_RANGE = 12
"""Positions that span more than this ratio go on a logarithmic axis."""


def curves(findings: Findings) -> Figure:
    """Each metric along the study's axis, with a line for each loss, prompt or method."""
    design = findings.design
    lines: dict[str, list[Row]] = {}
    for row in design.rows:
        name = f"{row.group} {design.headings[0].lower()}" if design.is_grid else row.label
        lines.setdefault(name, []).append(row)
    title = titled(findings.first.merged, f"{design.title}, with 95% t intervals over seeds")
    figure, panels = new_figure(title, len(design.metrics), (2.1, 1.9), share=False)
    positions = sorted({row.position for row in design.rows})
    logarithmic = 0 < _WIDE_RANGE * positions[0] < positions[-1]
    span = np.log(positions[-1] / positions[0]) if logarithmic else np.ptp(positions)
    for panel, metric in zip(panels, design.metrics, strict=True):
        for number, rows in enumerate(lines.values()):
            values = [100 * findings.values(row, metric) for row in rows]
            # A little apart, so that the intervals do not hide each other.
            shift = 0.02 * span * (number - (len(lines) - 1) / 2)
            places = np.array([row.position for row in rows])
            panel.errorbar(
                places * np.exp(shift) if logarithmic else places + shift,
                [each.mean() for each in values],
                [interval_half_width(each) for each in values],
                elinewidth=0.6,
                **look(number),
            )
        panel.set(xscale="log" if logarithmic else "linear", xlabel=design.axis)
        panel.set(ylabel=f"{POOLED_HEADINGS[metric]}, %", ylim=np.clip(panel.get_ylim(), 0, 100))
        panel.set_xticks(positions, map(str, positions))
        panel.xaxis.set_minor_locator(NullLocator())
        panel.grid(axis="y", color="0.9")
    add_legend(figure, [bars[0] for bars in panels[0].containers], list(lines))
    return figure


def principal_planes(findings: Findings, banks: Banks) -> Figure:
    """The tokens of the first sequence's experts and residuals. Seeds share no axes."""
    (ordering, seed), kinds = next(iter(banks.items()))
    title = f"PCA of all layers' tokens, scaled to length 1; ordering {ordering}, seed {seed}"
    figure, panels = new_figure(titled(findings.first.merged, title), 2, (2.4, 2.4), share=False)
    for panel, (kind, bank) in zip(panels, kinds.items(), strict=True):
        points, shares = principal_plane(bank)
        for number, own in enumerate(points):
            panel.plot(*own.T, markeredgewidth=0.7, **look(number, joined=False))
        panel.set_title(kind.capitalize())
        panel.set_xlabel(f"First component ({shares[0]:.0%} of the variance)")
        panel.set_ylabel(f"Second component ({shares[1]:.0%})")
    add_legend(figure, panels[0].lines, [f"Task {task}" for task in ordering.split("-")])
    return figure
