"""What the training commands do once their benchmark is chosen."""

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Any, Literal

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from cljax.cli.options import MachineOptions, SweepOptions
from cljax.cli.progress import progress_bar
from cljax.errors import InputError
from cljax.models.compute import Compute, on_cpu
from cljax.runs.estimate import Estimate, estimate
from cljax.runs.experiment import Experiment, Recipe, run_experiment, stored_config
from cljax.runs.layout import REPORT_FOLDER
from cljax.runs.results import DIAGNOSTICS_FOLDER, FAILURES_FILE, read_results
from cljax.train.devices import Hardware
from cljax.train.store import Hosts
from cljax.train.sweep import Keeping, Status
from cljax.train.training import Training


def compute_of(options: MachineOptions, recipe: Recipe = "default") -> Compute:
    """The arithmetic that the options ask for in a new run."""
    halved = recipe == "default" and not on_cpu()
    usual: Literal["float32", "bfloat16"] = "bfloat16" if halved else "float32"
    return Compute(precision=options.precision or usual, recompute=options.recompute)


def as_begun(options: MachineOptions, experiment: Experiment, folder: Path) -> Experiment:
    """Unless told otherwise, a run keeps the precision that it began with, on whatever device."""
    if options.precision or (stored := stored_config(folder)) is None:
        return experiment
    benchmark: Any = experiment.benchmark
    compute = dataclasses.replace(benchmark.compute, precision=stored["settings"]["precision"])
    benchmark = dataclasses.replace(benchmark, compute=compute)
    return dataclasses.replace(experiment, benchmark=benchmark)


def hardware_of(options: MachineOptions) -> Hardware:
    """The placement that the options ask for."""
    for flag, value in (("--lanes", options.lanes), ("--memory-gb", options.memory_gb)):
        if value is not None and not value > 0:
            raise InputError(f"{flag} must be above 0.")
    return Hardware(options.lanes, options.memory_gb)


def training_of(options: SweepOptions, usual: Training) -> Training:
    """The usual schedule with the options' changes."""
    given = {field.name: getattr(options, field.name, None) for field in dataclasses.fields(usual)}
    return dataclasses.replace(usual, **{k: v for k, v in given.items() if v is not None})


def folder_of(options: SweepOptions, name: str, simulated: bool) -> Path:
    """`--out`, or a folder under runs/ whose name says what it holds."""
    tags = ["simulated"] * simulated + [options.recipe] * (options.recipe != "default")
    return options.out or Path("runs", "-".join([name, *tags]))


def run_sweep(
    options: SweepOptions, experiment: Experiment, hosts: Hosts, *, with_report: bool = True
) -> None:
    """Trains an experiment, then writes and prints its report; or only sizes it."""
    simulated = experiment.benchmark.corpus.simulated
    folder = folder_of(options, experiment.benchmark.identity()["benchmark"], simulated)
    experiment = as_begun(options, experiment, folder)
    hardware, keeping = hardware_of(options), Keeping(options.keep_notes, options.snapshot_seconds)
    if options.dry_run:
        return _print_estimate(estimate(experiment, folder, hardware, keeping), folder, simulated)

    from cljax.diagnostics.folder import check_sequences, diagnose, for_people
    from cljax.report import print_report, write_report
    from cljax.report.folder import Pages, print_pages

    check_sequences(options.diagnose_sequences)
    with contextlib.ExitStack() as stack:
        show = stack.enter_context(progress_bar(hosts))

        def on_status(status: Status) -> None:
            show("Training", status.done, status.total)

        def finish() -> None:
            diagnostics = {}
            if options.diagnose:
                diagnostics = diagnose(
                    experiment,
                    folder,
                    sequences=options.diagnose_sequences,
                    hardware=hardware,
                    on_progress=lambda done, total: show("Diagnosing", done, total),
                )
            stack.close()
            if with_report:
                report()
            if diagnostics:
                pages = Pages("", for_people(diagnostics), [])
                print_pages(folder / DIAGNOSTICS_FOLDER, pages, Console())

        def report() -> None:
            _, results, failures = read_results(folder)
            if len(results):
                print_report(write_report([folder], folder / REPORT_FOLDER), Console())
            if len(failures):
                print(
                    f"cljax: {len(failures)} trainings diverged and are left out of every mean; "
                    f"see {folder / FAILURES_FILE}. A lower --learning-rate may help.",
                    file=sys.stderr,
                )

        run_experiment(
            experiment,
            folder,
            hardware=hardware,
            keeping=keeping,
            hosts=hosts,
            on_preparing=lambda done, total: show("Preparing inputs", done, total),
            on_status=on_status,
            on_finished=finish,
        )
    return None


def _print_estimate(cost: Estimate, folder: Path, simulated: bool) -> None:
    table = Table("", "", show_header=False, box=None)
    for row in {
        "Trainings": f"{cost.trainings:,} ({cost.trainings_left:,} still to do)",
        "Steps to do": f"{cost.steps_left:,}",
        "Memory for each lane": f"about {decimal(cost.lane_bytes)}",
        "Memory shared by lanes": decimal(cost.shared_bytes),
        "Lanes on each device": f"up to {cost.lanes_per_device}",
        "Disk for the cache": decimal(cost.cache_bytes),
        "Disk for results": decimal(cost.result_bytes),
        "Disk for methods' notes": f"about {decimal(cost.note_bytes)}",
    }.items():
        table.add_row(*row)
    print(f"Dry run for {folder}{', on simulated data' if simulated else ''}:")
    Console().print(table)
