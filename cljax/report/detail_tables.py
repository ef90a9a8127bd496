"""The tables of what per-task EER hides."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cljax.metrics.bootstrap import DRAWS
from cljax.metrics.detection import MISS_COST_RATIO
from cljax.report.details import BOTH_CLASSES, Details
from cljax.report.finals import Finals
from cljax.report.formats import Table
from cljax.report.merged import Merged
from cljax.report.sequences import Sequences
from cljax.report.tables import by_step, percent
from cljax.runs.measures import BREAKDOWNS
from cljax.train.plan import JOINT

FEW_SPEAKERS = 10
_INTERVALS = "Means over sequences, ± 95% t interval if there are several."
_THRESHOLD = (
    "The threshold is the equal-error point of the dev scores of the tasks learned so far, each "
    "as it was when learned. A false accept is a spoof taken for genuine. actDCF is "
    f"{MISS_COST_RATIO} times the false-reject rate plus the false-accept rate, so accepting "
    "everything costs 1."
)
_Format = Callable[..., str]


def cost(value: float, half_width: float = np.nan) -> str:
    """A detection cost, with its interval if it has one. NaN is an empty cell."""
    if np.isnan(value):
        return ""
    return f"{value:.3f}" + ("" if np.isnan(half_width) else f" ± {half_width:.3f}")


_DECISIONS: dict[str, tuple[str, _Format]] = {
    "false_accept": ("False accepts, %", percent),
    "false_reject": ("False rejects, %", percent),
    "act_dcf": ("actDCF", cost),
}


def threshold_tables(
    merged: Merged, sequences: Sequences, details: Details, summary: pd.DataFrame
) -> list[Table]:
    """One threshold for all tasks: in brief, by task, and after each step."""
    word, columns = merged.task_word, {"pooled": ("Pooled EER, %", percent)} | _DECISIONS
    title = "The final models under one threshold"
    scope = "the learned tasks'" if merged.spec.unseen_tasks else "all"
    note = f"{_INTERVALS} Pooled EER is one EER over {scope} test scores. "
    if details.thresholds.empty:
        note += "There are no error rates, since no threshold from dev data is stored."
        table = _of_summary(summary, columns, "one_threshold", title, note)
        return [] if merged.benchmark.pools_scores else [table]  # The first table has it then.
    note += f"The rest are means over {word}s at a threshold fixed on dev data. "
    note += "actDCF is the actual detection cost."
    tables = [_of_summary(summary, columns, "one_threshold", title, note)]
    final = _final_step(details.thresholds, sequences)
    rows = [
        [method, heading, *map(show, [*values, values.mean(skipna=False)])]
        for method, own in final.groupby("method", sort=False)
        for metric, (heading, show) in _DECISIONS.items()
        for values in [own.set_index("task")[metric].reindex(sequences.tasks)]
    ]
    header = ["Method", "Measure", *map(merged.task_title, sequences.tasks), "Mean"]
    title = f"Final errors at the dev threshold, by {word}"
    tables.append(Table("threshold_by_task", title, header, rows, _THRESHOLD, 2, is_main=False))
    for metric, (heading, show) in _DECISIONS.items() if len(sequences.tasks) > 1 else ():
        measure, comma, unit = heading.partition(",")
        title = f"{measure} at the dev threshold after each step{comma}{unit}"
        matrices = details.decisions[metric]
        tables.append(by_step(merged, sequences, matrices, f"{metric}_by_step", title, show))
    return tables


def breakdown_tables(merged: Merged, sequences: Sequences, details: Details) -> list[Table]:
    """The final EER by attack, source and loudspeaker."""
    tables, word = [], merged.task_word
    for by in BREAKDOWNS:
        own = details.breakdown[details.breakdown["by"] == by]
        if own.empty:
            continue
        eers = own.pivot(index=["task", "group", "spoofs"], columns="method", values="eer")
        eers = eers[own["method"].unique()].sort_index(level="group")
        rows = [
            [merged.marked_title(task), group, str(spoofs), *map(percent, values)]
            for task in (*sequences.tasks, *merged.spec.unseen_tasks)
            for (of_task, group, spoofs), values in zip(eers.index, eers.to_numpy(), strict=True)
            if of_task == task
        ]
        header = [word.capitalize(), by.capitalize(), "Spoofs", *eers.columns]
        note = f"Each row's spoofs against all genuine test utterances of the same {word}."
        title = f"Final EER by {by}, %"
        tables.append(Table(f"eer_by_{by}", title, header, rows, note, 2, is_main=False))
    return tables


def unseen_table(merged: Merged, sequences: Sequences, details: Details) -> Table:
    """The EER on each task before it is learned."""
    rows = []
    for method, own in details.unseen.groupby("method", sort=False):
        sums = own.assign(eer=own["eer"] * own["n"]).groupby("task")[["eer", "n"]].sum()
        eers = (sums["eer"] / sums["n"]).reindex(sequences.tasks)
        rows.append([method, *map(percent, [*eers, sums["eer"].sum() / sums["n"].sum()])])
    word = merged.task_word
    header = ["Method", *map(merged.task_title, sequences.tasks), "All"]
    note = f"Means over all steps before the {word} is learned. Blank: it always came first."
    return Table("unseen", f"EER on {word}s not yet learned, %", header, rows, note, is_main=False)


def routing_tables(
    merged: Merged, sequences: Sequences, details: Details, summary: pd.DataFrame
) -> list[Table]:
    """How often the right expert is chosen, and what always choosing it would give."""
    word = merged.task_word
    columns: dict[str, tuple[str, _Format]] = {
        "ae": ("AE", percent),
        "oracle": ("Oracle AE", percent),
        "routing": ("Routing accuracy", percent),
    }
    with_oracle = summary["method"].isin(summary.loc[summary["metric"] == "oracle", "method"])
    note = f"{_INTERVALS} The oracle is told the {word}, and uses that one's whole expert."
    oracle = _of_summary(summary[with_oracle], columns, "oracle", "Routed and oracle, %", note)
    final = _final_step(details.routing, sequences)
    rows = [
        [method, speech, *map(percent, [*values, values.mean(skipna=False)])]
        for method, own in final.groupby("method", sort=False)
        for speech in sorted(set(own["speech"]), key=lambda name: (name == BOTH_CLASSES, name))
        for by_task in [own[own["speech"] == speech].set_index("task")]
        for values in [by_task["accuracy"].reindex(sequences.tasks)]
    ]
    header = ["Method", "Speech", *map(merged.task_title, sequences.tasks), "Mean"]
    note = f"The share of test utterances whose own {word}'s expert gets the largest weight."
    title = "Final routing accuracy, %"
    return [oracle, Table("routing", title, header, rows, note, 2, is_main=False)]


def speaker_tables(merged: Merged, finals: Finals) -> list[Table]:
    """Intervals over test speakers, and how many speakers they rest on."""
    if finals.intervals.empty:
        return []
    speakers, word = finals.speakers, merged.task_word

    def span(low: float, high: float) -> str:
        return "" if np.isnan(low) else f"{percent(low)} to {percent(high)}"

    rows = [
        [
            *(row.method, str(row.n), str(row.resampled), percent(row.ae), span(row.low, row.high)),
            *(percent(row.difference), span(row.difference_low, row.difference_high)),
        ]
        for row in finals.intervals.itertuples()
    ]
    baseline = max(finals.intervals["baseline"])
    header = ["Method", "n", "Resampled", "AE", "Interval", f"Less {baseline}", "Interval"]
    fewest, most = speakers["genuine"].agg(["min", "max"])
    notes = {
        f"95% percentile intervals from {DRAWS:,} draws of the test speakers, the same for every "
        "model. They leave out the variation between seeds and orderings.": True,
        f"Genuine speakers in each {word}'s test set: "
        f"{fewest if fewest == most else f'{fewest} to {most}'}.": True,
        "So few cannot stand for all speakers, and the intervals are likely too narrow.": (
            fewest < FEW_SPEAKERS
        ),
        "Where fewer than n final models are resampled, they set the width around the AE of all "
        "n.": (finals.intervals["resampled"] < finals.intervals["n"]).any(),
        f"Utterances that name no speaker and count as one each: {speakers['unnamed'].sum():,}.": (
            speakers["unnamed"].any()
        ),
    }
    note = " ".join(text for text, applies in notes.items() if applies)
    header, *rows = (line if baseline else line[:-2] for line in (header, *rows))
    counts = [
        [merged.task_title(row.task), str(row.genuine), str(row.spoofed)]
        for row in speakers.itertuples()
    ]
    headings = [word.capitalize(), "Genuine", "Spoofed"]
    return [
        Table("bootstrap", "AE over test speakers, %", header, rows, note, is_main=False),
        Table("speakers", "Test speakers", headings, counts, is_main=False),
    ]


def detail_warnings(merged: Merged, sequences: Sequences, details: Details) -> list[str]:
    """What the reader must know of the figures under one threshold."""
    warnings, total = [], len(sequences.metrics)
    if 0 < (count := details.metrics["act_dcf"][:total].count()) < total:
        warnings.append(
            f"Errors at the dev threshold cover {count} of {total} sequences: the others have "
            "none stored."
        )
    if total and set(merged.spec.tasks) > set(sequences.tasks):
        warnings.append(
            f"The pooled EER also covers the test sets of {merged.task_word}s that no ordering "
            "learns."
        )
    return warnings


def _final_step(means: pd.DataFrame, sequences: Sequences) -> pd.DataFrame:
    return means[(means["step"] == len(sequences.tasks) - 1) | (means["method"] == JOINT)]


def _of_summary(
    summary: pd.DataFrame, columns: dict[str, tuple[str, _Format]], name: str, title: str, note: str
) -> Table:
    """Those of the columns that some method has, with their intervals."""
    summary = summary[summary["metric"].isin(columns)]
    shown = [metric for metric in columns if metric in set(summary["metric"])]
    rows = []
    for method, own in summary.groupby("method", sort=False):
        cells = {x.metric: columns[x.metric][1](x.mean, x.ci95) for x in own.itertuples()}
        rows.append([method, *(cells.get(metric, "") for metric in shown)])
    return Table(name, title, ["Method", *(columns[metric][0] for metric in shown)], rows, note)
