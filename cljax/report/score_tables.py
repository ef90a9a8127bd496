"""The tables of the final models' scores."""

import numpy as np

from cljax.data.corpus import CLASS_NAMES, GENUINE
from cljax.metrics.detection import MISS_COST_RATIO
from cljax.report.detail_tables import cost
from cljax.report.formats import Table
from cljax.report.merged import Merged
from cljax.report.scores import Scores, worst_of
from cljax.report.sequences import Sequences
from cljax.runs.names import TaskNames
from cljax.runs.results import POOLED

_SHOWN_FILES = 5


def score_tables(merged: Merged, sequences: Sequences, scores: Scores) -> list[Table]:
    """The costs by task, and the files that each method gets most wrong."""
    if scores.costs.empty:
        return []
    return [_costs(merged, sequences, scores), _worst(merged, scores)]


def _costs(merged: Merged, sequences: Sequences, scores: Scores) -> Table:
    learned, unseen, rows = list(sequences.tasks), list(merged.spec.unseen_tasks), []
    several = len(learned) > 1
    for method, own in scores.costs.groupby("method", sort=False):
        for metric, heading in {"min_dcf": "minDCF", "cllr": "Cllr"}.items():
            values = own.set_index("task")[metric]
            overall = [values[learned].mean(), values[POOLED]] if several else []
            cells = map(cost, [*values[learned], *overall, *values[unseen]])
            rows.append([method, heading, str(own["models"].iloc[0]), *cells])
    header = ["Method", "Measure", "Models", *map(merged.task_title, learned)]
    header += ["Mean", "Pooled"] * several + [merged.marked_title(task) for task in unseen]
    note = (
        f"minDCF is the least sum of {MISS_COST_RATIO} times the false-reject rate and the "
        "false-accept rate. Cllr is the log-likelihood-ratio cost in bits, and also punishes "
        "scores that are not calibrated. Lower is better, and a detector that knows nothing can "
        "reach 1 in both. Means over the final models"
    )
    are_sampled = (scores.costs["models"] < scores.costs["n"]).any()
    note += ", or over as many as could be read." if are_sampled else "."
    title = f"Final minDCF and Cllr by {merged.task_word}"
    return Table("detection_costs", title, header, rows, note, 2, is_main=False)


def _worst(merged: Merged, scores: Scores) -> Table:
    rows, worst, names = [], scores.worst, TaskNames(merged.spec)
    is_unseen = worst["task"].isin(merged.spec.unseen_tasks)
    for _, own in worst.groupby(["method", is_unseen], sort=False):
        for row in worst_of(own, _SHOWN_FILES).itertuples():
            accepted = row.score >= row.threshold
            verdict = "right" if accepted == (row.label == GENUINE) else "wrong"
            rows.append(
                [
                    *(
                        row.method,
                        f"{names.shown(row.ordering)}, seed {row.seed}",
                        merged.marked_title(row.task),
                    ),
                    *(row.id, CLASS_NAMES[row.label], "" if np.isnan(row.threshold) else verdict),
                    f"{row.score:z.3f}",
                ]
            )
    header = [
        "Method",
        "Model",
        merged.task_word.capitalize(),
        "File",
        "Class",
        "Decision",
        "Score",
    ]
    note = (
        "The genuine test files with the lowest scores and the spoofs with the highest, under one "
        "final model of each method, and whether its dev threshold decides them rightly. Listen to "
        "them: a wrong label shows here first. worst_files.csv lists more."
    )
    return Table("worst_files", "Worst-scored files", header, rows, note, 6, is_main=False)
