"""Finding one of a run's trainings, and rebuilding its detector."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cljax.detect.detector import Detector
from cljax.errors import InputError
from cljax.runs.false_accepts import OperatingPoint, operating_point
from cljax.runs.former import without_retired
from cljax.runs.grid import best_setting, final_dev_eers
from cljax.runs.layout import RunPaths
from cljax.runs.names import Prefix, TaskNames
from cljax.runs.results import DEV_RESULTS_FILE, grids, read_eers, read_results
from cljax.runs.spec import CONFIG_FILE, RunSpec
from cljax.runs.store import read_outcome, read_state
from cljax.strategies import STRATEGIES
from cljax.systems import System
from cljax.systems.registry import scales_of
from cljax.train.methods import Method, parse_methods
from cljax.train.plan import JOINT, REFERENCES, Node, TaskSequence, settings_by_part
from cljax.train.schedule import Schedule

LISTED_CHOICES = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Saved:
    """One finished training of a run, with those that led to it.

    Attributes:
        sequence: Its ordering is the tasks learned so far.
        outcome: The content of the training's `outcome.json`.
        rivals: How many other models of the run fit what was asked for.
        settings_compared: Among how many settings the dev data chose this one, if it did.
    """

    folder: Path
    spec: RunSpec = dataclasses.field(repr=False)
    sequence: TaskSequence
    outcome: dict[str, Any] = dataclasses.field(repr=False)
    rivals: int = 0
    settings_compared: int = 0

    def __str__(self) -> str:
        data = ", trained on simulated data" * self.spec.simulated
        data += "; it keeps audio" * self.spec.method_definitions[self.sequence.name].keeps_audio
        tasks = self.shown(self.node.ordering)
        return f"{self.sequence.name} after {tasks}, seed {self.sequence.seed}{data}"

    def shown(self, ordering: str) -> str:
        """A task's key, or an ordering of them, in the user's words."""
        return TaskNames(self.spec).shown(ordering)

    @property
    def node(self) -> Node:
        return self.sequence.nodes()[-1]

    @property
    def method_settings(self) -> dict[str, dict[str, Any]]:
        """By part of the method, its settings as trained, whatever the defaults are now."""
        return settings_by_part(self.spec.method_definitions[self.sequence.name])

    @cached_property
    def method(self) -> Method:
        name, system = without_retired(self.sequence.name), stored_system(self.folder, self.spec)
        return parse_methods(name, system.parts, system.schedule, self.method_settings)[0]

    def system(self, backbone: Path | str | None = None, *, recompute: bool = False) -> System:
        """The run's, with its backbone checked, from where that was unless told otherwise."""
        system = stored_system(self.folder, self.spec).adjusted(backbone=backbone)
        compute = dataclasses.replace(system.compute, recompute=recompute)
        system = dataclasses.replace(system, compute=compute)
        if system.fingerprint() != self.spec.backbone_fingerprint:
            raise InputError(
                f"The backbone of {system} is not the one that {self.folder} was trained on: its "
                "weight files or its configuration differ. Give `backbone=` the folder of that one."
            )
        return system

    def operating_point(self, false_accept_rate: float) -> OperatingPoint:
        """The threshold for a false-accept rate on the dev sets that this model scored."""
        return operating_point(self.folder, self.spec, self.node, false_accept_rate)

    def detector(
        self, backbone: Path | str | None = None, false_accept_rate: float | None = None
    ) -> Detector:
        """The model, ready to score. Without a rate, its threshold is the equal-error one."""
        spec, method, threshold = self.spec, self.method, self.outcome.get("threshold")
        origin = {"run": self.folder.resolve().name, "method": self.sequence.name}
        origin |= {"ordering": self.node.ordering, "seed": self.sequence.seed}  # type: ignore[dict-item]
        recorded = {k: getattr(spec, k) for k in ("task_titles", "simulated", "data_fingerprint")}
        if false_accept_rate is not None:
            threshold, recorded["false_accept_tasks"], *_ = self.operating_point(false_accept_rate)
            recorded["false_accept_rate"] = float(false_accept_rate)
        return Detector(
            self.system(backbone),
            read_state(RunPaths(self.folder), self.node),
            jax.tree.map(np.float32, method.strategy),
            threshold,
            method.schedule.batch_size,
            spec.about.get("fewest_channels", 1),
            origin | recorded,
        )


def stored_system(folder: Path, spec: RunSpec) -> System:
    """A run's system as its settings describe it. No weights are read."""
    try:
        return scales_of(str(spec.system)).small.restored(spec.settings, spec.about)
    except (KeyError, TypeError, InputError) as error:
        known = isinstance(error, InputError)
        cause = error if known else f"{error!r}. Restore the file, or use the code that wrote it."
        raise InputError(f"Cannot build the model of {folder / CONFIG_FILE}. {cause}") from error


def find(
    folder: Path, spec: RunSpec, method: str | None, prefix: Prefix | None, seed: int | None
) -> Saved:
    """The one lookup of a training. The arguments are those of `Run.find`."""
    ranks = {name: (name in REFERENCES) * (1 + (name != JOINT)) for name in spec.methods}
    methods = sorted(spec.methods, key=ranks.__getitem__)
    # Without a method, the first one stands for its whole grid, as does a name without settings.
    name = _spelled_as_stored(method, spec) if method is not None else None
    settings = [
        member
        for family, members in grids(methods).items()
        for member in members
        if (name == family and name not in members) or (not name and methods[0] in members)
    ]
    if settings:
        name = _chosen_on_dev(folder, settings)
    # Methods as they were asked for, then the joint and single-task models, most tasks first.
    sequences = sorted(
        spec.sequences, key=lambda s: (methods.index(s.name), -s.ordering[-1].count("+"))
    )
    if name is not None:
        sequences = _keep(folder, sequences, "method", name, lambda sequence: sequence.name)
    if prefix is not None:
        keys = [key.strip() for key in TaskNames(spec).keys(prefix)]
        wanted, depth = "-".join(keys), len(keys)
        if any(len(sequence.ordering) >= depth for sequence in sequences):
            sequences = list(
                dict.fromkeys(c._replace(ordering=c.ordering[:depth]) for c in sequences)
            )
        sequences = _keep(folder, sequences, "ordering", wanted, lambda c: "-".join(c.ordering))
    if seed is not None:
        sequences = _keep(folder, sequences, "seed", str(seed), lambda sequence: str(sequence.seed))

    paths, cause = RunPaths(folder), "Run its training command again, to finish it."
    finished = [sequence for sequence in sequences if paths.result(sequence.nodes()[-1]).is_dir()]
    for sequence in finished:
        outcome = read_outcome(paths, sequence.nodes()[-1]) or {}
        if "failure" not in outcome:
            return Saved(folder, spec, sequence, outcome, len(finished) - 1, len(settings))
        cause = f"It diverged: {outcome['failure']}. Choose another."
    first = (finished or sequences)[0]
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


def _spelled_as_stored(text: str, spec: RunSpec) -> str:
    if not isinstance(text, str):
        raise InputError(f"Give the method by its name in the results: {', '.join(spec.methods)}.")
    if text in spec.methods:
        return text
    # Only the spelling matters here, so the run's model may be a plugin that is not loaded.
    parts = {part for kind in STRATEGIES.values() for part in kind.needs}
    return ",".join(method.name for method in parse_methods(text, parts, Schedule(), {}))


def _keep(
    folder: Path,
    sequences: Iterable[TaskSequence],
    what: str,
    wanted: str,
    of: Callable[[TaskSequence], str],
) -> list[TaskSequence]:
    if kept := [sequence for sequence in sequences if of(sequence) == wanted]:
        return kept
    found = list(dict.fromkeys(map(of, sequences)))
    listed = ", ".join(found[:LISTED_CHOICES] + ["..."] * (len(found) > LISTED_CHOICES))
    raise InputError(f"{folder} has no model with the {what} {wanted}. Choose from {listed}.")
