"""The tables of a study, in percent."""

from collections.abc import Iterable, Mapping

import pandas as pd

from cljax.metrics.significance import interval_half_width
from cljax.report.choice import RULE, compare_on_dev
from cljax.report.formats import Table
from cljax.report.tables import POOLED_HEADINGS, ordinal, p_values, percent
from cljax.studies import published
from cljax.studies.design import Row
from cljax.studies.findings import Findings

INTERVALS = "Means over n seeds, ± 95% t interval."


def task_headings(findings: Findings) -> dict[str, str]:
    """The metric of each task's final EER, with the task's title."""
    merged, tasks = findings.first.merged, sorted(findings.first.orderings[0].split("-"))
    return {f"task_{task}": merged.task_title(task).replace("_", " ") for task in tasks}


def results(findings: Findings, summary: pd.DataFrame) -> Table:
    design = findings.design
    headings = {metric: POOLED_HEADINGS[metric] for metric in design.metrics}
    forgetting = "AF is average forgetting. " * ("af" in headings)
    note = f"{INTERVALS} EER is the equal error rate. {forgetting}Lower is better. {design.note}"
    return _means(findings, summary, headings, "results", f"{design.title}, %", note)


def by_task(findings: Findings, summary: pd.DataFrame) -> Table:
    title = "Final EER by task, %"
    return _means(findings, summary, task_headings(findings), "final_eer", title, INTERVALS)


def retention(findings: Findings, lines: pd.DataFrame) -> Table:
    """Each row's matrix, from `Findings.retention`. The joint model has no steps, and so none."""
    design = findings.design
    rows = [
        [
            *_names(findings, design.rows[number]),  # type: ignore[call-overload]
            after,
            *(percent(x.mean(), interval_half_width(x)) for _, x in cells.groupby("place")["eer"]),
        ]
        for (number, _, after), cells in lines.groupby(["number", "step", "after"])
    ]
    # Protocols name their tasks differently, so the columns go by place.
    places = [ordinal(place + 1) for place in range(len(findings.first.places))]
    note = (
        f"{INTERVALS} The columns are the tasks in the order learned; those right of the diagonal "
        "are not yet learned."
    )
    title, names = "Retention: EER on each task after each step, %", [*design.headings, "After"]
    return Table("retention", title, [*names, *places], rows, note, len(names), is_main=False)


def _means(
    findings: Findings,
    summary: pd.DataFrame,
    headings: Mapping[str, str],
    name: str,
    title: str,
    note: str,
) -> Table:
    design = findings.design
    columns = [("n", [str(n) for n in summary.xs(next(iter(headings)), level=1)["seeds"]])]
    shown: list[published.Quoted] = []
    for metric, heading in headings.items():
        lines = summary.xs(metric, level=1)
        columns.append((heading, list(map(percent, lines["mean"], lines["ci95"]))))
        quoted = [findings.quoted(row, metric) for row in design.rows]
        if any(quoted):
            columns.append(("Paper", [str(figure or "") for figure in quoted]))
            shown += filter(None, quoted)
    rows = [
        [*_names(findings, row), *(cells[number] for _, cells in columns)]
        for number, row in enumerate(design.rows)
    ]
    header = [*design.headings, *(heading for heading, _ in columns)]
    note = f"{note.strip()} {_about_the_paper(shown)}".strip()
    return Table(name, title, header, rows, note, len(design.headings))


def _names(findings: Findings, row: Row) -> list[str]:
    return [row.group, row.label][-len(findings.design.headings) :]


def _about_the_paper(shown: Iterable[published.Quoted]) -> str:
    marks = [figure.marks for figure in shown]
    used = [f" {mark} {text}." for mark, text in published.MARKS.items() if mark in "".join(marks)]
    return "Paper: the published figure, of one seed." + "".join(used) if marks else ""


def differences(findings: Findings, summary: pd.DataFrame) -> Table:
    design = findings.design
    rows = [
        [
            *_names(findings, row),
            *(
                cell
                for line in (summary.loc[(number, metric)] for metric in design.metrics)
                for cell in (
                    percent(line["difference"], line["difference_ci95"]),
                    p_values(line["p"], line["p_holm"]),
                )
            ),
        ]
        for number, row in enumerate(design.rows)
        if not row.is_reference
    ]
    references = " or ".join(dict.fromkeys(row.label for row in design.rows if row.is_reference))
    header = [*design.headings, *(h for m in design.metrics for h in (POOLED_HEADINGS[m], "p"))]
    within = f' with the same "{design.headings[0]}"' * (len(design.headings) > 1)
    note = (
        f'Each row less the row "{references}"{within}, paired by seed, ± 95% t interval. p is of '
        "a two-sided t-test; in brackets, Holm-corrected over the rows. Blank: undefined, too "
        "few seeds, or no variance."
    )
    title = f"{design.title}: differences, percentage points"
    return Table("differences", title, header, rows, note, len(design.headings))


def dev_choices(findings: Findings) -> Table:
    design, rows = findings.design, []
    for group in dict.fromkeys(row.group for row in design.rows):
        members = [row for row in design.rows if row.group == group]
        on_dev = compare_on_dev(findings.first.merged, [row.method for row in members])
        rows += [
            [group, row.label, "chosen" * line.chosen, percent(line.dev_eer, line.dev_ci95)]
            for row, line in zip(members, on_dev.itertuples(), strict=True)
        ]
    title = f"{design.title}: the choice on dev data, %"
    note = f"The chosen setting has {RULE}. No test result enters."
    return Table("choices", title, [*design.headings, "", "Dev EER"], rows, note, text_columns=3)


def leads(findings: Findings) -> Table:
    """In each group, the reference's lead in pooled EER over the best other row."""
    rows = []
    shown: list[published.Quoted] = []
    for reference in (row for row in findings.design.rows if row.is_reference):
        others = [x for x in findings.design.rows if x.group == reference.group and x != reference]
        rivals = {x: eers for x in others if len(eers := findings.values(x, "pooled"))}
        if not rivals:
            continue
        best = min(rivals, key=lambda rival: rivals[rival].mean())
        lead = (rivals[best] - findings.values(reference, "pooled")).dropna()
        same_rivals = {rival.method for rival in rivals} == published.RIVALS
        comparable = same_rivals and not findings.runs[reference.conditions].departures
        quoted = published.AGAINST_RIVALS.get(reference.conditions, {}) if comparable else {}
        shown += quoted.values()
        cells = [
            cell
            for key, values in (("rival", rivals[best]), ("lead", lead))
            for cell in (percent(values.mean(), interval_half_width(values)), quoted.get(key, ""))
        ]
        rows.append([reference.group, best.label, *map(str, cells)])
    header = [findings.design.headings[0], "Best rival", "Its pooled EER", "Paper", "Lead", "Paper"]
    kept = [column for column, heading in enumerate(header) if shown or heading != "Paper"]
    header, *rows = ([line[column] for column in kept] for line in (header, *rows))
    note = (
        f"The rival with the lowest mean on test data, ± 95% t interval. {_about_the_paper(shown)}"
    )
    return Table("leads", "RF-Prompt's lead, %", header, rows, note.strip(), text_columns=2)
