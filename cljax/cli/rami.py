"""`cljax rami`: the deepfake benchmark."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cljax.cli.options import SweepOptions

if TYPE_CHECKING:
    from cljax.runs.experiment import Experiment
    from cljax.train.store import Hosts


@dataclass(frozen=True)
class CacheOptions:
    """How a frozen backbone's results are kept."""

    cache_precision: Literal["float16", "float32"] = "float16"
    """How the backbone's frames are stored."""
    cache_gb: float | None = None
    """The most disk for them. If they need more, only the current task's are kept."""


@dataclass(frozen=True)
class Options(CacheOptions, SweepOptions):
    """Trains a head, and any prompts, on a frozen speech backbone, one deepfake task at a time."""

    method: str = "rfprompt"
    """Methods, as in sequential,joint,'rfprompt(routing=uniform)'. `cljax methods` lists them."""
    backbone: str | None = None
    """A Hugging Face name or a folder. By default XLS-R 300M, or wav2vec2-base for the preset."""
    layers: int | None = None
    """Keep only this many of the backbone's first layers. By default all, or 2 for the preset."""
    protocol: Literal[1, 2, 3, 4, 5] = 5
    """Which protocol to take, if --data holds all five. 5 is RAMI."""
    data_root: Path | None = None
    """Where relative audio paths start. By default RFPROMPT_DATA_ROOT, or each CSV's folder."""
    speech: Path | None = None
    """A folder of clean speech for the simulated corpus, in place of the built-in voice."""
    distinct_fakes: int | None = None
    """Keep only this many training fakes in each task, and repeat them."""


def run(options: Options) -> None:
    from cljax.cli.process import set_up_process
    from cljax.cli.sweep import run_sweep

    hosts = set_up_process(options.cpu_devices)
    run_sweep(options, experiment_of(options, hosts), hosts)


def experiment_of(options: Options, hosts: "Hosts") -> "Experiment":
    """Reads the protocol and the backbone's configuration that the options name."""
    from cljax.cli.progress import progress_bar
    from cljax.cli.sweep import compute_of, training_of
    from cljax.runs import rami
    from cljax.runs.experiment import Experiment
    from cljax.runs.features import Caching

    scale = rami.SMALL if options.is_small else rami.PAPER
    scale = dataclasses.replace(
        scale,
        backbone=options.backbone or scale.backbone,
        layers=scale.layers if options.layers is None else options.layers,
        training=training_of(options, scale.training),
    )
    with progress_bar(hosts) as show:
        benchmark = rami.load_rami(
            options.data,
            scale=scale,
            protocol=options.protocol,
            data_root=options.data_root,
            speech=options.speech,
            distinct_fakes=options.distinct_fakes,
            recipe=options.recipe,
            compute=compute_of(options, options.recipe),
            caching=Caching(options.cache_precision, options.cache_gb),
            on_progress=lambda done, total: show("Simulating the corpus", done, total),
        )
    seeds = scale.seeds if options.seeds is None else options.seeds
    return Experiment(benchmark, options.method, options.orderings, seeds, references=False)
