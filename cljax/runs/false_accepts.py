"""A threshold for a false-accept rate, from the dev scores that a run keeps."""

import math
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cljax.data.corpus import GENUINE, SPOOF
from cljax.errors import InputError
from cljax.metrics.detection import error_rates
from cljax.metrics.threshold import false_accept_threshold, spoofs_needed
from cljax.runs.layout import DEV_SCORES_FILE, RunPaths
from cljax.runs.names import TaskNames
from cljax.runs.results import read_written
from cljax.runs.spec import RunSpec
from cljax.train.plan import START, Node


class OperatingPoint(NamedTuple):
    """A threshold, the tasks whose dev sets fixed it, and its error rates on those together."""

    threshold: float
    tasks: list[str]
    false_reject: float
    false_accept: float


def operating_point(folder: Path, spec: RunSpec, node: Node, rate: float) -> OperatingPoint:
    """Where no task's dev spoofs pass at over `rate`, among those that this very model scored."""
    if not isinstance(rate, Real) or not 0 < rate < 1:
        raise InputError(
            f"`false_accept_rate=` must be a fraction between 0 and 1, such as 0.01, not {rate!r}."
        )
    if spec.starts_unheard and node.prefix == (START,):
        raise InputError(
            f"{folder} has no recordings of the published detector's task, and so no dev scores "
            "for it. Choose a model that has learned a later task."
        )
    scored = _read(folder, spec, RunPaths(folder).result(node) / DEV_SCORES_FILE)
    tasks = scored.get("task", np.full(len(scored), node.prefix[-1]))
    devs = {TaskNames(spec).shown(task): dev for task, dev in scored.groupby(tasks, sort=False)}
    spoofs = {task: int((dev["label"] == SPOOF).sum()) for task, dev in devs.items()}
    task, fewest = min(spoofs.items(), key=lambda item: item[1])
    if fewest < spoofs_needed(rate):
        least = math.ceil(1e6 / fewest) / 1e6
        higher = f", or give `false_accept_rate={least:g}` or more" * (least < 1)
        raise InputError(
            f"A false-accept rate of {rate:g} needs {spoofs_needed(rate):,.0f} dev spoofs, and "
            f"task {task} of {folder} has {fewest:,}. "
            f"Train with a larger dev set{higher}."
        )
    threshold = max(false_accept_threshold(x["score"], x["label"], rate) for x in devs.values())
    errors = error_rates(scored["score"], scored["label"], threshold)
    return OperatingPoint(threshold, list(devs), *errors)


def _read(folder: Path, spec: RunSpec, path: Path) -> pd.DataFrame:
    if not path.exists():
        cause = (
            "its recipe has no dev set. Train it with the default recipe"
            if spec.selection != "dev"
            else f"an earlier cljax trained it, and wrote no {path}. Train it again"
        )
        raise InputError(
            f"{folder} has no dev scores from which to set a false-accept rate: {cause} into a "
            "new folder, or choose a threshold yourself."
        )
    damaged = InputError(f"{path} is damaged. Restore it, or delete its folder to train it again.")
    try:
        dev = read_written(path)
    except InputError as error:
        raise damaged from error
    if not {"label", "score"} <= set(dev):
        raise damaged
    if set(dev["label"]) != {GENUINE, SPOOF} or not np.isfinite(dev["score"]).all():
        raise damaged
    return dev.astype({"score": np.float32})  # The text is the shortest that gives back a float32.
