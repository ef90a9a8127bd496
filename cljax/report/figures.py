"""The figures of a report."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cljax.metrics import continual, significance
from cljax.report.curves import det_curves, learning_curves
from cljax.report.drawing import add_legend, look, new_figure, render, short, wrap
from cljax.report.histograms import score_histograms
from cljax.report.merged import Merged
from cljax.report.sequences import Sequences
from cljax.report.tables import ENDS, ae_by_end, ordinal, position_names, titled

MAX_METHODS = 16
"""A figure of more could not be read."""
CAPTIONS = {
    "eer_matrices": "Each row is a model, and each column a test set. Bold: just learned.",
    "forgetting_curves": "A rising line is forgetting.",
    "ae_by_first_and_last": "How much the place of a task in the ordering matters.",
    "det_curves": (
        "Detection error trade-off, on normal-deviate axes: lower left is better. A curve crosses "
        "the diagonal at its EER. Rates under 0.05% are drawn along the axes."
    ),
    "score_histograms": (
        "Each method's first ordering and lowest seed. Genuine speech left of the threshold is "
        "rejected, and spoofs right of it are accepted."
    ),
    "learning_curves": "The kept model of each step is that of its best epoch, not its last.",
}
_MAX_ANNOTATED_TASKS = 8
_MAX_CURVE_PANELS = 7
_MAX_TASKS_BY_END = 8
"""With more, sampled orderings leave most tasks never first or last."""


def draw_figures(
    merged: Merged,
    sequences: Sequences,
    curves: pd.DataFrame,
    bins: pd.DataFrame,
    history: pd.DataFrame,
) -> dict[str, bytes]:
    """The content of each figure's PNG and PDF file, by file name.

    Args:
        merged: For titles.
        sequences: Those of the first `MAX_METHODS` methods are drawn.
        curves: `Finals.curves`.
        bins: `Scores.histograms`.
        history: From `mean_history`.
    """
    methods = list(sequences.by_method)[:MAX_METHODS]
    if not methods:
        return {}
    # A method's sequences are adjacent, so this cut keeps the arrays' rows in step.
    shown = dataclasses.replace(
        sequences, metrics=sequences.metrics[sequences.metrics["method"].isin(methods)]
    )
    drawings: dict[str, Callable[[], Figure]] = {}
    if len(sequences.tasks) > 1:
        drawings["eer_matrices"] = partial(_eer_matrices, merged, shown)
        drawings["forgetting_curves"] = partial(_forgetting_curves, merged, shown)
    if shown.only_ordering is None and len(sequences.tasks) <= _MAX_TASKS_BY_END:
        drawings["ae_by_first_and_last"] = partial(_ae_by_first_and_last, merged, shown)
    from_tables = (det_curves, curves), (score_histograms, bins), (learning_curves, history)
    for draw, table in from_tables:
        if len(table) and len(own := table[table["method"].isin(methods)]):
            drawings[draw.__name__] = partial(draw, merged, own, methods)
    return render(drawings)


def _eer_matrices(merged: Merged, sequences: Sequences) -> Figure:
    means = {name: 100 * sequences.eers[own].mean(0) for name, own in sequences.by_method.items()}
    names, word = position_names(merged, sequences), merged.task_word
    annotated = len(names) <= _MAX_ANNOTATED_TASKS
    side = max(1.5, 0.36 * min(len(names), _MAX_ANNOTATED_TASKS))
    title = f"Mean EER, %; italics: {word} not yet learned" if annotated else "Mean EER, %"
    figure, panels = new_figure(titled(merged, title), len(means), (side, side + 0.1), share="all")
    darkest = max(np.nanmax(list(means.values())), 1)
    ticks = range(0, len(names), math.ceil(len(names) / _MAX_ANNOTATED_TASKS))
    columns = rows = [ordinal(tick + 1) for tick in ticks]
    if sequences.only_ordering:
        rows = [f"{short(names[tick])} ({ordinal(tick + 1)})" for tick in ticks]
        figure.set_figwidth(figure.get_figwidth() + 0.06 * max(map(len, rows)))
    for panel, (method, eers) in zip(panels, means.items(), strict=True):
        edges = np.arange(len(names) + 1) - 0.5
        mesh = panel.pcolormesh(edges, edges, eers, cmap="Blues", vmin=0, vmax=darkest)
        panel.set(title=wrap(method, 24), ylim=(edges[-1], edges[0]))
        panel.set_xticks(ticks, columns)
        panel.set_yticks(ticks, rows)
        panel.tick_params(length=0)
        panel.spines[:].set_visible(False)
        for step, task in np.argwhere(~np.isnan(eers) & annotated).tolist():
            panel.text(
                task,
                step,
                f"{eers[step, task]:.1f}",
                ha="center",
                va="center",
                color="white" if eers[step, task] > 0.6 * darkest else "black",
                style="italic" if task > step else "normal",
                weight="bold" if task == step else "normal",
                in_layout=False,
            )
    if not annotated:
        figure.colorbar(mesh, ax=panels)
    figure.supxlabel(f"Tested on {word}")
    figure.supylabel(f"After learning {word}")
    return figure


def _forgetting_curves(merged: Merged, sequences: Sequences) -> Figure:
    names, word = position_names(merged, sequences), merged.task_word
    steps = np.arange(1, len(names) + 1)
    followed = range(0, len(names) - 1, math.ceil((len(names) - 1) / _MAX_CURVE_PANELS))
    title = f"Mean EER as later {word}s are learned"
    figure, panels = new_figure(titled(merged, title), len(followed) + 1, (1.7, 1.7), share="all")
    for number, own in enumerate(sequences.by_method.values()):
        eers = 100 * sequences.eers[own].mean(0)
        panels[0].plot(steps, continual.seen_task_error(eers), **look(number))
        for panel, task in zip(panels[1:], followed, strict=True):
            panel.plot(steps[task:], eers[task:, task], **look(number))
    suffix = "" if sequences.only_ordering else f" {word}"
    titles = ["All learned so far", *(wrap(names[task] + suffix, 24) for task in followed)]
    for panel, panel_title in zip(panels, titles, strict=True):
        panel.set(title=panel_title, xlabel=f"{word.capitalize()}s learned")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.tick_params(labelbottom=True)
        panel.grid(axis="y", color="0.9")
    panels[0].set_ylim(0, max(1.05 * panels[0].get_ylim()[1], 1))
    figure.supylabel("EER, %")
    add_legend(figure, panels[0].lines, list(sequences.by_method))
    return figure


def _ae_by_first_and_last(merged: Merged, sequences: Sequences) -> Figure:
    tasks, methods = np.arange(len(sequences.tasks)), sequences.by_method
    width = float(np.clip(0.1 * len(tasks) * (len(methods) + 1), 2.9, 8))
    title = "AE with 95% t intervals over sequences"
    figure, panels = new_figure(titled(merged, title), len(ENDS), (width, 2), share="row")
    labels = [short(merged.task_title(task)) for task in sequences.tasks]
    for panel, end in zip(panels, ENDS, strict=True):
        for number, own in enumerate(methods.values()):
            groups = ae_by_end(sequences, own, end)
            panel.errorbar(
                tasks + 0.7 * ((number + 0.5) / len(methods) - 0.5),
                [100 * ae.mean() for ae in groups],
                [100 * significance.interval_half_width(ae) for ae in groups],
                **look(number, joined=False),
            )
        panel.set_xticks(tasks, labels, **_slant(labels, int(17 * width)))
        panel.set(xlabel=f"{end.capitalize()} {merged.task_word}", xlim=(-0.5, len(tasks) - 0.5))
        panel.grid(axis="y", color="0.9")
    panels[0].set_ylabel("AE, %")
    add_legend(figure, [bars[0] for bars in panels[0].containers], list(sequences.by_method))
    return figure


def _slant(labels: list[str], room: int) -> dict[str, Any]:
    """Slants tick labels that need more than `room` characters side by side."""
    crowded = max(map(len, labels)) * len(labels) > room
    return {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
