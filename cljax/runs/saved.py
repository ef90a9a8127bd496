"""Choosing one of a run's trained models, and rebuilding its settings from `config.json`."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from cljax.data.audio import Preprocessing
from cljax.errors import InputError
from cljax.runs.config import Config, requested_courses
from cljax.runs.former import without_retired
from cljax.runs.grid import best_setting, final_dev_eers
from cljax.runs.layout import RunPaths
from cljax.runs.names import TaskNames
from cljax.runs.results import (
    CONFIG_FILE,
    DEV_RESULTS_FILE,
    grids,
    read_config,
    read_eers,
    read_results,
)
from cljax.runs.store import read_outcome
from cljax.strategies.registry import JOINT, REFERENCES
from cljax.train.methods import Method, parse_methods
from cljax.train.plan import Course, Node
from cljax.train.training import Training

LISTED_CHOICES = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Saved:
    """One finished training of a run, with those that led to it.

    Attributes:
        course: Its ordering is the tasks learned so far.
        outcome: The content of the training's `outcome.json`.
        rivals: How many other models of the run fit what was asked for.
        settings_compared: Among how many settings the dev data chose this one, if it did.
    """

    folder: Path
    config: Config = dataclasses.field(repr=False)
    course: Course
    outcome: dict[str, Any] = dataclasses.field(repr=False)
    rivals: int = 0
    settings_compared: int = 0

    def __str__(self) -> str:
        data = ", trained on simulated data" * bool(self.config.get("simulated"))
        tasks = self.shown(self.node.ordering)
        return f"{self.course.name} after {tasks}, seed {self.course.seed}{data}"

    def shown(self, ordering: str) -> str:
        """A task's key, or an ordering of them, in the user's words."""
        return TaskNames(self.config).shown(ordering)

    @property
    def node(self) -> Node:
        return self.course.nodes()[-1]

    def settings[Settings](self, name: str, kind: Callable[..., Settings]) -> Settings:
        """One group of the run's settings, as the dataclass that it was written from."""
        try:
            stored = self.config["settings"][name]
            return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()})
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{self.folder / CONFIG_FILE} does not describe a {name} that this cljax can "
                f"build ({error}). Restore the file, or use the cljax that wrote it."
            ) from error

    @property
    def preprocessing(self) -> Preprocessing:
        return self.settings("preprocessing", Preprocessing)

    @property
    def training(self) -> Training:
        """The run's schedule, before any changes in the method's name."""
        return self.settings("training", Training)

    @property
    def method_settings(self) -> dict[str, dict[str, Any]]:
        """By part of the method, its settings as trained, whatever the defaults are now."""
        stored = self.config["method_definitions"][self.course.name]["settings"]
        parts = re.sub(r"\([^()]*\)", "", self.course.key).split("+")
        return dict(zip(parts, stored.get("members", [stored]), strict=True))

    @cached_property
    def method(self) -> Method:
        name, benchmark = without_retired(self.course.name), self.config["benchmark"]
        return parse_methods(name, benchmark, self.training, self.method_settings)[0]


def choose(
    folder: Path | str,
    method: str | None = None,
    ordering: str | None = None,
    seed: int | None = None,
) -> Saved:
    """Finds a trained model. The arguments are those of `Detector.from_run`."""
    folder = Path(folder).expanduser()
    config = read_config(folder) if folder.is_dir() else None
    if config is None:
        raise InputError(f"{folder} is not a run folder: give the --out of a training command.")
    courses = sorted(requested_courses(config), key=lambda course: _rank(config, course))
    # Without a method, the first one stands for its whole grid, as does a name without settings.
    name = _spelled_as_stored(method, config) if method is not None else None
    settings = [
        member
        for family, members in grids(config["methods"]).items()
        for member in members
        if (name == family and name not in members) or (not name and courses[0].name in members)
    ]
    if settings:
        name = _chosen_on_dev(folder, settings)
    if name is not None:
        courses = _keep(folder, courses, "method", name, lambda course: course.name)
    if ordering is not None:
        keys = [key.strip() for key in TaskNames(config).keys(ordering)]
        wanted, depth = "-".join(keys), len(keys)
        if any(len(course.ordering) >= depth for course in courses):
            courses = list(dict.fromkeys(c._replace(ordering=c.ordering[:depth]) for c in courses))
        courses = _keep(folder, courses, "ordering", wanted, lambda c: "-".join(c.ordering))
    if seed is not None:
        courses = _keep(folder, courses, "seed", str(seed), lambda course: str(course.seed))

    paths, cause = RunPaths(folder), "Run its training command again, to finish it."
    finished = [course for course in courses if paths.result(course.nodes()[-1]).is_dir()]
    for course in finished:
        outcome = read_outcome(paths, course.nodes()[-1]) or {}
        if "failure" not in outcome:
            return Saved(folder, config, course, outcome, len(finished) - 1, len(settings))
        cause = f"It diverged: {outcome['failure']}. Choose another."
    first = (finished or courses)[0]
    raise InputError(
        f"{folder} has no trained {first.name} after {'-'.join(first.ordering)}, seed "
        f"{first.seed}. {cause}"
    )


def _chosen_on_dev(folder: Path, settings: list[str]) -> str:
    """The setting that the run's report marks as chosen."""
    if (folder / DEV_RESULTS_FILE).exists():
        dev, failures = read_eers(folder / DEV_RESULTS_FILE), read_results(folder).failures
        if best := best_setting(final_dev_eers(dev, failures, settings)):
            return best
    raise InputError(
        f"{folder} has no dev results by which to choose among {', '.join(settings)}. Name one of "
        "them as the method, or finish the run if it has a dev set."
    )


def _rank(config: Config, course: Course) -> tuple[int, ...]:
    """Methods as they were asked for, then the joint and single-task models, most tasks first."""
    reference = (course.name in REFERENCES) * (1 + (course.name != JOINT))
    return reference, config["methods"].index(course.name), -len(course.nodes()[-1].tasks)


def _spelled_as_stored(text: str, config: Config) -> str:
    if text in config["methods"]:
        return text
    return ",".join(m.name for m in parse_methods(text, config["benchmark"], Training(), {}))


def _keep(
    folder: Path, courses: Iterable[Course], what: str, wanted: str, of: Callable[[Course], str]
) -> list[Course]:
    if kept := [course for course in courses if of(course) == wanted]:
        return kept
    found = list(dict.fromkeys(map(of, courses)))
    listed = ", ".join(found[:LISTED_CHOICES] + ["..."] * (len(found) > LISTED_CHOICES))
    raise InputError(f"{folder} has no model with the {what} {wanted}. Choose from {listed}.")
