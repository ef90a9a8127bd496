"""From rows of results to EER matrices and metrics, one per method, ordering and seed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cljax.errors import InputError
from cljax.metrics import continual
from cljax.report.merged import Merged
from cljax.runs.results import POOLED
from cljax.train.plan import JOINT, SINGLE

SEQUENCE_KEY = ["method", "ordering", "seed"]
MAX_TASKS = 100


@dataclass(frozen=True, eq=False)
class Sequences:
    """The complete sequences of a study, and its reference models.

    Attributes:
        tasks: The tasks that every ordering holds, in their usual order.
        metrics: `SEQUENCE_KEY` and a column per metric, a row per complete sequence.
        positions: `[sequence, position]`, the index in `tasks` of the task learned there.
        eers: `[sequence, step, position]`. NaN where an unseen task was not scored.
        incomplete: `SEQUENCE_KEY` of the sequences that lack an EER and are left out.
        single: Each task's EER (columns) under its own single-task model, by seed.
        joint: Each task's EER (columns) under the model trained on all tasks, by seed.
        joint_metrics: That model's final metrics, in the layout of `metrics`.
    """

    tasks: tuple[str, ...]
    metrics: pd.DataFrame
    positions: np.ndarray
    eers: np.ndarray
    incomplete: pd.DataFrame
    single: pd.DataFrame
    joint: pd.DataFrame
    joint_metrics: pd.DataFrame

    @property
    def by_method(self) -> dict[str, np.ndarray]:
        """Each method's rows, in the order in which the methods first appear."""
        return self.metrics.groupby("method", sort=False).indices

    @property
    def only_ordering(self) -> list[str] | None:
        """The tasks in the order learned, if all sequences share one."""
        orderings = self.metrics["ordering"].unique()
        return orderings[0].split("-") if len(orderings) == 1 else None


def collect_sequences(merged: Merged) -> Sequences:
    """Computes each complete sequence's metrics. References are matched by seed."""
    results = merged.results
    rows = results[~results["method"].isin([SINGLE, JOINT])]
    tasks = _tasks(merged, rows)
    keys, positions, eers = _matrices(rows, tasks)
    complete = ~np.isnan(continual.average_incremental_error(eers))
    incomplete, keys = keys[~complete], keys[complete].reset_index(drop=True)
    positions, eers = positions[complete], eers[complete]

    joint_rows = _joint_rows(results, tasks)
    single_rows = results[(results["method"] == SINGLE) & (results["ordering"] == results["task"])]
    single, joint = _by_seed(single_rows, tasks), _by_seed(joint_rows, tasks)
    # An update without the old test sets is finished, though its sequence is not complete.
    explained = len(merged.failures) or merged.spec.updated_from
    if keys.empty and single.empty and joint.empty and not explained:
        raise InputError(
            f"{', '.join(map(str, merged.paths))} holds no complete sequence. One needs an EER on "
            "every task learned so far, after every step. If the run was stopped, resume it."
        )

    def in_order(reference: pd.DataFrame) -> np.ndarray:
        found = np.take_along_axis(reference.reindex(keys["seed"]).to_numpy(float), positions, 1)
        # References trained under other settings would flatter the method, or wrong it.
        definitions = merged.spec.method_definitions
        apart = [name for name, method in definitions.items() if method.own_training]
        return np.where(keys["method"].isin(apart).to_numpy()[:, None], np.nan, found)

    metrics = keys.assign(
        ae=continual.average_error(eers),
        aie=continual.average_incremental_error(eers),
        fm=continual.forgetting_measure(eers),
        bwt=continual.backward_transfer(eers),
        im=continual.intransigence(eers, in_order(joint)),
        fwt=continual.forward_transfer(eers, in_order(single)),
    )
    joint_metrics = joint_rows[SEQUENCE_KEY].drop_duplicates("seed")
    joint_metrics = joint_metrics.join(joint.mean(axis=1, skipna=False).rename("ae"), on="seed")
    if merged.benchmark.pools_scores:
        metrics = metrics.assign(af=continual.average_forgetting(eers))
        metrics = _with_pooled_and_common(merged, metrics, step=len(tasks) - 1)
        joint_metrics = _with_pooled_and_common(merged, joint_metrics, step=0)
    return Sequences(tasks, metrics, positions, eers, incomplete, single, joint, joint_metrics)


def _tasks(merged: Merged, rows: pd.DataFrame) -> tuple[str, ...]:
    usual = list(merged.spec.tasks or merged.results["task"].unique())
    orderings = rows["ordering"].unique()
    if not len(orderings):
        return tuple(task for task in usual if task != POOLED)
    source = ", ".join(map(str, merged.paths))
    tasks = orderings[0].split("-")
    if len(tasks) > MAX_TASKS:
        raise InputError(f"{source} has {len(tasks)} tasks. A report takes at most {MAX_TASKS}.")
    for ordering in orderings:
        if set(ordering.split("-")) != set(tasks):
            raise InputError(
                f"In {source}, the orderings {orderings[0]} and {ordering} hold different tasks, "
                "so their metrics cannot be averaged. Report on each set of tasks alone."
            )
    return tuple(task for task in dict.fromkeys(usual + tasks) if task in tasks)


def _matrices(
    rows: pd.DataFrame, tasks: tuple[str, ...]
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    keys = rows[SEQUENCE_KEY].drop_duplicates()
    keys = keys.assign(appearance=pd.factorize(keys["method"])[0])
    keys = keys.sort_values(["appearance", "ordering", "seed"])[SEQUENCE_KEY]
    index = {task: number for number, task in enumerate(tasks)}
    positions = np.array(
        [[index[task] for task in ordering.split("-")] for ordering in keys["ordering"]], int
    ).reshape(len(keys), len(tasks))
    if keys.empty:
        # An axis is never empty, so that a study without sequences needs no special case.
        positions = positions.reshape(0, max(len(tasks), 1))
    return keys, positions, matrices_of(rows, "eer", keys, positions, tasks)


def matrices_of(
    rows: pd.DataFrame,
    column: str,
    keys: pd.DataFrame,
    positions: np.ndarray,
    tasks: tuple[str, ...],
) -> np.ndarray:
    """A column as `[sequence, step, position]`, for the sequences in `keys`. NaN where absent."""
    count, size = positions.shape
    owners = pd.MultiIndex.from_frame(rows[SEQUENCE_KEY])
    sequence = pd.MultiIndex.from_frame(keys).get_indexer(owners)
    step, task = rows["step"].to_numpy(), pd.Index(tasks).get_indexer(rows["task"])
    kept = (sequence >= 0) & (task >= 0) & (step < size)
    by_task = np.full((count, size, size), np.nan)
    by_task[sequence[kept], step[kept], task[kept]] = rows[column].to_numpy()[kept]
    return np.take_along_axis(by_task, positions[:, None, :], axis=2)


def pooled_eers(merged: Merged) -> pd.Series:
    """The pooled EER after the last step, by `SEQUENCE_KEY`."""
    rows = merged.results[merged.results["task"] == POOLED]
    final = rows[rows["step"] == rows["ordering"].str.count("-")]
    return final.set_index(SEQUENCE_KEY)["eer"].rename("pooled")


def _joint_rows(results: pd.DataFrame, tasks: tuple[str, ...]) -> pd.DataFrame:
    rows = results[results["method"] == JOINT]
    of_all = [union for union in rows["ordering"].unique() if set(union.split("+")) == set(tasks)]
    return rows[rows["ordering"].isin(of_all)]


def _by_seed(rows: pd.DataFrame, tasks: tuple[str, ...]) -> pd.DataFrame:
    return rows.pivot_table("eer", "seed", "task").reindex(columns=list(tasks))


def _with_pooled_and_common(merged: Merged, metrics: pd.DataFrame, step: int) -> pd.DataFrame:
    groups = merged.groups[merged.groups["task"] != POOLED]
    per_group = groups[groups["step"] == step].groupby(SEQUENCE_KEY)["eer"]
    common = per_group.mean().where(per_group.size() == groups["task"].nunique())
    metrics = metrics.join(pooled_eers(merged), on=SEQUENCE_KEY)
    return metrics.join(common.rename("common"), on=SEQUENCE_KEY)
