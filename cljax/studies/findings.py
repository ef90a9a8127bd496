"""A study's figures, read from its run folders: by seed, then with intervals and tests."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cljax.metrics import significance
from cljax.report.merged import Merged, merge_runs
from cljax.report.sequences import collect_sequences
from cljax.report.tables import position_names
from cljax.studies import published
from cljax.studies.design import Conditions, Design, Experiments, Row
from cljax.sweeps.experiment import Experiment, plan
from cljax.train.plan import JOINT


@dataclasses.dataclass(frozen=True, eq=False)
class Measured:
    """What one run folder holds of a study.

    Attributes:
        merged: Only the study's methods, orderings and seeds. The folder may hold more.
        by_seed: Indexed by method and seed, with a column for each metric. Orderings of one seed
            share models, so they are averaged; a seed that lacks one is left out.
        retention: The same, with a column for each step and each place in the ordering.
        places: The names of those places.
        departures: From the paper's corpus and recipe.
    """

    folder: Path
    merged: Merged
    orderings: list[str]
    by_seed: pd.DataFrame
    retention: pd.DataFrame
    places: list[str]
    departures: list[str]


@dataclasses.dataclass(frozen=True, eq=False)
class Findings:
    """A design and its runs."""

    design: Design
    runs: Mapping[Conditions, Measured]

    @property
    def first(self) -> Measured:
        return next(iter(self.runs.values()))

    def values(self, row: Row, metric: str) -> pd.Series:
        """A row's figure for each seed that has one."""
        by_seed = self.runs[row.conditions].by_seed
        own = by_seed[by_seed.index.get_level_values("method") == row.method]
        return own.reindex(columns=[metric])[metric].droplevel("method").dropna()

    def quoted(self, row: Row, metric: str) -> published.Quoted | None:
        """The paper's figure, if it has one and the row's run is like the paper's."""
        if self.runs[row.conditions].departures:
            return None
        return published.FIGURES.get((row.method, row.conditions), {}).get(metric)

    def reference(self, row: Row) -> Row:
        return next(x for x in self.design.rows if x.group == row.group and x.is_reference)

    def _names(self, row: Row) -> dict[str, Any]:
        run = row.conditions.folder_name
        return {"group": row.group, "row": row.label, "method": row.method, "run": run}

    def by_seed(self, metrics: list[str]) -> pd.DataFrame:
        """A line for each row, metric and seed."""
        lines = [
            self._names(row) | {"metric": metric, "seed": seed, "value": value}
            for row in self.design.rows
            for metric in metrics
            for seed, value in self.values(row, metric).items()
        ]
        columns = [*self._names(self.design.rows[0]), "metric", "seed", "value"]
        return pd.DataFrame(lines, columns=columns)

    def retention(self) -> pd.DataFrame:
        """A line for each row, seed, step and task, indexed by the row's number."""
        lines = [
            self._names(row)
            | {"number": number, "seed": seed, "step": step, "place": place}
            | {"after": run.places[step], "task": run.places[place], "eer": eer}
            for number, row in enumerate(self.design.rows)
            for run in [self.runs[row.conditions]]
            for (method, seed), eers in run.retention.iterrows()  # type: ignore[misc]
            if method == row.method
            for (step, place), eer in eers.items()  # type: ignore[misc]
        ]
        own = ["number", "seed", "step", "after", "place", "task", "eer"]
        columns = [*self._names(self.design.rows[0]), *own]
        return pd.DataFrame(lines, columns=columns).set_index("number")

    def summary(self, metrics: list[str]) -> pd.DataFrame:
        """A line for each row and metric, indexed by the row's number and the metric.

        Differences from the reference are paired by seed. Holm's correction runs over the
        study's rows, for each metric.
        """
        lines = {}
        for number, row in enumerate(self.design.rows):
            for metric in metrics:
                values, quoted = self.values(row, metric), self.quoted(row, metric)
                paired = (values - self.values(self.reference(row), metric)).dropna()
                differences = paired[:0] if row.is_reference else paired
                lines[number, metric] = self._names(row) | {
                    "metric": metric,
                    "seeds": len(values),
                    "mean": values.mean(),
                    "ci95": significance.interval_half_width(values),
                    "difference": differences.mean(),
                    "difference_ci95": significance.interval_half_width(differences),
                    "p": significance.paired_t_p(differences),
                    "p_holm": np.nan,
                    "published": float(f"{quoted.percent}e-2") if quoted else np.nan,
                    "published_marks": quoted.marks if quoted else "",
                }
        table = pd.DataFrame.from_dict(lines, orient="index")
        return table.assign(p_holm=table.groupby("metric")["p"].transform(significance.holm))


def read_findings(design: Design, experiments: Experiments, runs_folder: Path) -> Findings:
    """Reads the run folders of a study that has been trained."""
    runs = {
        conditions: _measure(runs_folder / conditions.folder_name, conditions, experiment)
        for conditions, experiment in experiments.items()
    }
    return Findings(design, runs)


def _measure(folder: Path, conditions: Conditions, experiment: Experiment) -> Measured:
    asked, whole = plan(experiment).spec, merge_runs([folder])

    def wanted(table: pd.DataFrame) -> pd.DataFrame:
        kept = table["method"].isin(asked.methods) & (table["seed"] < experiment.seeds)
        if "ordering" in table:
            kept &= table["ordering"].isin(asked.orderings) | (table["method"] == JOINT)
        return table[kept]

    parts: Any = ("results", "groups", "dev_results", "failures")
    merged = dataclasses.replace(whole, **{part: wanted(getattr(whole, part)) for part in parts})
    sequences = collect_sequences(merged)
    final = np.take_along_axis(sequences.eers[:, -1], np.argsort(sequences.positions), axis=1)
    columns = {task: f"task_{task}" for task in sequences.tasks}
    metrics = sequences.metrics.assign(**dict(zip(columns.values(), final.T, strict=False)))
    seeds = metrics.drop(columns="ordering").groupby(["method", "seed"])
    joint = sequences.joint_metrics.join(sequences.joint.rename(columns=columns), on="seed")
    by_seed = pd.concat(
        [
            seeds.mean()[seeds.size() == len(asked.orderings)],
            joint.drop(columns="ordering").set_index(["method", "seed"]),
        ]
    )
    departures = published.departures(conditions, experiment)
    places = position_names(merged, sequences)
    cells = pd.MultiIndex.from_product([range(len(places))] * 2, names=["step", "place"])
    owners = pd.MultiIndex.from_frame(sequences.metrics[["method", "seed"]])
    matrices = pd.DataFrame(sequences.eers.reshape(len(owners), len(cells)), owners, cells)
    retention = matrices[owners.isin(by_seed.index)].groupby(["method", "seed"]).mean()
    by_seed = by_seed.astype(float)
    return Measured(folder, merged, asked.orderings, by_seed, retention, places, departures)
