"""Reading a run from Python."""

import dataclasses
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from cljax.detect.beams import BeamWeights, beam_weights
from cljax.detect.detector import Detector, Waveforms
from cljax.errors import InputError
from cljax.optim.paths import Tree
from cljax.plugins import load_plugins
from cljax.runs.checkpoint import load_tree
from cljax.runs.layers import mass_by_layer, relative_change
from cljax.runs.layout import HISTORY_FILE, SCORES_FILE, STATE_FOLDER, RunPaths
from cljax.runs.names import Prefix, TaskNames
from cljax.runs.results import DIAGNOSTICS_FOLDER, UTTERANCES_FILE, read_results, read_written
from cljax.runs.saved import Saved, find
from cljax.runs.spec import RunSpec, read_spec
from cljax.runs.store import read_state
from cljax.strategies.base import Entries, State
from cljax.train.plan import Node


@dataclasses.dataclass(frozen=True)
class Run:
    """A run folder. Nothing is read until it is asked for.

    A training is named by its method, the tasks learned so far (as in `"2-1"`) and its seed.

    Attributes:
        experiment: What `cljax.sweep` trained, which knows where the recordings are.
    """

    folder: Path
    spec: RunSpec = dataclasses.field(repr=False)
    experiment: Any = dataclasses.field(default=None, repr=False, compare=False)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The settings, as a dictionary."""
        return self.spec.as_dict()

    def find(
        self, method: str | None = None, prefix: Prefix | None = None, seed: int | None = None
    ) -> Saved:
        """One finished training. Test error rates play no part in the choice.

        Args:
            method: By default the first that the run was asked for, with references last. Of a
                grid it is the setting that was chosen on dev data.
            prefix: The tasks learned, as in `2-1`. By default the run's whole first ordering.
            seed: By default the lowest whose training finished.
        """
        return find(self.folder, self.spec, method, prefix, seed)

    def detector(
        self,
        method: str | None = None,
        prefix: Prefix | None = None,
        seed: int | None = None,
        *,
        backbone: Path | str | None = None,
        false_accept_rate: float | None = None,
    ) -> Detector:
        """That training's detector.

        `backbone` says where the run's backbone is, if it moved, and `false_accept_rate` is as
        for `threshold`.
        """
        return self.find(method, prefix, seed).detector(backbone, false_accept_rate)

    @cached_property
    def results(self) -> pd.DataFrame:
        """The test EER on each task after each step, as a fraction."""
        return self._names.shown_in(read_results(self.folder).results)

    @cached_property
    def history(self) -> pd.DataFrame:
        """Each epoch's held-out EER and loss terms."""
        return self._names.shown_in(read_written(self.folder / HISTORY_FILE))

    @cached_property
    def utterances(self) -> pd.DataFrame:
        """What the corpus says of each test utterance, in the order of `scores`, as text."""
        table = read_written(self.folder / UTTERANCES_FILE, others="str")
        return self._names.shown_in(table.astype({"label": int}))

    @property
    def diagnostics(self) -> dict[str, pd.DataFrame]:
        """The tables that `cljax.diagnose` wrote, by name."""
        paths = sorted((self.folder / DIAGNOSTICS_FOLDER).glob("*.csv"))
        return {path.stem: read_written(path, others=None) for path in paths}

    def scores(self, method: str, prefix: Prefix, seed: int = 0) -> pd.DataFrame:
        """Each test utterance's score. Higher means genuine."""
        path = self._paths.result(self._trained(method, prefix, seed)) / SCORES_FILE
        return self._names.shown_in(read_written(path))

    def threshold(
        self, method: str, prefix: Prefix, seed: int = 0, *, false_accept_rate: float | None = None
    ) -> float:
        """The least score that counts as genuine, fixed on the dev sets of the prefix's tasks.

        It is their equal-error point, or else accepts at most `false_accept_rate` of the spoofs
        in each that this model scored. After an update that is the last task's alone.
        """
        saved = self.find(method, prefix, seed)
        if false_accept_rate is not None:
            return saved.operating_point(false_accept_rate).threshold
        if "threshold" not in saved.outcome:
            raise InputError(
                f"{self.folder} has no threshold for {method} on {prefix}, because it kept no dev "
                "scores. Train it into a new `out=`, with the default recipe."
            )
        return saved.outcome["threshold"]

    def params(self, method: str, prefix: Prefix, seed: int = 0) -> Tree:
        """The parameters that a training ended with, as nested dictionaries of NumPy arrays."""
        return self._parts(self._trained(method, prefix, seed), "params")["params"]

    def batch_stats(self, method: str, prefix: Prefix, seed: int = 0) -> Tree:
        """Its batch norms' running statistics."""
        return self._parts(self._trained(method, prefix, seed), "batch_stats")["batch_stats"]

    def strategy_state(self, method: str, prefix: Prefix, seed: int = 0) -> Entries:
        """What the method fixed between tasks, in `memory`, and at each step, in `running`."""
        return self._parts(self._trained(method, prefix, seed), "memory", "running")

    def state(self, method: str, prefix: Prefix, seed: int = 0) -> State:
        """All of those at once, as a strategy's functions take them."""
        return read_state(self._paths, self._trained(method, prefix, seed))

    def note(self, method: str, prefix: Prefix, seed: int = 0) -> Entries:
        """What the method noted of the prefix's last task, such as its Fisher."""
        return load_tree(self._note_path(method, prefix, seed))

    def drift(
        self,
        method: str,
        ordering: Prefix,
        seed: int = 0,
        *,
        of: Literal["params", "batch_stats"] = "params",
    ) -> pd.DataFrame:
        """How far each later task (a column) moved each layer (a row), relative to its norm."""
        if of not in ("params", "batch_stats"):
            raise InputError(f"Drift is of 'params' or 'batch_stats', not {of!r}.")
        tasks = self._trained(method, ordering, seed).prefix
        nodes = [self._trained(method, tasks[: step + 1], seed) for step in range(len(tasks))]
        trees = [self._parts(node, of)[of] for node in nodes]
        changes = {
            self._names.shown(task): relative_change(old, new)
            for task, old, new in zip(tasks[1:], trees, trees[1:], strict=False)
        }
        return pd.DataFrame(changes).rename_axis(index="layer", columns="task")

    def fisher_mass(self, method: str, prefix: Prefix, seed: int = 0) -> pd.DataFrame:
        """Each layer's `parameters`, and its `mass` and `share` of the last task's Fisher."""
        note = load_tree(self._note_path(method, prefix, seed), ["fisher"])
        if not note:
            raise InputError(f"{method} keeps no Fisher. Use ewc, or a combination with it.")
        return mass_by_layer(note["fisher"])

    def routing(self, method: str, prefix: Prefix, seed: int = 0) -> pd.DataFrame:
        """The mean weight of each task's expert (a column) on each test set and label (a row)."""
        scores = self.scores(method, prefix, seed)
        tasks = self._trained(method, prefix, seed).prefix
        experts = {f"routing_{step}": self._names.shown(task) for step, task in enumerate(tasks)}
        if not set(experts) <= set(scores):
            raise InputError(f"{method} routes to no experts. Use one such as routed or rfprompt.")
        means = scores.groupby(["task", "label"])[list(experts)].mean()
        return means.rename(columns=experts).rename_axis(columns="expert")

    def beam_weights(
        self, waveforms: Waveforms, method: str, prefix: Prefix, seed: int = 0
    ) -> BeamWeights:
        """The complex weights that the prefix's last beamformer gives waveforms at 16 kHz."""
        return beam_weights(self.detector(method, prefix, seed), waveforms)

    @cached_property
    def _names(self) -> TaskNames:
        return TaskNames(self.spec)

    @property
    def _paths(self) -> RunPaths:
        return RunPaths(self.folder)

    def _parts(self, node: Node, *names: str) -> Entries:
        return load_tree(self._paths.result(node) / STATE_FOLDER, names)

    def _note_path(self, method: str, prefix: Prefix, seed: int) -> Path:
        saved = self.find(method, prefix, seed)
        definition = self.spec.method_definitions[saved.sequence.name]
        path = self._paths.note(saved.node._replace(method=definition.base or definition.key))
        if not path.is_dir():
            raise InputError(
                f"{self.folder} has no note of {method} after {prefix}. If the method takes notes, "
                "run the command again with `keep_notes=True`, which trains nothing anew."
            )
        return path / STATE_FOLDER

    def _trained(self, method: str, prefix: Prefix, seed: int) -> Node:
        return self.find(method, prefix, seed).node


def load_run(folder: Path | str) -> Run:
    """Opens a run folder."""
    folder = Path(folder).expanduser()
    load_plugins()
    if (spec := read_spec(folder)) is None:
        raise InputError(f"{folder} is not a run folder: give the `out=` of a training command.")
    return Run(folder, spec)
