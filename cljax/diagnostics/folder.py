"""Making a run's diagnostics, writing their folder, and their tables for people."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cljax.diagnostics import batch_norm, costs, gradients, ranks
from cljax.diagnostics.cases import METHOD, SEQUENCES, Examined
from cljax.errors import InputError
from cljax.report.formats import Table
from cljax.runs.layout import RunPaths
from cljax.runs.results import DIAGNOSTICS_FOLDER, to_csv
from cljax.runs.store import write_text, writing_to
from cljax.sweeps.experiment import Experiment, plan
from cljax.sweeps.folder import Show, prepared, unseen
from cljax.train.devices import Hardware
from cljax.train.mappings import drop_programs_if_crowded
from cljax.train.plan import START

CAVEAT = "caveat"


class _Style(NamedTuple):
    title: str
    note: str
    decimals: int


_STYLES = {
    "batch_norm_drift": _Style("Forgetting through batch-norm statistics", batch_norm.NOTE, 2),
    "gradient_overlap_by_layers": _Style("Gradient overlap, by layers", gradients.NOTE, 3),
    "gradient_overlap_by_tasks": _Style("Gradient overlap, by tasks", "", 3),
    "basis_ranks": _Style("GPM's ranks", ranks.NOTE, 1),
    "costs": _Style("Stored bytes and inference time", costs.NOTE, 2),
}


def write_diagnostics(
    experiment: Experiment,
    folder: Path,
    *,
    sequences: int = 4,
    hardware: Hardware = Hardware(),  # noqa: B008
    show: Show = unseen,
) -> dict[str, pd.DataFrame]:
    """Measures an experiment's finished sequences, and replaces the run's `diagnostics/`.

    A table that applies to none of the methods is left out.
    """
    check_diagnosable(experiment, sequences)
    planned = plan(experiment)
    problem, spec = prepared(planned, folder)
    tables = _measure(Examined(RunPaths(folder), planned, problem, hardware), sequences, show)
    if caveat := "; ".join(filter(None, ["simulated data" * spec.simulated, spec.kept_audio])):
        tables = {name: table.assign(**{CAVEAT: caveat}) for name, table in tables.items()}
    with writing_to(folder):
        for name in _STYLES:
            path = folder / DIAGNOSTICS_FOLDER / f"{name}.csv"
            if name in tables:
                write_text(path, to_csv(tables[name]))
            else:
                path.unlink(missing_ok=True)
    return tables


def check_diagnosable(experiment: Experiment, sequences: int) -> None:
    """Refuses what leaves nothing to look at."""
    if sequences < 1:
        raise InputError("Diagnostics need 1 or more sequences to look at.")
    if experiment.setup.described().starts_unheard:
        raise InputError(f"Diagnostics need every task's recordings. List some as '{START}'.")


def _measure(run: Examined, most: int, show: Show) -> dict[str, pd.DataFrame]:
    chosen, finals = run.choose(most), {}
    lines: dict[Any, list[dict[str, Any]]] = {m: [] for m in (batch_norm, gradients, ranks, costs)}
    for number, (method, sequence) in enumerate(chosen):
        drop_programs_if_crowded()
        case = run.open(method, sequence)
        for module, found in lines.items():
            where = {METHOD: method.name, SEQUENCES: number}
            found += [where | line for line in module.measure(run, case)]
        finals[method.name] = method.strategy, case.states[-1]
        del case  # Its notes can take gigabytes.
        show("Diagnosing", number + 1, len(chosen))
    summaries: dict[str, tuple[Any, Any]] = {
        "batch_norm_drift": (batch_norm, batch_norm.summarise),
        "gradient_overlap_by_layers": (gradients, gradients.by_layers),
        "gradient_overlap_by_tasks": (gradients, gradients.by_tasks),
        "basis_ranks": (ranks, ranks.summarise),
        "costs": (costs, lambda rows: costs.summarise(rows, costs.relative_times(run, finals))),
    }
    return {
        name: summarise(pd.DataFrame(lines[module])).round(_STYLES[name].decimals)
        for name, (module, summarise) in summaries.items()
        if lines[module]
    }


def for_people(tables: Mapping[str, pd.DataFrame]) -> list[Table]:
    """The tables of `write_diagnostics`, each with its title and how to read it."""
    shown = []
    for name, table in tables.items():
        title, note, decimals = _STYLES[name]
        title += "".join(f" ({caveat})" for caveat in set(table.get(CAVEAT, ())))
        cells = table.drop(columns=CAVEAT, errors="ignore")
        formats = [{"i": ",", "f": f"z.{decimals}f"}.get(kind.kind, "") for kind in cells.dtypes]
        rows = [list(map(format, row, formats)) for row in cells.itertuples(index=False)]
        shown.append(Table(name, title, list(cells), rows, note, list(cells).index(SEQUENCES)))
    return shown
