"""DET curves and learning curves."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import ndtri

from cljax.report.drawing import add_legend, look, new_figure, wrap
from cljax.report.merged import Merged
from cljax.report.tables import titled
from cljax.runs.results import POOLED

LOSS = "cross_entropy"
_MAX_TASK_PANELS = 7
_DET_LIMITS = 0.0005, 0.9
_DET_TICKS_PERCENT = (0.1, 1, 5, 20, 50, 80)
_MAX_STEP_LABELS = 12


def det_curves(merged: Merged, curves: pd.DataFrame, methods: list[str]) -> Figure:
    """The final models' mean curves, on axes where normal scores give straight lines."""
    tasks = [task for task in curves["task"].unique() if task != POOLED]
    shown = tasks[:: math.ceil(len(tasks) / _MAX_TASK_PANELS)]
    fewest, most = curves["models"].agg(["min", "max"])
    title = "DET curves of the final models"
    if most > 1:
        title += f", means of {fewest if fewest == most else f'{fewest} to {most}'} for each method"
    if len(shown) < len(tasks):
        title += f"; {len(shown)} of {len(tasks)} {merged.task_word}s"
    names = {POOLED: "Pooled"} if len(tasks) > 1 else {}
    names |= {task: merged.task_title(task) for task in shown}
    figure, panels = new_figure(titled(merged, title), len(names), (1.75, 2.05), share="all")
    limits, ticks = ndtri(_DET_LIMITS), ndtri(np.array(_DET_TICKS_PERCENT) / 100)
    view = limits[0] - 0.12, limits[1]
    labels = [f"{tick:g}" for tick in _DET_TICKS_PERCENT]
    points = curves.groupby(["task", "method"]).indices
    # A rate of zero lies at minus infinity, and a perfect detector must not vanish.
    rates = curves[["false_accept", "false_reject"]].to_numpy()
    probits = ndtri(rates.clip(_DET_LIMITS[0], 1 - _DET_LIMITS[0]))
    drawn = [(n, method) for n, method in enumerate(methods) if (shown[0], method) in points]
    for panel, (task, name) in zip(panels, names.items(), strict=True):
        panel.plot(limits, limits, color="0.75", linewidth=0.6)
        for number, method in drawn:
            spacing = 0.25 * number / len(methods), 0.25
            panel.plot(*probits[points[task, method]].T, markevery=spacing, **look(number))
        panel.set(title=wrap(name, 24), xlim=view, ylim=view)
        panel.set_xticks(ticks, labels)
        panel.set_yticks(ticks, labels)
        panel.tick_params(labelbottom=True)
        panel.grid(color="0.92")
        if panel.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            panel.set_ylabel("False rejects, %")
        panel.set_xlabel("False accepts, %")
    add_legend(figure, panels[0].lines[1:], [method for _, method in drawn])
    return figure


def mean_history(history: pd.DataFrame, methods: list[str]) -> pd.DataFrame:
    """For each `method`, `step` and `epoch`, the mean `dev_eer` and loss of `n` trainings."""
    own = history[history["method"].isin(methods)]
    steps = own["prefix"].map({prefix: prefix.count("-") for prefix in own["prefix"].unique()})
    values = own.reindex(columns=["dev_eer", LOSS]).astype(float)
    key = [own["method"], steps.rename("step"), own["epoch"]]
    groups = values.where(np.isfinite(values)).groupby(key)
    return groups.mean().dropna(how="all").join(groups.size().rename("n")).reset_index()


def learning_curves(merged: Merged, means: pd.DataFrame, methods: list[str]) -> Figure:
    """Epoch by epoch through the whole sequence, each task's own held-out EER and training loss."""
    split = "Test" if merged.spec.selection == "test" else "Dev"
    measures = {"dev_eer": (f"{split} EER, %", 100), LOSS: ("Training cross-entropy", 1)}
    measures = {name: measure for name, measure in measures.items() if means[name].notna().any()}
    steps, epochs = int(means["step"].max()) + 1, int(means["epoch"].max()) + 1
    title = f"Learning curves on the {merged.task_word} being learned; means over trainings"
    figure, panels = new_figure(titled(merged, title), len(measures), (2.9, 1.9), share=False)
    # One empty epoch after each task breaks the line there.
    grid = pd.MultiIndex.from_product([range(steps), range(epochs + 1)])
    places = np.arange(len(grid)) + 1
    drawn = [(n, method) for n, method in enumerate(methods) if method in set(means["method"])]
    for number, method in drawn:
        own = means[means["method"] == method].set_index(["step", "epoch"]).reindex(grid)
        filled = np.flatnonzero(own["n"].notna())
        every = math.ceil(len(filled) / 16) if epochs > 1 else 1
        marked = filled[number % every :: every].tolist()
        for panel, (name, (_, scale)) in zip(panels, measures.items(), strict=True):
            panel.plot(places, scale * own[name].to_numpy(), markevery=marked, **look(number))
    add_legend(figure, list(panels[0].lines), [method for _, method in drawn])
    labelled = np.arange(0, steps, math.ceil(steps / _MAX_STEP_LABELS))
    for panel, (label, _) in zip(panels, measures.values(), strict=True):
        panel.set(ylabel=label, xlim=(0, len(grid)), ylim=(0, 1.05 * panel.get_ylim()[1]))
        panel.grid(axis="y", color="0.9")
        if steps == 1:
            panel.set_xlabel("Epoch")
            panel.locator_params(axis="x", integer=True)
            continue
        panel.set_xlabel(f"Step of the ordering, each of {epochs} epoch{'s' * (epochs > 1)}")
        panel.set_xticks((labelled + 0.5) * (epochs + 1), map(str, labelled + 1))
        panel.tick_params(axis="x", length=0)
        for step in range(1, steps, 2):
            panel.axvspan(step * (epochs + 1), (step + 1) * (epochs + 1), color="0.95", zorder=0)
    return figure
