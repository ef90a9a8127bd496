"""Gathering the trainings of a run into its tables."""

import functools
from pathlib import Path
from typing import Any

import pandas as pd

from cljax.runs.layout import HISTORY_FILE, RunPaths
from cljax.runs.results import (
    BREAKDOWN_FILE,
    DECISIONS_FILE,
    DETAIL_COLUMNS,
    DEV_RESULTS_FILE,
    FAILURE_COLUMNS,
    FAILURES_FILE,
    GROUPS_FILE,
    ORACLE_FILE,
    RESULT_COLUMNS,
    RESULTS_FILE,
    ROUTING_ACCURACY_FILE,
    to_csv,
)
from cljax.runs.spec import RunSpec
from cljax.runs.store import read_outcome, write_text

HISTORY_COLUMNS = ("method", "prefix", "seed", "epoch", "dev_eer", "selected")
ROUTING_FILE = "routing.csv"
ROUTING_COLUMNS = ("method", "prefix", "seed", "task", "label", "expert", "weight")


def write_tables(folder: Path, spec: RunSpec) -> None:
    """Writes the results, the history and the failures of all that has finished."""
    outcome_of = functools.cache(functools.partial(read_outcome, RunPaths(folder)))
    eers: dict[str, list[Any]] = {"eers": [], "group_eers": [], "dev_eers": []}
    details: dict[str, list[Any]] = {name: [] for name in DETAIL_COLUMNS}
    outcomes = {}
    for sequence in spec.sequences:
        experts = sequence.borrowed()
        for step, node in enumerate(sequence.nodes()):
            if (outcome := outcome_of(node)) is None:
                break
            outcomes[sequence.name, node.ordering, node.seed] = outcome
            where = sequence.name, "-".join(sequence.ordering), sequence.seed, step
            for kind, rows in eers.items():
                rows += [(*where, *task_and_eer) for task_and_eer in outcome.get(kind, {}).items()]
            is_last, task = node.prefix == sequence.ordering, node.prefix[-1]
            expert = (outcome_of(experts[step]) or {}) if experts else {}
            measured = {
                DECISIONS_FILE: outcome.get("decisions", ()),
                BREAKDOWN_FILE: outcome.get("breakdown", ()) if is_last else (),
                ROUTING_ACCURACY_FILE: outcome.get("routing_accuracy", ()),
                ORACLE_FILE: [(task, expert["eers"][task])] if "eers" in expert else (),
            }
            for name, found in measured.items():
                details[name] += [(*where, *row) for row in found]

    history = [
        dict(zip(HISTORY_COLUMNS, (*training, epoch), strict=False))
        | {"dev_eer": None, "selected": epoch == outcome.get("best_epoch")}
        | figures
        for training, outcome in outcomes.items()
        for epoch, figures in enumerate(outcome["history"])
    ]
    failures = [
        (*key, outcome["failure"]) for key, outcome in outcomes.items() if "failure" in outcome
    ]
    tables = {
        RESULTS_FILE: pd.DataFrame(eers["eers"], columns=RESULT_COLUMNS),
        HISTORY_FILE: pd.DataFrame(history, columns=None if history else HISTORY_COLUMNS),
        FAILURES_FILE: pd.DataFrame(failures, columns=FAILURE_COLUMNS),
    }
    for kind, name in (("group_eers", GROUPS_FILE), ("dev_eers", DEV_RESULTS_FILE)):
        if eers[kind]:
            tables[name] = pd.DataFrame(eers[kind], columns=RESULT_COLUMNS)
    for name, rows in details.items():
        if rows:
            tables[name] = pd.DataFrame(rows, columns=DETAIL_COLUMNS[name])
    routing = [(*key, *row) for key, found in outcomes.items() for row in found.get("routing", ())]
    if routing:
        tables[ROUTING_FILE] = pd.DataFrame(routing, columns=ROUTING_COLUMNS)
    for name, table in tables.items():
        write_text(folder / name, to_csv(table))
