"""`cljax remasc`, `rami`, `run` and `study`: the commands that train."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from cljax.cli.flags import SCREEN
from cljax.presets.options import OwnOptions, RamiOptions, RemascOptions, SweepOptions
from cljax.studies.options import Name, StudyOptions


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(SweepOptions):
    dry_run: bool = False
    """Print the trainings, memory and disk that the command needs, and stop."""


@dataclass(frozen=True, kw_only=True)
class Remasc(RemascOptions, TrainingOptions):
    __doc__ = RemascOptions.__doc__


@dataclass(frozen=True, kw_only=True)
class Rami(RamiOptions, TrainingOptions):
    __doc__ = RamiOptions.__doc__


@dataclass(frozen=True, kw_only=True)
class Run(OwnOptions, TrainingOptions):
    __doc__ = OwnOptions.__doc__

    manifests: Annotated[tyro.conf.Positional[tuple[Path, ...]], tyro.conf.arg(metavar="MANIFEST")]
    """A table of path, label and optionally task, split and speaker.
    Or the folder of ASVspoof 2019, ASVspoof 5 or In-the-Wild.
    Of several, each without a task column is one task."""


@dataclass(frozen=True, kw_only=True)
class Study(StudyOptions, TrainingOptions):
    __doc__ = StudyOptions.__doc__

    name: tyro.conf.Positional[Name]
    """The study. variants is SPD and full-prompt orthogonality; depth is that of both losses."""


def run(options: TrainingOptions) -> None:
    from cljax import api

    if isinstance(options, Study):
        from cljax.studies.running import plan_study, run_study, unloaded

        if not options.dry_run:
            return run_study(options, SCREEN)
        for placed in plan_study(options, api.start(options, SCREEN)[1])[2].values():
            _print_estimate(options, unloaded(placed))
    elif options.dry_run:
        _print_estimate(options, api.place(options, api.start(options, SCREEN)[1]))
    else:
        api.sweep(options, screen=SCREEN)
    return None


def _print_estimate(options: SweepOptions, placed: tuple) -> None:
    from rich.filesize import decimal
    from rich.table import Table

    from cljax.presets.common import hardware_of
    from cljax.sweeps.estimate import estimate

    experiment, folder = placed
    cost = estimate(experiment, folder, hardware_of(options))
    table = Table("", "", show_header=False, box=None)
    for row in {
        "Trainings": f"{cost.trainings:,} ({cost.trainings_left:,} still to do)",
        "Steps to do": f"{cost.steps_left:,}",
        "Memory for each lane": f"about {decimal(cost.lane_bytes)}",
        "Memory shared by lanes": decimal(cost.shared_bytes),
        "Lanes on each device": f"up to {cost.lanes_per_device}",
        "Disk for the cache": decimal(cost.cache_bytes),
        "Disk for results": decimal(cost.result_bytes),
    }.items():
        table.add_row(*row)
    print(f"Dry run for {folder}{', on simulated data' * experiment.setup.corpus.simulated}:")
    SCREEN.table(table)
    print("What methods keep of earlier tasks, such as GPM's bases, comes on top.")
