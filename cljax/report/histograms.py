"""Histograms of the final models' scores."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from cljax.data.corpus import CLASS_NAMES
from cljax.report.drawing import add_legend, look, new_figure, wrap
from cljax.report.merged import Merged
from cljax.report.tables import titled


def score_histograms(merged: Merged, bins: pd.DataFrame, methods: list[str]) -> Figure:
    """A panel for each method's learned tasks, and another for any unseen ones."""
    groups = bins[bins["method"].isin(methods)].groupby(["method", "tasks"], sort=False)
    title = "Test scores of one final model of each method"
    figure, panels = new_figure(titled(merged, title), groups.ngroups, (1.9, 1.5), share=False)
    legend: dict[str, Artist] = {}
    for panel, ((method, scope), own) in zip(panels, groups, strict=True):
        edges = [*own["low"], own["high"].iloc[-1]]
        for number, name in enumerate(CLASS_NAMES.values(), start=1):
            style = {key: look(number)[key] for key in ("color", "linestyle")}
            shares = 100 * own[name] / own[name].sum()
            panel.stairs(shares, edges, fill=True, alpha=0.15, color=style["color"])
            legend[name.capitalize()] = panel.stairs(shares, edges, linewidth=1.1, **style)
        if not np.isnan(threshold := own["threshold"].iloc[0]):
            legend["Dev threshold"] = panel.axvline(threshold, color="black", linewidth=0.7)
        tasks = f"\n{scope} {merged.task_word}s" if merged.spec.unseen_tasks else ""
        panel.set(title=wrap(method, 24) + tasks, xlabel="Score")
    figure.supylabel("Share of the class, %")
    add_legend(figure, list(legend.values()), list(legend))
    return figure
