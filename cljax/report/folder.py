"""Making a report, writing its folder and printing it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.text import Text

from cljax.errors import InputError, raise_problems
from cljax.files import atomic
from cljax.report import detail_tables, formats
from cljax.report.choice import choice_warnings, choose_settings
from cljax.report.curves import LOSS, mean_history
from cljax.report.details import collect_details
from cljax.report.diagnostics import diagnostic_tables
from cljax.report.figures import CAPTIONS, MAX_METHODS, draw_figures
from cljax.report.finals import collect_finals
from cljax.report.merged import Merged, merge_runs
from cljax.report.page import Pages, Section, to_html, to_markdown
from cljax.report.score_tables import score_tables
from cljax.report.scores import collect_scores
from cljax.report.sequences import SEQUENCE_KEY, collect_sequences
from cljax.report.settings import settings_tables
from cljax.report.split_counts import collect_counts, counts_table
from cljax.report.statistics import compare_with_baseline, summarise
from cljax.report.tables import build_warnings, forgetting_tables, result_tables, titled
from cljax.report.tensorboard import write_curves
from cljax.report.unseen import collect_unseen, unseen_tables
from cljax.runs.results import to_csv

PAGE_FILE = "report.html"
INVENTORY_FILE = ".cljax-report"
"""Lists the files that cljax wrote in a folder: the only ones that it may replace or remove."""
_FIGURES_BY_HEADING = {
    "Forgetting": ("eer_matrices", "forgetting_curves", "ae_by_first_and_last"),
    "One threshold": ("det_curves",),
    "Scores": ("score_histograms",),
    "Training": ("learning_curves",),
}


@dataclass(frozen=True, eq=False)
class Report:
    """A written report. Its data frames hold fractions, as their CSV files do.

    Attributes:
        folder: Where it was written.
        sequences: The metrics of each complete sequence.
        summary: Means and intervals by method and metric.
        significance: Paired tests against plain fine-tuning; no rows without it.
        choices: The dev EER of each setting in a grid, and which is chosen.
        tables: The formatted tables.
        warnings: What was left out or could not be checked.
        data: Every CSV file, by its name less `.csv`.
    """

    folder: Path
    sequences: pd.DataFrame
    summary: pd.DataFrame
    significance: pd.DataFrame
    choices: pd.DataFrame
    tables: tuple[formats.Table, ...]
    warnings: tuple[str, ...]
    data: Mapping[str, pd.DataFrame]


def write_report(paths: Sequence[Path], out: Path, *, tensorboard: Path | None = None) -> Report:
    """Writes the page, tables and figures of run folders or bare `results.csv` files to `out`.

    An earlier report there is replaced. Other files are never changed.

    Args:
        paths: Runs of the same corpus and settings.
        out: The report's folder.
        tensorboard: A folder for the training curves as TensorBoard's event files.
    """
    merged = merge_runs([Path(path) for path in paths])
    sequences = collect_sequences(merged)
    if tensorboard is not None:
        write_curves(merged, Path(tensorboard))
    details, finals = collect_details(merged, sequences), collect_finals(merged, sequences)
    scores, counts = collect_scores(merged, sequences), collect_counts(merged)
    methods = list(sequences.by_method)
    history = mean_history(
        merged.read_history(also=lambda name: name in ("dev_eer", LOSS)), methods
    )

    usual = pd.concat(
        [sequences.metrics, sequences.joint_metrics if merged.benchmark.pools_scores else None]
    )
    further = [name for name in details.metrics if name not in usual]
    metrics = usual.merge(details.metrics[SEQUENCE_KEY + further], "left", SEQUENCE_KEY)
    summary = summarise(metrics)
    significance = compare_with_baseline(metrics[: len(sequences.metrics)])
    choices, unseen = choose_settings(merged), collect_unseen(merged, sequences)
    tables_by_heading = {
        "Results": result_tables(merged, sequences, summary, significance, choices),
        "Unseen tasks": unseen_tables(merged, sequences, unseen),
        "Forgetting": forgetting_tables(merged, sequences),
        "One threshold": detail_tables.threshold_tables(merged, sequences, details, summary),
        "Scores": score_tables(merged, sequences, scores),
        "Kinds of spoof": detail_tables.breakdown_tables(merged, sequences, details),
        "Test speakers": detail_tables.speaker_tables(merged, finals),
        "Before learning": [detail_tables.unseen_table(merged, sequences, details)],
        "Routing": detail_tables.routing_tables(merged, sequences, details, summary),
        "Training": [],
        "Diagnostics": diagnostic_tables(merged),
        "Data": [counts_table(merged, counts)],
        "Settings and versions": settings_tables(merged),
    }
    warnings = build_warnings(merged, sequences) + choice_warnings(merged, choices)
    warnings += detail_tables.detail_warnings(merged, sequences, details)
    if len(methods) > MAX_METHODS:
        warnings.append(f"The figures show the first {MAX_METHODS} of {len(methods)} methods.")
    figures = draw_figures(merged, sequences, finals.curves, scores.histograms, history)
    pages = _pages(merged, tables_by_heading, figures, warnings)

    frames = {
        "summary": summary,
        "significance": significance,
        "choices": choices,
        "sequence_details": details.metrics.dropna(axis="columns", how="all"),
        "thresholds": details.thresholds,
        "eer_by_group": details.breakdown,
        "unseen": details.unseen,
        "unseen_tasks": unseen,
        "routing_by_step": details.routing,
        "bootstrap": finals.intervals,
        "speakers": finals.speakers,
        "det_curves": finals.curves,
        "detection_costs": scores.costs,
        "score_histograms": scores.histograms,
        "worst_files": scores.worst,
        "split_counts": counts,
        "learning_curves": history,
    }
    data = {"sequences": sequences.metrics} | {
        name: frame.assign(caveat=merged.caveat)
        for name, frame in frames.items()
        if len(frame) or name == "summary"
    }
    write_pages(Path(out), pages, data, figures)
    shown = tuple(pages.tables), tuple(warnings)
    return Report(Path(out), sequences.metrics, summary, significance, choices, *shown, data)


def _pages(
    merged: Merged,
    tables_by_heading: Mapping[str, Sequence[formats.Table]],
    figures: Mapping[str, bytes],
    warnings: Sequence[str],
) -> Pages:
    """Every table that has something to show, titled with the study's caveat, in its section."""
    tables, sections = [], []
    for heading, candidates in tables_by_heading.items():
        own = [replace(t, title=titled(merged, t.title)) for t in candidates if t.rows]
        stems = [stem for stem in _FIGURES_BY_HEADING.get(heading, ()) if f"{stem}.png" in figures]
        if own or stems:
            captions = {stem: CAPTIONS[stem] for stem in stems}
            sections.append(Section(heading, [table.name for table in own], captions))
        tables += own
    title, simulated = titled(merged, "cljax report"), merged.spec.simulated
    subtitle = f"From {', '.join(map(str, merged.paths))}"
    return Pages(title, tables, warnings, sections, simulated, subtitle)


def write_pages(
    folder: Path, pages: Pages, data: Mapping[str, pd.DataFrame], figures: Mapping[str, bytes]
) -> None:
    """Writes the page as HTML and Markdown, tables as LaTeX, data as CSV, and the figures."""
    texts = {
        PAGE_FILE: to_html(pages, figures),
        "report.md": to_markdown(pages),
        **{f"{name}.csv": to_csv(frame) for name, frame in data.items()},
        **{f"{table.name}.tex": formats.to_latex(table) for table in pages.tables},
    }
    try:
        _replace_files(folder, {**{name: t.encode() for name, t in texts.items()}, **figures})
    except OSError as error:
        raise InputError(
            f"Cannot write the report to {folder}: {error.strerror}. Choose another folder."
        ) from error


def print_report(report: Report, console: Console) -> None:
    """Prints the main tables, the warnings and where the files are."""
    main = [table for table in report.tables if table.is_main]
    print_pages(report.folder / PAGE_FILE, Pages("", main, report.warnings), console)


def print_pages(place: Path, pages: Pages, console: Console) -> None:
    """Prints tables and warnings, and the place where they were written."""
    for table in pages.tables:
        console.print(Text(f"\n{table.title}", style="bold"))
        console.print(formats.to_rich(table, console.width))
        if table.note:
            console.print(Text(table.note, style="dim"))
    for warning in pages.warnings:
        console.print(Text(f"\n{formats.one_line(warning)}", style="yellow"))
    console.print(Text(f"\nTables and figures: {formats.one_line(str(place))}"), soft_wrap=True)


def _replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    present = {path.name for path in folder.iterdir()}
    inventory = folder / INVENTORY_FILE
    ours = present & set(inventory.read_text("utf-8").split() if inventory.exists() else ())
    raise_problems(
        f"The report would overwrite files in {folder} that cljax did not write. "
        "Move them, or choose another folder.",
        sorted((present - ours) & set(files)),
    )
    for stale in ours - set(files):
        (folder / stale).unlink()
    # The inventory goes first, so that an interrupted report can be written again.
    for name, content in {INVENTORY_FILE: "\n".join(files).encode(), **files}.items():
        with atomic(folder / name) as scratch:
            scratch.write_bytes(content)
