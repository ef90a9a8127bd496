"""Writing a study's tables and figures."""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath

from matplotlib.figure import Figure

from cljax.report.drawing import render
from cljax.report.folder import write_pages
from cljax.report.page import Pages, Section
from cljax.report.tables import titled
from cljax.runs.results import FAILURES_FILE
from cljax.studies import figures, overlap, tables
from cljax.studies.findings import Findings


def write_study(name: str, findings: Findings, folder: Path) -> Pages:
    """Writes HTML, Markdown, LaTeX, CSV and any figure, in place of the study's earlier ones."""
    design, merged = findings.design, findings.first.merged
    drawings: dict[str, Callable[[], Figure]] = {}
    if name == "overlap":
        banks = overlap.read_banks(findings)
        by_seed = overlap.overlaps_by_seed(banks, overlap.expert_names(findings))
        shown, data = [overlap.overlap_table(findings, banks, by_seed)], {"seeds": by_seed}
        drawings["pca"] = partial(figures.principal_planes, findings, banks)
    else:
        metrics = [*design.metrics, *(tables.task_headings(findings) if name == "main" else ())]
        summary = findings.summary(metrics)
        shown = [tables.results(findings, summary), tables.differences(findings, summary)]
        data = {"summary": summary, "seeds": findings.by_seed(metrics)}
        if name == "main":
            shown.append(tables.by_task(findings, summary))
        if name == "budgets":
            shown.append(tables.leads(findings))
        if design.is_grid:
            shown.append(tables.dev_choices(findings))
        data["retention"] = findings.retention()
        shown.append(tables.retention(findings, data["retention"]))
        if design.axis:
            drawings[name] = partial(figures.curves, findings)
    shown[0] = dataclasses.replace(
        shown[0], note=f"{_conditions(findings)} {shown[0].note}".strip()
    )
    shown = [dataclasses.replace(t, title=titled(merged, t.title)) for t in shown if t.rows]
    section = Section("Results", [table.name for table in shown], dict.fromkeys(drawings, ""))
    simulated = merged.spec.simulated
    pages = Pages(titled(merged, design.title), shown, _warnings(findings), [section], simulated)
    data = {stem: frame.assign(caveat=merged.caveat) for stem, frame in data.items()}
    write_pages(folder, pages, data, render(drawings))
    return pages


def _conditions(findings: Findings) -> str:
    """The recipe, and whatever all rows share. A later run of the study may have others."""
    described = [
        (
            f"backbone {PurePath(run.backbone).name}",
            f"protocol {run.protocol}",
            f"{run.distinct_fakes or 'all'} training fakes",
        )
        for run in findings.runs
    ]
    shared = [values[0] for values in zip(*described, strict=True) if len(set(values)) == 1]
    return f"{findings.first.merged.spec.recipe.capitalize()} recipe; {', '.join(shared)}."


def _warnings(findings: Findings) -> list[str]:
    runs = findings.runs.values()
    warnings = [
        f"Failed trainings: {len(run.merged.failures)}; see {run.folder / FAILURES_FILE}. Their "
        "seeds are left out, which can flatter their rows."
        for run in runs
        if len(run.merged.failures)
    ]
    if departures := dict.fromkeys(text for run in runs for text in run.departures):
        which = "any row" if all(run.departures for run in runs) else "some rows"
        warnings.append(f"The paper's figures do not apply to {which}: {'; '.join(departures)}.")
    return warnings
