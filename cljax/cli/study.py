"""`cljax study`: one study of the RF-Prompt paper, from training to its table or figure."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tyro

from cljax.cli import rami
from cljax.errors import InputError, raise_problems

if TYPE_CHECKING:
    from cljax.runs.experiment import Experiment
    from cljax.studies.design import Design, Experiments
    from cljax.train.store import Hosts

SEEDS = 3
RUNS_FOLDER = "runs"
Name = Literal[
    "main",
    "protocols",
    "components",
    "depth",
    "budgets",
    "tokens",
    "variants",
    "backbones",
    "overlap",
]
_VARIED = {"protocols": "protocol", "budgets": "distinct_fakes", "backbones": "backbone"}


@dataclass(frozen=True)
class Options(rami.Options):
    """Trains what a study of the RF-Prompt paper needs, and prints its table."""

    name: tyro.conf.Positional[Name] = field(kw_only=True)
    """The study. variants is SPD and full-prompt orthogonality; depth is that of both losses."""
    method: str = ""
    """Methods to set beside the study's own, as in gpm,'ewc(strength=10)'."""
    leave_out: str = ""
    """Methods of the study not to train, as in lwf,rainbow."""
    grid: str = ""
    """Layers, tokens, fakes or protocols in place of the study's own, as in 6,12,18."""
    backbones: tuple[str, ...] = ()
    """For that study: Hugging Face names or folders, in place of the paper's."""
    seeds: int | None = SEEDS
    """How many seeds."""
    out: Path | None = None
    """The folder that all studies of one corpus and recipe share. By default one under runs/."""


def run(options: Options) -> None:
    from rich.console import Console

    from cljax.cli.process import set_up_process
    from cljax.cli.sweep import as_begun, folder_of, run_sweep
    from cljax.report.folder import print_pages
    from cljax.runs.config import extend
    from cljax.runs.estimate import rehearse
    from cljax.runs.experiment import plan, stored_config
    from cljax.studies.findings import read_findings
    from cljax.studies.output import write_study

    hosts = set_up_process(options.cpu_devices)
    design, experiments = plan_study(options, hosts)
    simulated = next(iter(experiments.values())).benchmark.corpus.simulated
    out = folder_of(options, "studies", simulated)
    folders = {conditions: out / RUNS_FOLDER / conditions.folder_name for conditions in experiments}
    # A fault in the last run must not wait for the others to train.
    for conditions, folder in folders.items():
        experiments[conditions] = as_begun(options, experiments[conditions], folder)
        planned = plan(experiments[conditions])
        extend(folder, stored_config(folder), planned.identity, planned.request)
        if len(folders) > 1 and not options.dry_run:
            rehearse(planned, _fresh(experiments[conditions]).benchmark.sketch(), folder)
    for number, (conditions, experiment) in enumerate(experiments.items(), start=1):
        if hosts.rank == 0 and not options.dry_run:
            print(f"Run {number} of {len(experiments)}: {folders[conditions]}", flush=True)
        run_sweep(
            dataclasses.replace(options, out=folders[conditions]),
            _fresh(experiment),
            hosts,
            with_report=False,
        )
    if hosts.rank == 0 and not options.dry_run:
        findings = read_findings(design, experiments, out / RUNS_FOLDER)
        pages = write_study(options.name, findings, out / options.name)
        main = [table for table in pages.tables if table.is_main]
        print_pages(out / options.name, pages._replace(tables=main), Console())


def _fresh(experiment: "Experiment") -> "Experiment":
    """A copy, so that the backbone's weights are freed once it has been used."""
    benchmark = dataclasses.replace(experiment.benchmark)  # type: ignore[type-var]
    return dataclasses.replace(experiment, benchmark=benchmark)


def plan_study(options: Options, hosts: "Hosts") -> "tuple[Design, Experiments]":
    """The study's rows, and the experiment of each of its run folders. Nothing is trained."""
    from cljax.data.rami.manifests import PROTOCOL_FOLDERS
    from cljax.runs.rami import Rami
    from cljax.studies.catalogue import STUDIES
    from cljax.studies.design import Conditions, Request
    from cljax.train.plan import parse_orderings

    _refuse_unused(options, STUDIES[options.name].takes)
    grid = _numbers(options.grid)
    backbone = options.backbones[0] if options.backbones else options.backbone
    usual = rami.experiment_of(dataclasses.replace(options, backbone=backbone), hosts)
    benchmark = usual.benchmark
    assert isinstance(benchmark, Rami)
    if len(parse_orderings(options.orderings, benchmark.corpus.tasks)[0]) < 2:
        raise InputError("A study needs two tasks or more. Give --orderings as in 1-2-3-4.")
    # --data may be one protocol's own folder, whatever --protocol says.
    numbers = {name: number for number, name in PROTOCOL_FOLDERS.items()}
    protocol = numbers.get(benchmark.data["protocol"])
    if options.name == "protocols" and protocol != options.protocol:
        raise InputError(f"{options.data} is one protocol. Give the folder that holds all five.")
    base = Conditions(
        protocol or options.protocol, benchmark.scale.backbone, options.distinct_fakes
    )
    request = Request(benchmark, base, options.method, options.leave_out, grid, options.backbones)
    design = STUDIES[options.name].design(request)
    experiments = {}
    for conditions, methods in design.methods_by_run().items():
        varied = dataclasses.replace(options, **conditions._asdict())
        experiment = usual if conditions == base else rami.experiment_of(varied, hosts)
        experiments[conditions] = dataclasses.replace(experiment, methods=",".join(methods))
    return design, experiments


def _refuse_unused(options: Options, taken: tuple[str, ...]) -> None:
    unused = [name for name in ("method", "leave_out", "grid", "backbones") if name not in taken]
    unused += [_VARIED[options.name]] if options.name in _VARIED else []
    blank = Options(name=options.name)

    def flag(name: str) -> str:
        return f"--{name.replace('_', '-')}"

    raise_problems(
        f"The study {options.name} is shaped by {', '.join(map(flag, taken)) or 'no option'}. "
        "It has no use for these, so leave them out:",
        [flag(name) for name in unused if getattr(options, name) != getattr(blank, name)],
    )


def _numbers(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(number) for number in text.split(",") if number.strip())
    except ValueError:
        raise InputError(
            f"Cannot read --grid {text}. Write whole numbers, as in 6,12,18."
        ) from None
