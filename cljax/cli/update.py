"""`cljax update`: one more task for a trained detector."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from cljax.cli.choice import ModelChoice, chosen_model
from cljax.cli.flags import SCREEN
from cljax.presets.options import TableOptions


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
    test_on: tuple[Path, ...] = ()
    """Manifests or public corpora that are scored as unseen tasks, and never learned."""
    recompute: bool = False
    """Save memory by recomputing activations in the backward pass."""


def run(options: Options) -> None:
    from cljax.api import update

    names = "task", "task_column", "test_on", "genuine_label", "root", "backbone", "recompute"
    given = {name: getattr(options, name) for name in names}
    new = update(
        chosen_model(options), options.manifest, options.out, screen=SCREEN, **given
    ).find()
    print(f"{options.out} holds {new}.")
    for task in (task for task in new.sequence.ordering if task in new.outcome["eers"]):
        print(f"Test EER on task {new.shown(task)}: {new.outcome['eers'][task]:.2%}")
    for task in new.spec.unseen_tasks:
        print(f"Test EER on the unseen task {new.shown(task)}: {new.outcome['eers'][task]:.2%}")
    if "threshold" in new.outcome:
        print(f"Threshold: {new.outcome['threshold']:.6g}")
