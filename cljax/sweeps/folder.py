"""Training a plan into a run folder."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from cljax.data.cache import digest
from cljax.errors import InputError
from cljax.files import PARTIAL_SUFFIX
from cljax.runs.layout import RunPaths
from cljax.runs.results import UTTERANCES_FILE, to_csv
from cljax.runs.spec import CONFIG_FILE, RunSpec, extended, read_spec
from cljax.runs.store import RunStore, write_text, writing_to
from cljax.runs.tables import write_tables
from cljax.sweeps.dev_scores import score_on_dev, swept_with
from cljax.sweeps.experiment import Experiment, Plan, plan
from cljax.sweeps.leaks import NOTHING_HEARD, Heard, check_leaks, write_heard
from cljax.sweeps.tuning import with_faster_form
from cljax.train.devices import Hardware
from cljax.train.plan import SINGLE
from cljax.train.problem import Problem
from cljax.train.store import Hosts
from cljax.train.sweep import ON_ONE_HOST, Keeping, Sweep

LOCK_PREFIX = ".lock"
Show = Callable[[str, int, int], None]
"""Is told of a piece of work's name, how much of it is done, and of how much."""


def unseen(label: str, done: int, total: int) -> None:
    """Shows no progress."""


def stored_spec(folder: Path) -> RunSpec | None:
    """The description of the run in a folder, or None if the folder is free."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give `out=` a folder.")
    spec = read_spec(folder)
    ours = (LOCK_PREFIX, CONFIG_FILE + PARTIAL_SUFFIX)
    if spec is None and any(not path.name.startswith(ours) for path in folder.glob("*")):
        raise InputError(f"{folder} holds files that are not a run's. Give `out=` a new folder.")
    return spec


@contextlib.contextmanager
def locked(folder: Path, hosts: Hosts) -> Iterator[None]:
    """Keeps other commands out of a run folder. The lock ends with the process."""
    stored_spec(folder)
    with contextlib.ExitStack() as stack:
        try:
            with writing_to(folder):
                folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / f"{LOCK_PREFIX}{hosts.rank}", timeout=0))
        except Timeout:
            raise InputError(
                f"Another process is working in {folder}. Wait for it, or use another `out=`."
            ) from None
        yield


def prepared(planned: Plan, folder: Path, show: Show = unseen) -> tuple[Problem, RunSpec]:
    """Decodes the audio, and checks that it is the run's. Gives the run's whole description."""
    setup, wanted = planned.setup, planned.spec
    source, fingerprint = setup.system.prepare(setup.corpus, partial(show, "Preparing inputs"))
    if wanted.updated_from:
        fingerprint = digest([wanted.updated_from["data_fingerprint"], fingerprint])
    found = dataclasses.replace(
        wanted, data_fingerprint=fingerprint, backbone_fingerprint=setup.system.fingerprint()
    )
    spec = extended(folder, found)
    # An update has the earlier tasks' test sets at most, and keeps the counts of the rest.
    counts = dict(spec.split_counts)
    for task, splits in setup.corpus.split_counts.items():
        counts[task] = {**counts.get(task, {}), **splits}
    return setup.problem(source), dataclasses.replace(spec, split_counts=counts)


@contextlib.contextmanager
def opened(
    planned: Plan,
    folder: Path,
    show: Show,
    hosts: Hosts = ON_ONE_HOST,
    earlier: Heard = NOTHING_HEARD,
    on_finished: Callable[[], None] = lambda: None,
) -> Iterator[tuple[Problem, RunSpec, RunStore]]:
    """Locks a run folder and describes the run in it. After the block, writes its tables.

    Args:
        earlier: The recordings behind a model that is updated.
        on_finished: Is called on the first host while the folder is still locked.
    """
    with locked(folder, hosts):
        extended(folder, planned.spec)  # Other settings are refused before any audio is decoded.
        searching = partial(show, "Looking for copies")
        checked = check_leaks(planned.setup.corpus, folder, earlier, searching)
        problem, spec = prepared(planned, folder, show)
        hosts.wait("checked")
        tested = problem.table.iloc[problem.rows("test")]
        if checked:
            found = {"remarks": checked.remarks, "shared_speakers": checked.shared_speakers}
            spec = dataclasses.replace(spec, **found)  # type: ignore[arg-type]
        if hosts.rank == 0:
            write_text(folder / CONFIG_FILE, json.dumps(spec.as_dict(), indent=1))
            write_text(
                folder / UTTERANCES_FILE, to_csv(tested.drop(columns="path", errors="ignore"))
            )
            if checked:
                write_heard(folder, checked.heard)
        with contextlib.closing(RunStore(folder, tested, spec.unseen_tasks)) as store:
            yield problem, spec, store
        if hosts.rank == 0:
            with writing_to(folder):
                write_tables(folder, spec)
                on_finished()
        hosts.wait("written")


def run_experiment(
    experiment: Experiment,
    folder: Path,
    *,
    hardware: Hardware = Hardware(),  # noqa: B008
    keeping: Keeping = Keeping(),  # noqa: B008
    hosts: Hosts = ON_ONE_HOST,
    show: Show = unseen,
    on_finished: Callable[[], None] = lambda: None,
) -> None:
    """Trains what a run folder lacks of an experiment, and writes its tables."""
    planned, setup = plan(experiment), experiment.setup
    with opened(planned, folder, show, hosts, on_finished=on_finished) as (problem, spec, store):
        # An update needs notes that cannot be made once the audio is gone.
        first, *others = spec.orderings
        keeping = dataclasses.replace(
            keeping, all_notes=keeping.all_notes or not others, noted=tuple(first.split("-"))
        )
        pending = [node for node in planned.parents if not store.finished(node)]
        problem = with_faster_form(problem, setup.system.schedule, pending, hardware)
        sweep = Sweep(problem, planned.methods, planned.parents, store, hardware, keeping, hosts)
        sweep.run(partial(show, "Training"))
        if problem.selection == "dev":
            rivals = [setup.methods(name)[0] for name in swept_with(spec, planned.spec.methods)]
            if spec.own_data and len(spec.tasks) > 1:
                rivals += [method for method in planned.methods if method.name != SINGLE]
            score_on_dev(rivals, spec, problem, sweep, RunPaths(folder), hosts)
