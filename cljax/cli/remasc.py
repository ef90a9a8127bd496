"""`cljax remasc`: the replay benchmark."""

import dataclasses
import sys
from dataclasses import dataclass
from typing import Literal

from cljax.cli.numbers import parse_numbers
from cljax.cli.options import SweepOptions


@dataclass(frozen=True)
class Options(SweepOptions):
    """Trains M-ALRAD on ReMASC's environments or arrays in turn, and prints the tables."""

    tasks: Literal["environments", "devices", "cells"] = "environments"
    """What a task is: an environment, a microphone array, or one array in one environment."""
    device: str | None = None
    """The recording devices, 1 to 4, as in 2 or 2,4. By default 2 for environments, else all."""
    microphones: int | None = None
    """Use only the first so many of each array. By default all; 1 is the control without one."""
    environments: str | None = None
    """The environments to keep, as in 1,3,4. By default all."""
    orthogonality_weight: float | None = None
    """The weight of the beamformer's orthogonality term. Short runs need less than the paper's."""
    references: bool = True
    """Also train the single-task and joint models, which IM and FWT need."""


def run(options: Options) -> None:
    from cljax.cli.process import set_up_process
    from cljax.cli.progress import progress_bar
    from cljax.cli.sweep import compute_of, folder_of, run_sweep, training_of
    from cljax.runs.experiment import Experiment
    from cljax.runs.remasc import PAPER, SMALL, load_remasc

    hosts = set_up_process(options.cpu_devices)
    left_out: list[str] = []
    scale = SMALL if options.is_small else PAPER
    with progress_bar(hosts) as show:
        benchmark = load_remasc(
            options.data,
            scale=dataclasses.replace(scale, training=training_of(options, scale.training)),
            device=parse_numbers("--device", options.device),
            environments=parse_numbers("--environments", options.environments),
            tasks=options.tasks,
            microphones=options.microphones,
            recipe=options.recipe,
            compute=compute_of(options, options.recipe),
            on_progress=lambda done, total: show("Simulating the corpus", done, total),
            on_left_out=left_out.append,
        )
    if hosts.rank == 0:
        for sentence in left_out:
            print(f"cljax: {sentence}", file=sys.stderr)
    seeds = scale.seeds if options.seeds is None else options.seeds
    experiment = Experiment(benchmark, options.method, options.orderings, seeds, options.references)
    name = "remasc" if options.tasks == "environments" else f"remasc-{options.tasks}"
    name += f"-{options.microphones}mic" if options.microphones else ""
    folder = folder_of(options, name, benchmark.corpus.simulated)
    run_sweep(dataclasses.replace(options, out=folder), experiment, hosts)
