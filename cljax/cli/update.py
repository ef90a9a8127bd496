"""`cljax update`: one more task for a trained detector."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from cljax.cli.choice import ModelChoice, chosen_model
from cljax.cli.tables import TableOptions


@dataclass(frozen=True, kw_only=True)
class Options(TableOptions, ModelChoice):
    """Teaches a detector one new task, with its run's method and settings and no old audio."""

    manifest: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="MANIFEST")]
    """The new task's recordings, as for `cljax run`. Of earlier tasks, only test rows are used."""
    out: Path
    """The new run folder, which the same command resumes. The old one stays as it is."""
    task: str | None = None
    """Which task to learn, or its name if the manifest has no task column."""
    task_column: str | None = None
    """The column that names the tasks, if it is not `task`."""
    recompute: bool = False
    """Save memory by recomputing activations in the backward pass."""


def run(options: Options) -> None:
    from cljax.cli.process import set_up_process
    from cljax.cli.progress import progress_bar
    from cljax.runs.update import read_new_task, update

    hosts, saved = set_up_process(alone=True), chosen_model(options)
    corpus = read_new_task(
        saved,
        options.manifest,
        options.task,
        options.task_column,
        genuine_label=options.genuine_label,
        root=options.root,
    )
    for remark in corpus.remarks:
        print(remark, file=sys.stderr)
    with progress_bar(hosts) as show:
        new = update(
            saved,
            corpus,
            options.out,
            backbone=options.backbone,
            recompute=options.recompute,
            on_preparing=lambda done, total: show("Preparing inputs", done, total),
            on_status=lambda status: show("Training", status.done, status.total),
        )
    print(f"{options.out} holds {new}.")
    for task in (task for task in new.course.ordering if task in new.outcome["eers"]):
        print(f"Test EER on task {new.shown(task)}: {new.outcome['eers'][task]:.2%}")
    if "threshold" in new.outcome:
        print(f"Threshold: {new.outcome['threshold']:.6g}")
