"""What needs the final models' scores: DET curves, and intervals over test speakers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from cljax.data.corpus import GENUINE, SPOOF
from cljax.metrics import bootstrap
from cljax.metrics.detection import det_curve, eer
from cljax.metrics.significance import CONFIDENCE
from cljax.report.merged import Merged
from cljax.report.score_files import WORK_PER_TASK, read_scores, read_trials, sampled, score_files
from cljax.report.sequences import SEQUENCE_KEY, Sequences
from cljax.runs.measures import known_text
from cljax.runs.results import BASELINES, POOLED

_WORK_PER_SPEAKER = 50
# Dense near zero, where the curves of good detectors bend.
_GAPS = np.linspace(-1, 1, 161) ** 3
_TAILS = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
_INTERVAL_COLUMNS = (
    *("method", "n", "resampled", "ae", "low", "high"),
    *("baseline", "difference", "difference_low", "difference_high"),
)


@dataclass(frozen=True, eq=False)
class Finals:
    """Figures from the final models' scores. A table is empty if the runs lack what it needs.

    Attributes:
        curves: `method, task, models, false_accept, false_reject`: the mean DET curves.
        intervals: A row per method: its AE, and its difference from the baseline, with intervals.
        speakers: For each `task`, how many `genuine` and `spoofed` speakers its test set has, and
            how many utterances are `unnamed` and so count as a speaker each.
    """

    curves: pd.DataFrame
    intervals: pd.DataFrame
    speakers: pd.DataFrame


class _Sample(NamedTuple):
    """A method's AE over all its sequences, and how the draws move that of the `sampled` ones."""

    ae: pd.Series
    sampled: list[tuple[str, int]]
    shifts: np.ndarray


def collect_finals(merged: Merged, sequences: Sequences) -> Finals:
    """Reads the scores of a sample of each method's final models."""
    models = score_files(merged, sequences.metrics[SEQUENCE_KEY])
    if models.empty:
        return Finals(pd.DataFrame(), pd.DataFrame(), pd.DataFrame())
    trials = read_trials(merged, sequences.tasks, models["path"].iloc[0], "speaker")
    trials = trials.assign(speaker=known_text(trials["speaker"]))
    learned = trials["task"].isin(sequences.tasks).to_numpy()
    trials, count = trials[learned].reset_index(drop=True), len(trials)
    labels, of_task = trials["label"].to_numpy(), trials.groupby("task").indices
    panels = {task: of_task[task] for task in sequences.tasks}
    panels |= {POOLED: np.arange(len(trials))} if len(panels) > 1 else {}
    resamplings, speakers = _resample(trials, sequences.tasks)

    work = count + WORK_PER_TASK * len(panels)
    work += _WORK_PER_SPEAKER * sum(each.picks.shape[1] for each in resamplings)
    curves, samples, by_method = [], {}, sequences.by_method
    for method, chosen in sampled(models, work):
        scores = [read_scores(path, count)[learned] for path in chosen["path"]]
        for task, rows in panels.items():
            rates = np.mean([det_curve(x[rows], labels[rows], _GAPS) for x in scores], axis=0)
            curves += [(method, task, len(scores), *point) for point in rates.T]
        if resamplings:
            own = sequences.metrics.iloc[by_method[method]]
            cases = list(zip(chosen["ordering"], chosen["seed"], strict=True))
            ae = own.set_index(["ordering", "seed"])["ae"]
            samples[method] = _Sample(ae, cases, _shifts(scores, resamplings))
    columns = ["method", "task", "models", "false_accept", "false_reject"]
    return Finals(pd.DataFrame(curves, columns=columns), _intervals(samples), speakers)


def _resample(
    trials: pd.DataFrame, tasks: Sequence[str]
) -> tuple[list[bootstrap.Resampling], pd.DataFrame]:
    speakers, names = pd.factorize(trials["speaker"])
    if not len(names):
        return [], pd.DataFrame()
    unnamed = speakers < 0
    speakers = np.where(unnamed, len(names) + unnamed.cumsum() - 1, speakers)
    trials = trials.assign(speaker=speakers, unnamed=unnamed)
    counts = trials.groupby(["label", "task"])["speaker"].nunique()
    table = pd.DataFrame({"genuine": counts[GENUINE], "spoofed": counts[SPOOF]})
    table = table.join(trials.groupby("task")["unnamed"].sum()).loc[list(tasks)].reset_index()
    numbers = pd.Index(tasks).get_indexer(trials["task"])
    return bootstrap.resample_speakers(numbers, speakers, trials["label"].to_numpy()), table


def _shifts(scores: list[np.ndarray], resamplings: list[bootstrap.Resampling]) -> np.ndarray:
    """For each draw, how far it moves the mean EER over models and tasks."""
    return np.mean(
        [
            bootstrap.resampled_eers(each, task) - eer(each[task.rows], task.labels)
            for each in scores
            for task in resamplings
        ],
        axis=0,
    )


def _intervals(samples: dict[str, _Sample]) -> pd.DataFrame:
    baseline = next((name for name in BASELINES if name in samples), None)
    rows = []
    for method, (ae, cases, shifts) in samples.items():
        bounds = np.quantile(ae.mean() + shifts, _TAILS).clip(0, 1)
        paired: list[object] = ["", np.nan, np.nan, np.nan]
        if baseline and method != baseline:
            base = samples[baseline]
            if cases == base.sampled and ae.index.equals(base.ae.index):
                lead = ae.mean() - base.ae.mean()
                paired = [baseline, lead, *np.quantile(lead + shifts - base.shifts, _TAILS)]
        rows.append((method, len(ae), len(cases), ae.mean(), *bounds, *paired))
    return pd.DataFrame(rows, columns=_INTERVAL_COLUMNS)
