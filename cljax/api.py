"""Training, updating and diagnosing from Python. The commands call these."""

__lazy_modules__ = ["cljax.diagnostics.folder", "cljax.report.folder"]

import contextlib
import dataclasses
import difflib
import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console

from cljax.data.labels import GenuineLabel
from cljax.data.listings import Reading
from cljax.data.manifest import Manifests
from cljax.diagnostics.folder import check_diagnosable, for_people, write_diagnostics
from cljax.errors import InputError
from cljax.plugins import load_plugins
from cljax.presets.common import Placed, hardware_of
from cljax.presets.options import PRESETS, SweepOptions
from cljax.report.folder import Pages, print_pages, print_report, write_report
from cljax.runs.layout import REPORT_FOLDER
from cljax.runs.results import DIAGNOSTICS_FOLDER, FAILURES_FILE, read_results
from cljax.runs.run import Run, load_run
from cljax.runs.saved import Saved
from cljax.screen import Screen
from cljax.sweeps.folder import run_experiment
from cljax.sweeps.process import set_up_process
from cljax.sweeps.update import learn_task, read_new_task
from cljax.train.store import Hosts
from cljax.train.sweep import Keeping


def sweep(
    command: str | SweepOptions,
    out: Path | str | None = None,
    *,
    screen: Screen = Screen(),  # noqa: B008
    **options: Any,
) -> Run:
    """Trains what a run folder lacks, writes and prints its report, and opens the run.

    It turns on JAX's persistent compilation cache if none is set.

    Args:
        command: `remasc`, `rami`, or `run` for your own recordings; or one's options, whole.
        out: The run folder.
        screen: Where progress and the report go. `Screen(quiet=True)` shows nothing.
        options: The fields of its class in `cljax.presets.options`.
    """
    chosen = _options(command, options | ({"out": out} if out else {}))
    hosts, screen = start(chosen, screen)
    placed = place(chosen, screen)
    train(placed, chosen, hosts, screen, on_finished=partial(_report, placed.folder, screen))
    return dataclasses.replace(load_run(placed.folder), experiment=placed.experiment)


def update(
    model: Run | Saved | Path | str,
    manifest: Path | str,
    out: Path | str,
    *,
    task: str | None = None,
    task_column: str | None = None,
    test_on: Manifests = (),
    genuine_label: GenuineLabel = None,
    root: Path | str | None = None,
    backbone: Path | str | None = None,
    recompute: bool = False,
    screen: Screen = Screen(),  # noqa: B008
) -> Run:
    """Teaches a detector one new task, with its run's method and settings and no old audio.

    Args:
        model: A run or its folder, for its default model; or what `Run.find` found.
        manifest: The new task's recordings. Of earlier tasks, only test rows are used.
        out: The new run folder, which the same call resumes. The old one stays as it is.
        task: Which task to learn, or its name if the manifest has no task column.
        task_column: The column that names the tasks, if it is not `task`.
        test_on: Manifests or public corpora that are scored as unseen tasks, and never learned.
        genuine_label: Which digit means genuine, if the labels are 0 and 1.
        root: The folder at which relative paths start; by default the manifest's own.
        backbone: Where the run's backbone is, if it has moved.
        recompute: Save memory by recomputing activations in the backward pass.
        screen: Where progress and remarks go.
    """
    set_up_process(alone=True)
    model = load_run(model) if isinstance(model, str | Path) else model
    saved, folder = model.find() if isinstance(model, Run) else model, Path(out).expanduser()
    reading = Reading(genuine_label, root, task_column)
    corpus = read_new_task(saved, manifest, task, reading, test_on)
    for remark in corpus.remarks:
        screen.remark(remark)
    with screen.progress() as show:
        learn_task(saved, saved.system(backbone, recompute=recompute), corpus, folder, show)
    return load_run(folder)


def diagnose(run: Run, *, sequences: int = 4) -> dict[str, pd.DataFrame]:
    """Measures why a sweep's methods forget, and replaces the run's `diagnostics/`.

    Args:
        run: As `sweep` returned it. It trains nothing, but it needs the recordings.
        sequences: The most to look at for each method, each being one ordering with one seed.

    Returns:
        The tables, by their files' names less `.csv`.
    """
    if getattr(run, "experiment", None) is None:
        raise InputError(
            "Diagnostics need the recordings. Give the run that cljax.sweep returns: with the same "
            "options as before, it trains nothing anew."
        )
    return write_diagnostics(run.experiment, run.folder, sequences=sequences)


def _options(command: str | SweepOptions, given: dict[str, Any]) -> SweepOptions:
    if not isinstance(command, SweepOptions) and command not in PRESETS:
        raise InputError(f"Cannot sweep {command!r}. Give {' or '.join(PRESETS)}.")
    kind = type(command) if isinstance(command, SweepOptions) else PRESETS[command]
    known = {field.name: field for field in dataclasses.fields(kind)}
    for name in given.keys() - known:
        guess = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
        raise InputError(f"{command} has no option {name}.{guess} It takes {', '.join(known)}.")
    if isinstance(command, SweepOptions):
        return dataclasses.replace(command, **given)
    for name in known.keys() - given:
        if known[name].default is dataclasses.MISSING:
            raise InputError(f"{command} needs the option {name}.")
    return kind(**given)


def start(options: SweepOptions, screen: Screen) -> tuple[Hosts, Screen]:
    """Sets up the process, and gives its place among the hosts. Only the first shows anything."""
    hardware_of(options)  # For its checks.
    load_plugins()
    hosts = set_up_process(options.cpu_devices)
    return hosts, dataclasses.replace(screen, quiet=screen.quiet or hosts.rank > 0)


def place(options: SweepOptions, screen: Screen) -> Placed:
    """The experiment that a preset makes of its options, and its folder."""
    return importlib.import_module(f"cljax.presets.{options.preset}").place(options, screen)


def train(
    placed: Placed,
    options: SweepOptions,
    hosts: Hosts,
    screen: Screen,
    on_finished: Callable[[], None] = lambda: None,
) -> None:
    """Trains an experiment, with any diagnostics that the options ask for."""
    hardware, sequences = hardware_of(options), options.diagnose_sequences
    if options.diagnose:
        check_diagnosable(placed.experiment, sequences)
    with contextlib.ExitStack() as stack:
        show = stack.enter_context(screen.progress())

        def finish() -> None:
            tables = options.diagnose and write_diagnostics(
                *placed, sequences=sequences, hardware=hardware, show=show
            )
            stack.close()
            on_finished()
            if tables:
                pages, console = Pages("", for_people(tables), []), Console(quiet=screen.quiet)
                print_pages(placed.folder / DIAGNOSTICS_FOLDER, pages, console)

        keeping = Keeping(options.keep_notes, options.snapshot_seconds)
        run_experiment(
            *placed, hardware=hardware, keeping=keeping, hosts=hosts, show=show, on_finished=finish
        )


def _report(folder: Path, screen: Screen) -> None:
    _, results, failures = read_results(folder)
    if len(results):
        print_report(write_report([folder], folder / REPORT_FOLDER), Console(quiet=screen.quiet))
    if len(failures):
        screen.remark(
            f"{len(failures)} trainings diverged and are left out of every mean; "
            f"see {folder / FAILURES_FILE}. A lower `learning_rate=` may help."
        )
