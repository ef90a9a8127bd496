"""Running a benchmark's sweep into a run folder."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import pandas as pd
from filelock import FileLock, Timeout

from cljax.data.cache import Progress
from cljax.data.corpus import Corpus
from cljax.errors import InputError, raise_problems
from cljax.files import PARTIAL_SUFFIX
from cljax.runs.config import Config, describe_request, extend, requested_courses
from cljax.runs.dev_scores import score_on_dev, swept_with
from cljax.runs.layout import RunPaths
from cljax.runs.leaks import Checked, check_leaks, write_heard
from cljax.runs.results import CONFIG_FILE, UTTERANCES_FILE, read_config, to_csv
from cljax.runs.store import RunStore, write_text, writing_to
from cljax.runs.tables import write_tables
from cljax.strategies.registry import REFERENCES
from cljax.train.devices import Hardware
from cljax.train.methods import Method, parse_methods
from cljax.train.plan import Node, check_size, parse_orderings, prefix_tree
from cljax.train.problem import Problem
from cljax.train.store import Hosts
from cljax.train.sweep import Keeping, Status, Sweep
from cljax.train.training import Training

Recipe = Literal["default", "published"]
MAX_SEEDS = 1000
LOCK_PREFIX = ".lock"


class Prepared(NamedTuple):
    """A problem that is ready to train, and what else identifies its run."""

    problem: Problem
    identity: Config


class Benchmark(Protocol):
    """A corpus, a model and a recipe."""

    @property
    def corpus(self) -> Corpus: ...
    @property
    def training(self) -> Training: ...
    @property
    def method_defaults(self) -> Mapping[str, Mapping[str, Any]]:
        """By method, the settings that this benchmark and recipe give it."""

    def identity(self) -> Config:
        """`benchmark`, `recipe`, `selection`, `task_titles` and `settings`, as JSON data."""

    def prepare(self, on_progress: Progress | None = None) -> Prepared:
        """Checks and decodes the audio. The identity holds its `data_fingerprint`."""

    def sketch(self) -> Problem:
        """The same problem with blank inputs, for estimates."""

    def cache_bytes(self, methods: list[Method]) -> int:
        """The disk space that its caches take."""


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What to train on a benchmark.

    Attributes:
        methods: A list such as `naive,tsb+ewc,gpm(share=0.9|0.97)`.
        orderings: `all`, `random:N` or a list such as `1-2-3,3-2-1`. Empty is the tasks' order.
        seeds: Seeds 0 up to this number are run.
        references: Also train the single-task and joint models.
    """

    benchmark: Benchmark
    methods: str = "naive"
    orderings: str = ""
    seeds: int = 1
    references: bool = True


class Plan(NamedTuple):
    """An experiment's methods and trainings, and the description of its run."""

    methods: list[Method]
    parents: dict[Node, Node | None]
    identity: Config
    request: Config


def methods_on(benchmark: Benchmark, text: str) -> list[Method]:
    """Reads a list of methods, with the settings that a benchmark gives them."""
    name = benchmark.identity()["benchmark"]
    return parse_methods(text, name, benchmark.training, benchmark.method_defaults)


def plan(experiment: Experiment) -> Plan:
    """Checks an experiment and lists its trainings, without reading any audio."""
    benchmark, corpus = experiment.benchmark, experiment.benchmark.corpus
    training, identity = benchmark.training, benchmark.identity()
    sizes = corpus.table.loc[corpus.table["split"] == "train", "task"].value_counts()
    faults = {
        f"--seeds must be from 1 to {MAX_SEEDS}": not 1 <= experiment.seeds <= MAX_SEEDS,
        "--epochs must be 1 or more": training.epochs < 1,
        "--batch-size must be 2 or more": training.batch_size < 2,
        "--learning-rate must be above 0": not training.learning_rate > 0,
    } | {
        f"task {task} has {size} training utterances, less than a batch of {training.batch_size}: "
        "add some, or lower --batch-size": training.drop_last and size < training.batch_size
        for task, size in sizes.items()
    }
    raise_problems("This cannot be trained:", [fault for fault, found in faults.items() if found])

    named = methods_on(benchmark, experiment.methods)
    if experiment.references:
        named += methods_on(benchmark, ",".join(REFERENCES))
    methods = list({method.name: method for method in named}.values())
    orderings = parse_orderings(experiment.orderings, corpus.tasks)
    check_size(len(methods) * len(orderings) * experiment.seeds)
    request = describe_request(methods, orderings, experiment.seeds)
    identity |= {"simulated": corpus.simulated, "tasks": corpus.tasks}
    if corpus.about:
        identity["about"] = identity.get("about", {}) | corpus.about
    identity["settings"] = {"training": dataclasses.asdict(training)} | identity["settings"]
    return Plan(methods, prefix_tree(requested_courses(request)), identity, request)


def stored_config(folder: Path) -> Config | None:
    """The configuration of the run in a folder, or None if the folder is free."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    config = read_config(folder)
    ours = (LOCK_PREFIX, CONFIG_FILE + PARTIAL_SUFFIX)
    if config is None and any(not path.name.startswith(ours) for path in folder.glob("*")):
        raise InputError(f"{folder} holds files that are not a run's. Give --out a new folder.")
    return config


@contextlib.contextmanager
def locked(folder: Path, hosts: Hosts) -> Iterator[None]:
    """Keeps other commands out of a run folder. The lock ends with the process."""
    stored_config(folder)
    with contextlib.ExitStack() as stack:
        try:
            with writing_to(folder):
                folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / f"{LOCK_PREFIX}{hosts.rank}", timeout=0))
        except Timeout:
            raise InputError(
                f"Another process is working in {folder}. Wait for it, or use another --out."
            ) from None
        yield


def describe_run(
    folder: Path, config: Config, tested: pd.DataFrame, checked: Checked | None
) -> None:
    """Writes a run's configuration, its test utterances without their paths, and what it heard."""
    config = config | (checked.findings if checked else {})
    utterances = to_csv(tested.drop(columns="path", errors="ignore"))
    write_text(folder / CONFIG_FILE, json.dumps(config, indent=1))
    write_text(folder / UTTERANCES_FILE, utterances)
    if checked:
        write_heard(folder, checked.heard)


def notes_to_keep(keeping: Keeping, config: Config) -> Keeping:
    """An update needs notes that cannot be made once the audio is gone."""
    first, *others = config["orderings"]
    all_notes = keeping.all_notes or not others
    return dataclasses.replace(keeping, all_notes=all_notes, noted=tuple(first.split("-")))


def run_experiment(
    experiment: Experiment,
    folder: Path,
    *,
    hardware: Hardware = Hardware(),  # noqa: B008
    keeping: Keeping = Keeping(),  # noqa: B008
    hosts: Hosts = Hosts(),  # noqa: B008
    on_preparing: Progress | None = None,
    on_status: Callable[[Status], None] | None = None,
    on_finished: Callable[[], None] | None = None,
) -> None:
    """Trains what a run folder lacks of an experiment, and writes its tables.

    `on_finished` is called on the first host while the folder is still locked.
    """
    planned = plan(experiment)
    with locked(folder, hosts):
        stored = stored_config(folder)
        # A change of settings is refused before any audio is decoded.
        extend(folder, stored, planned.identity, planned.request)
        checked = check_leaks(experiment.benchmark.corpus, folder, on_progress=on_preparing)
        problem, found = experiment.benchmark.prepare(on_preparing)
        config = extend(folder, stored, planned.identity | found, planned.request)
        hosts.wait("checked")
        tested = problem.table.iloc[problem.rows("test")]
        if hosts.rank == 0:
            describe_run(folder, config, tested, checked)
        keeping, store = notes_to_keep(keeping, config), RunStore(folder, tested)
        sweep = Sweep(problem, planned.methods, planned.parents, store, hardware, keeping, hosts)
        with contextlib.closing(store):
            sweep.run(on_status)
        if problem.selection == "dev":
            swept = swept_with(config, planned.request["methods"])
            rivals = [methods_on(experiment.benchmark, name)[0] for name in swept]
            score_on_dev(rivals, config, problem, sweep, RunPaths(folder), hosts)
        if hosts.rank == 0:
            with writing_to(folder):
                write_tables(folder, config)
                if on_finished:
                    on_finished()
        hosts.wait("written")
