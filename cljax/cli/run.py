"""`cljax run`: the benchmarks' methods on a user's own recordings."""

import dataclasses
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

from cljax.cli.options import SweepOptions
from cljax.cli.rami import CacheOptions
from cljax.cli.tables import TableOptions
from cljax.errors import InputError

if TYPE_CHECKING:
    from cljax.runs.own import OwnRami, OwnRemasc


@dataclass(frozen=True)
class Options(CacheOptions, SweepOptions, TableOptions):
    """Trains on the tasks of your own recordings one after another, and prints the tables."""

    manifests: Annotated[
        tyro.conf.Positional[tuple[Path, ...]], tyro.conf.arg(metavar="MANIFEST")
    ] = field(kw_only=True)
    """A table of path, label and optionally task, split and speaker.
    Or the folder of ASVspoof 2019, ASVspoof 5 or In-the-Wild.
    Of several, each without a task column is one task."""
    task_column: str | None = None
    """The column that names the tasks, such as attack. By default task, if there is one."""
    model: Literal["malrad", "aasist"] | None = None
    """By default malrad, the beamformer, if every file has several channels, and else aasist."""
    scale: Literal["paper", "small"] = "small"
    """The model's size and schedule. The paper's needs an accelerator, or hours."""
    seeds: int = 1
    """How many seeds."""
    seconds: float | None = None
    """How much of each file's speech is heard. By default 1 for malrad, and 2 or 4 for aasist."""
    microphones: int | None = None
    """The channels that malrad takes. By default the most that a file has."""
    backbone: str | None = None
    """For aasist, a Hugging Face name or a folder. By default wav2vec2-base, or XLS-R 300M."""
    layers: int | None = None
    """Keep only this many of the backbone's first layers. By default 2, or all for the paper's."""
    references: bool = True
    """Also train the single-task and joint models, which IM and FWT need."""
    data: tyro.conf.Suppress[None] = None
    recipe: tyro.conf.Suppress[Literal["default"]] = "default"


def run(options: Options) -> None:
    if not options.manifests:
        raise InputError("Give a manifest: a table with the columns path and label.")
    from cljax.cli.process import set_up_process
    from cljax.cli.progress import progress_bar
    from cljax.cli.sweep import compute_of, run_sweep, training_of
    from cljax.data.rami import task_titles
    from cljax.data.task_names import orderings_in_keys
    from cljax.runs.experiment import Experiment
    from cljax.runs.features import Caching
    from cljax.runs.own import load_own, ready_for

    hosts = set_up_process(options.cpu_devices)
    benchmark = load_own(
        options.manifests,
        task_column=options.task_column,
        genuine_label=options.genuine_label,
        root=options.root,
        model=options.model,
        methods=options.method,
        scale=options.scale,
        seconds=options.seconds,
        microphones=options.microphones,
        backbone=options.backbone,
        layers=options.layers,
        adjust_training=lambda usual: training_of(options, usual),
        compute=lambda model: compute_of(options),
        caching=Caching(options.cache_precision, options.cache_gb),
    )
    corpus = benchmark.corpus
    orderings = orderings_in_keys(options.orderings, task_titles(corpus))
    folder = options.out or Path("runs", corpus.source.resolve().stem)
    with progress_bar(hosts) as show:
        listening = partial(show, "Finding speech")
        benchmark = ready_for(benchmark, folder, listening, listen=not options.dry_run)
    if hosts.rank == 0:
        _introduce(benchmark, options.scale)
    references = options.references and len(corpus.tasks) > 1
    experiment = Experiment(benchmark, options.method, orderings, options.seeds, references)
    run_sweep(dataclasses.replace(options, out=folder), experiment, hosts)


def _introduce(benchmark: "OwnRemasc | OwnRami", scale: str) -> None:
    """Shows how the manifest was read and which model it gets, before the long work."""
    from rich.console import Console
    from rich.table import Column, Table

    from cljax.data.corpus import CLASS_NAMES, SPLITS
    from cljax.data.manifest import MAX_TASKS, OWN_COLUMNS
    from cljax.data.rami import task_titles
    from cljax.runs.own import OwnRami

    corpus, heard = benchmark.corpus, benchmark.preprocessing
    counts, titles = corpus.table.value_counts(["task", "split", "label"]), task_titles(corpus)
    table = Table(Column("Genuine + spoofed", overflow="fold"), *SPLITS, box=None)
    for task in corpus.tasks:
        sizes = (" + ".join(f"{counts[task, s, label]:,}" for label in CLASS_NAMES) for s in SPLITS)
        table.add_row(task if task == titles[task] else f"{titles[task]} (key {task})", *sizes)
    Console(markup=False, emoji=False, highlight=False).print(table)
    if isinstance(benchmark, OwnRami):
        model = f"aasist on {benchmark.config.layers} layers of {benchmark.scale.backbone}"
    else:
        model = f"malrad with {heard.microphones} microphone{'s' * (heard.microphones != 1)}"
    part = f"{heard.samples / heard.sample_rate_hz:g} s{' of speech' * heard.speech}"
    print(f"Model: {model}, at the {scale} scale. It hears each file's first {part}.")
    if len(corpus.tasks) == 1:
        values = corpus.table.drop(columns=OWN_COLUMNS).nunique()
        if columns := ", ".join(values.index[values.between(2, MAX_TASKS)]):
            print(f"This is one task. --task-column makes several from one of: {columns}.")
    sys.stdout.flush()
    for remark in corpus.remarks:
        print(f"cljax: {remark}", file=sys.stderr)
