"""The tables of a report, with rates in percent."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cljax.metrics import continual
from cljax.report.choice import RULE
from cljax.report.formats import Table
from cljax.report.merged import Merged
from cljax.report.sequences import SEQUENCE_KEY, Sequences
from cljax.report.statistics import TESTS
from cljax.train.plan import JOINT, SINGLE, START

_CONTINUAL_HEADINGS = {name: name.upper() for name in ("ae", "aie", "fm", "bwt", "im", "fwt")}
POOLED_HEADINGS = {
    "ae": "Average EER",
    "pooled": "Pooled EER",
    "common": "Common-group EER",
    "af": "AF",
    "fm": "FM",
}
ENDS = {"first": 0, "last": -1}
_NAMED_SEQUENCES = 5
_MAX_TERMINAL_TASKS = 8


def result_tables(
    merged: Merged,
    sequences: Sequences,
    summary: pd.DataFrame,
    comparisons: pd.DataFrame,
    choices: pd.DataFrame,
) -> list[Table]:
    """The headline figures and their tests. A table that has nothing to show has no rows."""
    return [
        _summary(merged, summary),
        _choices(summary, choices),
        _significance(merged, comparisons),
        _final_eers(merged, sequences),
        _of_update(merged, sequences),
        _failures(merged),
    ]


def forgetting_tables(merged: Merged, sequences: Sequences) -> list[Table]:
    """How the EERs go from step to step, and what the ordering does to them."""
    if len(sequences.tasks) < 2:
        return []
    title = f"Retention: EER on each {merged.task_word} after each step, %"
    tables = [by_step(merged, sequences, sequences.eers, "retention", title, percent)]
    if sequences.only_ordering is None:
        tables += [_by_end(merged, sequences, end) for end in ENDS]
    return tables


def build_warnings(merged: Merged, sequences: Sequences) -> list[str]:
    """What the reader must know about the data, and about missing or unchecked results."""
    remarks = (remark for run in merged.runs.values() for remark in run.remarks)
    warnings = list(dict.fromkeys(remarks))
    if len(merged.failures):
        warnings.append(
            f"Failed trainings: {len(merged.failures)}. Sequences that depend on them are left "
            "out, which can flatter their methods."
        )
    if len(incomplete := sequences.incomplete):
        names = [
            f"{row.method} {row.ordering} seed {row.seed}"
            for row in incomplete[:_NAMED_SEQUENCES].itertuples()
        ]
        more = "; and more" if len(incomplete) > len(names) else ""
        warnings.append(
            f"Incomplete sequences left out: {len(incomplete)} ({'; '.join(names)}{more})."
        )
    cases = sequences.metrics.groupby("method")[["ordering", "seed"]]
    if len({frozenset(rows.itertuples(index=False, name=None)) for _, rows in cases}) > 1:
        warnings.append(
            "The methods cover different orderings or seeds, so their means are not directly "
            "comparable. Paired tests use only the sequences that two methods share."
        )
    for metric in () if merged.benchmark.pools_scores else ("im", "fwt"):
        if 0 < (count := sequences.metrics[metric].count()) < len(sequences.metrics):
            warnings.append(
                f"{metric.upper()} covers {count} of {len(sequences.metrics)} sequences: "
                "the others lack a reference model of their seed."
            )
    if merged.unchecked:
        warnings.append(
            "Merged without a config.json to confirm the corpus and settings: "
            f"{', '.join(map(str, merged.unchecked))}."
        )
    return warnings


def titled(merged: Merged, title: str) -> str:
    """A title followed by the study's caveat."""
    return f"{title} ({merged.caveat})" if merged.caveat else title


def position_names(merged: Merged, sequences: Sequences) -> list[str]:
    """Names for the places in an ordering: the tasks themselves if there is one ordering."""
    if ordering := sequences.only_ordering:
        return [merged.task_title(task) for task in ordering]
    return [ordinal(position + 1) for position in range(len(sequences.tasks))]


def ae_by_end(sequences: Sequences, rows: np.ndarray, end: str) -> list[pd.Series]:
    """For each task, the AEs of those rows whose first or last task it is."""
    ae, at_end = sequences.metrics["ae"].iloc[rows], sequences.positions[rows, ENDS[end]]
    return [ae[at_end == task] for task in range(len(sequences.tasks))]


def _summary(merged: Merged, summary: pd.DataFrame) -> Table:
    headings = dict(POOLED_HEADINGS if merged.benchmark.pools_scores else _CONTINUAL_HEADINGS)
    if "common" not in set(summary["metric"]):
        headings.pop("common", None)
    rows = []
    for method, of_method in summary.groupby("method", sort=False):
        cells = {row.metric: percent(row.mean, row.ci95) for row in of_method.itertuples()}
        if "ae" in cells:
            rows.append([method, str(of_method["n"].max()), *(cells.get(m, "") for m in headings)])
    reading = (
        "AF is average forgetting, which counts an improvement as zero; FM, the forgetting "
        "measure, is its signed form. Lower is better."
        if merged.benchmark.pools_scores
        else "AE is the average EER after the last task, AIE the average incremental EER, FM the "
        "forgetting measure and IM the intransigence measure: lower is better. BWT and FWT are "
        "backward and forward transfer: higher is better."
    )
    note = "Means over n sequences (orderings and seeds), ± 95% t interval if n > 1. "
    note += f"EER is the equal error rate. {reading}"
    return Table("summary", "Results, %", ["Method", "n", *headings.values()], rows, note)


def _choices(summary: pd.DataFrame, choices: pd.DataFrame) -> Table:
    tested = summary[summary["metric"] == "ae"]
    on_test = {row.method: percent(row.mean, row.ci95) for row in tested.itertuples()}
    rows = [
        [
            row.method,
            "chosen" * row.chosen,
            str(row.n),
            percent(row.dev_eer, row.dev_ci95),
            on_test.get(row.method, ""),
        ]
        for row in choices.itertuples()
    ]
    note = (
        f"The chosen setting has {RULE}, over the n sequences that a method's settings share. "
        "A setting with a failed training is never chosen. Publish the chosen row's test figure, "
        "even if another is lower."
    )
    header = ["Method", "", "n", "Dev EER", "Test EER"]
    return Table("choices", "Settings chosen on dev data, %", header, rows, note, text_columns=2)


def _significance(merged: Merged, comparisons: pd.DataFrame) -> Table:
    headings = POOLED_HEADINGS if merged.benchmark.pools_scores else _CONTINUAL_HEADINGS
    shown = ["ae", "pooled", "af"] if merged.benchmark.pools_scores else ["ae", "fm"]
    rows = [
        [
            row["method"],
            headings[metric],
            str(row["pairs"]),
            percent(row["difference"]),
            *(p_values(row[f"{test}_p"], row[f"{test}_p_holm"]) for test in TESTS),
        ]
        for metric in shown
        for row in comparisons[comparisons["metric"] == metric].to_dict("records")
    ]
    return Table(
        "significance",
        f"Difference from {next(iter(comparisons['baseline']), '')}, percentage points",
        ["Method", "Metric", "Pairs", "Difference", "Wilcoxon p", "t-test p", "Per-seed p"],
        rows,
        "Two-sided, paired by ordering and seed; in brackets, Holm-corrected over the methods. "
        "Orderings of one seed share models, so the t-test on per-seed means is the safer one. "
        "Blank: too few pairs or seeds, or no variance.",
        text_columns=2,
    )


def _final_eers(merged: Merged, sequences: Sequences) -> Table:
    final = np.take_along_axis(sequences.eers[:, -1], np.argsort(sequences.positions), axis=1)
    learned = continual.when_learned(sequences.eers)
    rows = [
        [method, *map(percent, [*final[own].mean(0), final[own].mean(), learned[own].mean()])]
        for method, own in sequences.by_method.items()
    ]
    start = merged.start.reindex(sequences.tasks).dropna().to_frame().T
    references = {START: start, SINGLE: sequences.single, JOINT: sequences.joint}
    rows += [
        [method, *map(percent, [*eers.mean(), eers.mean().mean(skipna=False)]), ""]
        for method, eers in references.items()
        if not eers.empty
    ]
    word = merged.task_word
    meanings = {SINGLE: f"a model for each {word}", JOINT: f"one model trained on all {word}s"}
    meanings[START] = "the detector before any training"
    notes = [f"When learned: the mean EER on each {word} just after learning it."]
    notes += [f"{name}: {meanings[name]}." for name, eers in references.items() if not eers.empty]
    header = ["Method", *map(merged.task_title, sequences.tasks), "Mean", "When learned"]
    fits = len(sequences.tasks) <= _MAX_TERMINAL_TASKS
    title = f"Final EER by {word}, %"
    return Table("final_eer", title, header, rows, " ".join(notes), is_main=fits)


def _of_update(merged: Merged, sequences: Sequences) -> Table:
    """All that an update measured, if it lacked the old test sets that the other tables need."""
    rows = []
    if merged.spec.updated_from:
        measured = merged.results.merge(sequences.incomplete)
        for (method, ordering, _, step), own in measured.groupby([*SEQUENCE_KEY, "step"]):
            eers = own.set_index("task")["eer"].reindex(sequences.tasks)
            rows.append([method, merged.task_title(ordering.split("-")[step]), *map(percent, eers)])
    header = ["Method", "After", *map(merged.task_title, sequences.tasks)]
    note = "Blank: the update had no test recordings of that task, so its forgetting is unknown."
    return Table("update", "EERs before and after the update, %", header, rows, note, 2)


def by_step(
    merged: Merged,
    sequences: Sequences,
    matrices: np.ndarray,
    name: str,
    title: str,
    show: Callable[[float], str],
) -> Table:
    """Each method's mean of matrices that are laid out like `Sequences.eers`."""
    names, rows = position_names(merged, sequences), []
    for method, own in sequences.by_method.items():
        measured = matrices[own][~np.isnan(matrices[own, -1, -1])]
        for after, values in zip(names, measured.mean(0) if len(measured) else (), strict=False):
            rows.append([method, after, *map(show, values)])
    word = merged.task_word
    note = f"Cells right of the diagonal are {word}s not yet learned."
    if sequences.only_ordering is None:
        note += f" The orderings differ, so {word}s go by their place in each."
    return Table(name, title, ["Method", "After", *names], rows, note, 2, is_main=False)


def _by_end(merged: Merged, sequences: Sequences, end: str) -> Table:
    rows = [
        [method, *(percent(ae.mean()) for ae in ae_by_end(sequences, own, end))]
        for method, own in sequences.by_method.items()
    ]
    header = ["Method", *map(merged.task_title, sequences.tasks)]
    return Table(f"ae_by_{end}", f"AE by {end} {merged.task_word}, %", header, rows, is_main=False)


def _failures(merged: Merged) -> Table:
    rows = merged.failures.astype(str).to_numpy().tolist()
    header = ["Method", "Prefix", "Seed", "Cause"]
    return Table("failures", "Failed trainings", header, rows, text_columns=len(header))


def percent(value: float, half_width: float = np.nan) -> str:
    """A fraction in percent, with its interval if it has one. NaN is an empty cell."""
    if np.isnan(value):
        return ""
    return f"{100 * value:z.2f}" + ("" if np.isnan(half_width) else f" ± {100 * half_width:.2f}")


def p_values(raw: float, corrected: float) -> str:
    """A p-value, and its corrected form in brackets."""
    return "" if np.isnan(raw) else f"{raw:#.3g} ({corrected:#.3g})"


def ordinal(number: int) -> str:
    """1st, 2nd, 3rd and so on."""
    teen = number % 100 in (11, 12, 13)
    return f"{number}{'th' if teen else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
