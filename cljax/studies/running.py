"""One study of the RF-Prompt paper, from training to its table or figure."""

import dataclasses
from pathlib import Path

from rich.console import Console

from cljax import api
from cljax.data.rami.manifests import PROTOCOL_FOLDERS
from cljax.errors import InputError, raise_problems
from cljax.presets.common import Placed
from cljax.presets.options import joined, numbers
from cljax.report.folder import print_pages
from cljax.screen import Screen
from cljax.studies.catalogue import STUDIES
from cljax.studies.design import Conditions, Design, Request
from cljax.studies.findings import read_findings
from cljax.studies.options import StudyOptions
from cljax.studies.output import write_study
from cljax.sweeps.estimate import rehearse
from cljax.sweeps.experiment import plan
from cljax.train.plan import parse_orderings

RUNS_FOLDER = "runs"
_VARIED = {"protocols": "protocol", "budgets": "distinct_fakes", "backbones": "backbone"}


def run_study(options: StudyOptions, screen: Screen) -> None:
    """Trains what the study's run folders lack, then writes and prints its table."""
    hosts, screen = api.start(options, screen)
    design, out, runs = plan_study(options, screen)
    # A fault in the last run must not wait for the others to train.
    for placed in runs.values() if len(runs) > 1 else ():
        rehearse(plan(unloaded(placed).experiment), placed.folder)
    for number, placed in enumerate(runs.values(), start=1):
        screen.say(f"Run {number} of {len(runs)}: {placed.folder}")
        api.train(unloaded(placed), options, hosts, screen)
    if hosts.rank == 0:
        experiments = {conditions: placed.experiment for conditions, placed in runs.items()}
        findings = read_findings(design, experiments, out / RUNS_FOLDER)
        pages = write_study(options.name, findings, out / options.name)
        main = pages._replace(tables=[table for table in pages.tables if table.is_main])
        print_pages(out / options.name, main, Console(quiet=screen.quiet))


def unloaded(placed: Placed) -> Placed:
    """A copy, so that the backbone's weights are freed once it has been used."""
    setup = placed.experiment.setup
    setup = dataclasses.replace(setup, system=dataclasses.replace(setup.system))
    return placed._replace(experiment=dataclasses.replace(placed.experiment, setup=setup))


def plan_study(
    options: StudyOptions, screen: Screen
) -> tuple[Design, Path, dict[Conditions, Placed]]:
    """The study's rows, its folder, and what each of its runs trains."""
    _refuse_unused(options, STUDIES[options.name].takes)
    grid = numbers("grid", options.grid) or ()
    backbone = options.backbones[0] if options.backbones else options.backbone
    # This one only shapes the design. No run is kept under the name of the runs' own folder.
    unused = (options.out or Path("runs", "studies")) / RUNS_FOLDER / RUNS_FOLDER
    setup = api.place(dataclasses.replace(options, backbone=backbone, out=unused), screen)[0].setup
    if len(parse_orderings(joined(options.orderings), setup.corpus.tasks)[0]) < 2:
        raise InputError("A study needs two tasks or more. Give `orderings=` as in 1-2-3-4.")
    # The data may be one protocol's own folder, whatever the option says.
    protocols = {name: number for number, name in PROTOCOL_FOLDERS.items()}
    protocol = protocols.get(setup.spec.about["protocol"])
    if options.name == "protocols" and protocol != options.protocol:
        raise InputError(f"{options.data} is one protocol. Give the folder that holds all five.")
    backbone = setup.system.about()["backbone"]
    base = Conditions(protocol or options.protocol, backbone, options.distinct_fakes)
    lists = joined(options.method), joined(options.leave_out)
    design = STUDIES[options.name].design(Request(setup, base, *lists, grid, options.backbones))
    out, runs = options.folder("studies", setup.corpus.simulated), {}
    for conditions, methods in design.methods_by_run().items():
        folder = out / RUNS_FOLDER / conditions.folder_name
        varied = dataclasses.replace(options, **conditions._asdict(), method=methods, out=folder)
        runs[conditions] = api.place(varied, screen)
    return design, out, runs


def _refuse_unused(options: StudyOptions, taken: tuple[str, ...]) -> None:
    unused = [name for name in ("method", "leave_out", "grid", "backbones") if name not in taken]
    unused += [_VARIED[options.name]] if options.name in _VARIED else []
    blank, shaping = StudyOptions(name=options.name), ", ".join(f"`{name}=`" for name in taken)
    raise_problems(
        f"The study {options.name} is shaped by {shaping or 'no option'}. "
        "It has no use for these, so leave them out:",
        [f"`{name}=`" for name in unused if getattr(options, name) != getattr(blank, name)],
    )
