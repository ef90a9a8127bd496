"""What per-task EER hides: errors at a fixed threshold, groups of spoofs, unseen tasks, routing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cljax.data.corpus import CLASS_NAMES
from cljax.metrics import continual
from cljax.report.merged import Merged
from cljax.report.sequences import SEQUENCE_KEY, Sequences, matrices_of, pooled_eers
from cljax.runs import results as run_files
from cljax.train.plan import JOINT

DECISION_METRICS = ("false_accept", "false_reject", "act_dcf")
BOTH_CLASSES = "both"


@dataclass(frozen=True, eq=False)
class Details:
    """Further figures of the complete sequences, and of the joint model of all tasks.

    Attributes:
        metrics: `SEQUENCE_KEY` and a column per metric, NaN where it does not apply.
        decisions: Each of `DECISION_METRICS`, laid out like `Sequences.eers`.
        thresholds: Their means by `method`, `step` and `task`, and whether the task was `learned`.
        breakdown: The final models' mean EER by `method`, `by`, `task` and `group`.
        unseen: The mean EER on tasks not yet learned, by `method`, `step` and `task`.
        routing: The mean routing accuracy by `method`, `step`, `task` and `speech`.
    """

    metrics: pd.DataFrame
    decisions: dict[str, np.ndarray]
    thresholds: pd.DataFrame
    breakdown: pd.DataFrame
    unseen: pd.DataFrame
    routing: pd.DataFrame


def collect_details(merged: Merged, sequences: Sequences) -> Details:
    """Reads the runs' tables of details. Bare results give only pooled and unseen EERs."""
    keys, last = sequences.metrics[SEQUENCE_KEY], len(sequences.tasks) - 1
    joint = sequences.joint_metrics[SEQUENCE_KEY]
    models = pd.concat([keys.assign(last=last), joint.assign(last=0)], ignore_index=True)

    def read(name: str, *row_key: str) -> pd.DataFrame:
        key = [*SEQUENCE_KEY, "step", "task", *row_key]
        return merged.read_details(name, key).merge(models, on=SEQUENCE_KEY)

    def final_means(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
        return rows[rows["step"] == rows["last"]].groupby(SEQUENCE_KEY)[columns].mean()

    decided = read(run_files.DECISIONS_FILE)
    decided = decided[decided["task"].isin(sequences.tasks)]
    routed = _with_both_classes(read(run_files.ROUTING_ACCURACY_FILE, "label"))
    of_both = routed[routed["speech"] == BOTH_CLASSES].rename(columns={"accuracy": "routing"})
    experts = read(run_files.ORACLE_FILE).groupby(SEQUENCE_KEY)["eer"]
    metrics = (
        models[SEQUENCE_KEY]
        .assign(unseen=pd.Series(continual.unseen_task_error(sequences.eers)))
        .join(pooled_eers(merged), on=SEQUENCE_KEY)
        .join(final_means(decided, [*DECISION_METRICS]), on=SEQUENCE_KEY)
        .join(final_means(of_both, ["routing"]), on=SEQUENCE_KEY)
        .join(experts.mean().where(experts.size() > last).rename("oracle"), on=SEQUENCE_KEY)
    )

    decisions = {
        name: matrices_of(decided, name, keys, sequences.positions, sequences.tasks)
        for name in DECISION_METRICS
    }
    of_joint = decided[decided["method"] == JOINT].assign(learned=True)
    cells = pd.concat([_cells(sequences, decisions), of_joint])
    eers = _cells(sequences, {"eer": sequences.eers})
    spoofs = read(run_files.BREAKDOWN_FILE, "by", "group")
    return Details(
        metrics,
        decisions,
        _means(cells, ["step", "task", "learned"], *DECISION_METRICS),
        _means(spoofs, ["by", "task", "group", "spoofs"], "eer"),
        _means(eers[~eers["learned"]], ["step", "task"], "eer"),
        _means(routed, ["step", "task", "speech"], "accuracy"),
    )


def _cells(sequences: Sequences, matrices: dict[str, np.ndarray]) -> pd.DataFrame:
    """A row for each filled cell of matrices that are laid out like `Sequences.eers`."""
    filled = sequence, step, position = np.nonzero(~np.isnan(next(iter(matrices.values()))))
    return pd.DataFrame(
        {
            "method": sequences.metrics["method"].to_numpy()[sequence],
            "step": step,
            "task": np.array(sequences.tasks, object)[sequences.positions[sequence, position]],
            "learned": position <= step,
            **{name: values[filled] for name, values in matrices.items()},
        }
    )


def _with_both_classes(rows: pd.DataFrame) -> pd.DataFrame:
    right = rows.assign(right=rows["accuracy"] * rows["utterances"])
    key = [*SEQUENCE_KEY, "last", "step", "task"]
    both = right.groupby(key, as_index=False, sort=False)[["right", "utterances"]].sum()
    both = both.assign(speech=BOTH_CLASSES, accuracy=both["right"] / both["utterances"])
    return pd.concat([both, rows.assign(speech=rows["label"].map(CLASS_NAMES))])


def _means(rows: pd.DataFrame, by: list[str], *values: str) -> pd.DataFrame:
    """For each method, in order of appearance, the means of `n` rows that agree in `by`."""
    rows = rows.assign(appearance=pd.factorize(rows["method"])[0])
    means = rows.groupby(["appearance", "method", *by]).agg(
        n=(values[0], "size"), **{name: (name, "mean") for name in values}
    )
    return means.reset_index().drop(columns="appearance")
