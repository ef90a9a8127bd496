"""The tasks that are scored after every step and never learned."""

import pandas as pd

from cljax.metrics.significance import sequence_half_width
from cljax.report.details import DECISION_METRICS
from cljax.report.formats import Table
from cljax.report.merged import Merged
from cljax.report.sequences import SEQUENCE_KEY, Sequences
from cljax.report.tables import percent, position_names
from cljax.runs.results import DECISIONS_FILE
from cljax.train.plan import JOINT, START

_COLUMNS = ("method", "step", "task", "n", "eer", "ci95", *DECISION_METRICS)
_MAX_TERMINAL_ROWS, _MAX_TERMINAL_TASKS = 24, 8


def collect_unseen(merged: Merged, sequences: Sequences) -> pd.DataFrame:
    """By `method`, `step` and unseen `task`, the mean errors of `n` sequences or joint models."""
    if not merged.spec.unseen_tasks:
        return pd.DataFrame(columns=_COLUMNS)
    # An update needs no old test set for these figures.
    updated = sequences.incomplete if merged.spec.updated_from else None
    models = pd.concat([sequences.metrics, updated, sequences.joint_metrics])[SEQUENCE_KEY]
    key = [*SEQUENCE_KEY, "step", "task"]
    rows = models.merge(merged.results[merged.results["task"].isin(merged.spec.unseen_tasks)])
    rows = rows.merge(merged.read_details(DECISIONS_FILE, key), "left", key)
    means = []
    for where, own in rows.groupby(["method", "step", "task"], sort=False):
        eer = own["eer"].mean(), sequence_half_width(own["eer"], own["seed"])
        means.append((*where, len(own), *eer, *own[list(DECISION_METRICS)].mean(skipna=False)))
    return pd.DataFrame(means, columns=_COLUMNS)


def unseen_tables(merged: Merged, sequences: Sequences, means: pd.DataFrame) -> list[Table]:
    """The final models' errors on each unseen task, and the EER after each step."""
    if means.empty:
        return []
    return [_final(merged, sequences, means), _by_step(merged, sequences, means)]


def _final(merged: Merged, sequences: Sequences, means: pd.DataFrame) -> Table:
    final = means[(means["step"] == len(sequences.tasks) - 1) | (means["method"] == JOINT)]
    rows = []
    for task in merged.spec.unseen_tasks:
        title = merged.task_title(task)
        if task in merged.start:
            rows.append([title, START, "", percent(merged.start[task]), "", ""])
        for row in final[final["task"] == task].itertuples():
            errors = map(percent, (row.false_accept, row.false_reject))
            rows.append([title, row.method, str(row.n), percent(row.eer, row.ci95), *errors])
    header = ["Unseen task", "Method", "n", "EER", "False accepts", "False rejects"]
    note = (
        "No model was trained on these tasks, and they are in no mean over tasks or choice of a "
        "setting. Means over n sequences, ± 95% t interval if n > 1. False accepts and rejects "
        "are at the threshold from the learned tasks' dev data."
    )
    return Table("unseen_tasks", "Final errors on unseen tasks, %", header, rows, note, 2)


def _by_step(merged: Merged, sequences: Sequences, means: pd.DataFrame) -> Table:
    tasks, names = list(merged.spec.unseen_tasks), position_names(merged, sequences)
    stepped = means[(means["method"] != JOINT) & (len(sequences.tasks) > 1)]
    rows = [
        [method, names[step], *map(percent, own.set_index("task")["eer"].reindex(tasks))]
        for (method, step), own in stepped.groupby(["method", "step"], sort=False)
    ]
    header = ["Method", "After", *map(merged.task_title, tasks)]
    fits = len(rows) <= _MAX_TERMINAL_ROWS and len(tasks) <= _MAX_TERMINAL_TASKS
    title = "EER on unseen tasks after each step, %"
    return Table("unseen_tasks_by_step", title, header, rows, text_columns=2, is_main=fits)
