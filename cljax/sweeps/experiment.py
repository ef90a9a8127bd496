"""What to train, checked and planned without reading any audio."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cljax.data.cache import digest
from cljax.data.corpus import Corpus
from cljax.errors import raise_problems
from cljax.optim.paths import by_path
from cljax.runs.spec import Request, RunSpec
from cljax.strategies.base import State, Strategy
from cljax.systems.base import MethodDefaults, System
from cljax.train.feed import Feed
from cljax.train.methods import Method, parse_methods
from cljax.train.passes import LiveTask, Unheard
from cljax.train.plan import (
    REFERENCES,
    START,
    Node,
    Ordering,
    check_size,
    parse_orderings,
    prefix_tree,
)
from cljax.train.problem import Problem, Source

MAX_SEEDS = 1000


@dataclasses.dataclass(frozen=True)
class Setup:
    """A corpus, the system that learns it, and the recipe.

    Attributes:
        spec: The preset's part of the run's description.
        recipe_methods: The settings that the recipe gives methods, in place of the system's.
        start: The weights of a published detector, which is then the first task.
    """

    corpus: Corpus
    system: System
    spec: RunSpec = dataclasses.field(default_factory=RunSpec)
    recipe_methods: MethodDefaults | None = None
    start: State | None = None

    @property
    def method_defaults(self) -> MethodDefaults:
        return self.recipe_methods or self.system.method_defaults

    def methods(self, text: str) -> list[Method]:
        """Reads a list of methods, with the settings that they have here."""
        return parse_methods(text, self.system.parts, self.system.schedule, self.method_defaults)

    def problem(self, source: Source | None = None) -> Problem:
        """What a sweep trains. Without a source its inputs are blank, for estimates."""
        table, source = self.corpus.table, source or self.system.blank(len(self.corpus.table))
        return Problem(self.system.network, table, source, self.spec.selection, self.start)

    def described(self) -> RunSpec:
        """All of the run's description that needs no audio."""
        spec, corpus, system = self.spec, self.corpus, self.system
        weights = by_path(self.start).values() if self.start else ()
        return dataclasses.replace(
            spec,
            system=system.name,
            simulated=corpus.simulated,
            tasks=corpus.tasks,
            unseen_tasks=corpus.unseen_tasks,
            settings={**system.settings(), **spec.settings},
            about={**spec.about, **system.about(), **corpus.about},
            started_from=self.start and digest([np.asarray(x).tolist() for x in weights]),
        )


@dataclasses.dataclass(frozen=True)
class Experiment:
    """What to train on a set-up.

    Attributes:
        methods: A list such as `naive,tsb+ewc,gpm(share=0.9|0.97)`.
        orderings: `all`, `random:N` or a list such as `1-2-3,3-2-1`. Empty is the tasks' order.
        seeds: Seeds 0 up to this number are run.
        references: Also train the single-task and joint models.
    """

    setup: Setup
    methods: str = "naive"
    orderings: str = ""
    seeds: int = 1
    references: bool = True


class Plan(NamedTuple):
    """Methods and trainings, and the description of a run that holds just those."""

    setup: Setup
    methods: list[Method]
    parents: dict[Node, Node | None]
    spec: RunSpec


def plan(experiment: Experiment) -> Plan:
    """Checks an experiment and lists its trainings."""
    setup = experiment.setup
    check_trainable(setup, experiment.seeds)
    named = setup.methods(experiment.methods)
    if experiment.references:
        named += setup.methods(",".join(REFERENCES))
    methods = list({method.name: method for method in named}.values())
    if setup.start:
        _check_continuing(setup, setup.start, methods)
        later = [task for task in setup.corpus.tasks if task != START]
        text = ",".join(
            x.strip().removeprefix(f"{START}-") for x in experiment.orderings.split(",")
        )
        orderings = [(START, *ordering) for ordering in parse_orderings(text, later)]
    else:
        orderings = parse_orderings(experiment.orderings, setup.corpus.tasks)
    check_size(len(methods) * len(orderings) * experiment.seeds)
    spec = asking_for(setup.described(), methods, orderings, experiment.seeds)
    return Plan(setup, methods, prefix_tree(spec.sequences), spec)


def asking_for(
    spec: RunSpec, methods: Sequence[Method], orderings: Sequence[Ordering], seeds: int
) -> RunSpec:
    """The description with this as its one request."""
    definitions = {method.name: method.describe() for method in methods}
    request = Request(list(definitions), ["-".join(ordering) for ordering in orderings], seeds)
    return dataclasses.replace(spec, method_definitions=definitions, requests=[request])


def check_trainable(setup: Setup, seeds: int = 1) -> None:
    """Refuses a schedule that could take no step."""
    table, schedule = setup.corpus.table, setup.system.schedule
    sizes = table.loc[table["split"] == "train", "task"].value_counts()
    faults = {
        f"`seeds=` must be from 1 to {MAX_SEEDS}": not 1 <= seeds <= MAX_SEEDS,
        "`epochs=` must be 1 or more": schedule.epochs < 1,
        "`batch_size=` must be 2 or more": schedule.batch_size < 2,
        "`learning_rate=` must be above 0": not schedule.learning_rate > 0,
    } | {
        f"task {task} has {size} training utterances, less than a batch of {schedule.batch_size}: "
        "add some, or lower `batch_size=`": schedule.drop_last and size < schedule.batch_size
        for task, size in sizes.items()
    }
    raise_problems("This cannot be trained:", [fault for fault, found in faults.items() if found])


def _check_continuing(setup: Setup, start: State, methods: Sequence[Method]) -> None:
    """Refuses the methods that could not protect a published detector."""
    problem = setup.problem()

    def fault(method: Method) -> str | None:
        trained = method.base or method
        if type((trained.first or trained).strategy) is not Strategy:
            return "it has its own way of learning a first task, or uses no weights"
        if START in setup.corpus.tasks:
            return None
        feed, strategy = Feed(problem.split("train", [START], ()), 1), method.strategy
        task = LiveTask(START, 0, 0, strategy, method.schedule, problem.network, feed, start)
        state = start._replace(notes=strategy.recall([], task.shared(start)))
        try:
            strategy.note(strategy.finish_task(state, task), task)
        except Unheard:
            return (
                "it needs recordings like those that the detector has learned. List some as the "
                f"task '{START}', or use lwf, which needs none"
            )
        return None

    faults = [f"{method.name}: {found}" for method in methods if (found := fault(method))]
    raise_problems("These methods cannot go on from a published detector:", faults)
