"""What a continual-learning method is: a few pure functions with do-nothing defaults."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, dataclass_transform

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from cljax.models.output import Output
from cljax.optim.paths import Tree

Entries = dict[str, Any]
"""Trees of arrays, by name. Methods that are combined share one, so names should be distinctive."""
BEAMFORMER, BACKBONE = "a beamformer", "a frozen backbone"


@dataclass_transform(frozen_default=True)
def settings[Class: type](cls: Class) -> Class:
    """Makes a frozen dataclass whose `float` fields are traced and whose others are static.

    Runs that differ only in traced fields share one compiled program, as lanes.
    """
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))
    traced = [field.name for field in fields if field.type in (float, "float")]
    static = [field.name for field in fields if field.name not in traced]
    return jax.tree_util.register_dataclass(cls, traced, static)


class State(NamedTuple):
    """Everything that one task hands to the next.

    Attributes:
        params: The model's parameters, and any that the method adds.
        batch_stats: The running statistics of the batch norms.
        memory: What the method fixes when a task starts or ends, such as frozen copies.
        running: What the method updates on every step. It goes back with the best epoch.
        notes: What `Strategy.recall` made of earlier tasks' notes. Only training sees it.
    """

    params: Tree
    batch_stats: Tree
    memory: Entries
    running: Entries
    notes: Entries


class Batch(NamedTuple):
    """Utterances with their labels (0 is genuine) and their weights in a mean (0 is padding)."""

    inputs: Tree
    labels: Int[Array, " batch"]
    weights: Float[Array, " batch"]


class Step(NamedTuple):
    """Where training stands. `task` and `epoch` count from 0 and are traced."""

    task: Int[Array, ""]
    epoch: Int[Array, ""]
    key: PRNGKeyArray


class Forward(Protocol):
    """A model: in training mode if given a step, else in inference mode."""

    def __call__(
        self, state: State, inputs: Tree, step: Step | None, **parts: Any
    ) -> tuple[Output, Tree]:
        """Returns the output and the new batch statistics. `parts` go to the Linen module.

        `watch_inputs=True` means inference, and adds the intermediate `input_moments`.
        `fixed_features=True` runs no weights, and gives only the intermediate of that name.
        """


class Probe(NamedTuple):
    """What a measurement may use.

    Attributes:
        model: The forward pass, as the method shapes it.
        penalty: The weighted sum of an output's own regularisers.
        shared: The paths of the parameters that train and pass from task to task.
    """

    model: Forward
    state: State
    step: Step
    penalty: Callable[[Output], Array]
    shared: tuple[str, ...]


Measure = Callable[[Probe, Batch], Tree]
"""A function of one batch. It is compiled once, so define it at the top of a module."""


class Task(Protocol):
    """A task's training set, as the hooks that run on the host see it."""

    @property
    def index(self) -> int:
        """How many tasks came before."""

    @property
    def seed(self) -> int:
        """The run's seed, which is the same in all its tasks."""

    @property
    def dev(self) -> "Task":
        """The same view of the task's dev set; of its training set if the corpus has none."""

    @property
    def augmented(self) -> "Task":
        """The same with every augmented view as an utterance. The task itself has none."""

    @property
    def labels(self) -> Int[np.ndarray, " utterance"]:
        """In the corpus's order."""

    @property
    def untrained(self) -> State:
        """The state that this seed starts from."""

    @property
    def constants(self) -> Entries:
        """What the model holds besides its state, such as a frozen backbone."""

    @property
    def model(self) -> Any:
        """The Linen module."""

    def rng(self) -> np.random.Generator:
        """A fresh generator that depends only on the seed and the task."""

    def read(self, utterances: Int[np.ndarray, " chosen"]) -> Tree:
        """The inputs of some utterances."""

    def shared(self, state: State) -> tuple[str, ...]:
        """The paths of the parameters that train and pass from task to task."""

    def trains(self, path: str) -> bool:
        """Whether a parameter, or a batch statistic, may change in this task."""

    def total(self, measure: Measure, state: State, *, whole_batches: bool = False) -> Tree:
        """The sum of a measurement over shuffled batches.

        The short last batch is padded, or with `whole_batches` dropped.
        """

    def stack(self, measure: Measure, state: State) -> Tree:
        """A measurement of each whole batch, along a new first axis."""

    def each(self, measure: Measure, state: State) -> Iterator[Tree]:
        """A measurement that has one row for each utterance, shuffled, in pieces."""


@settings
class Strategy:
    """Plain fine-tuning, and the base of every method. Subclass it under `@settings`.

    For each task the hooks run in the order they are defined here. Those given a `Task` run on
    the host, on NumPy arrays; the others are traced.
    """

    paper: ClassVar[str] = "none"
    carries: ClassVar[str] = "nothing"
    """The state kept between tasks besides the weights, in words."""
    needs: ClassVar[tuple[str, ...]] = ()
    """The parts that a model must have: `BEAMFORMER` or `BACKBONE`."""
    role: ClassVar[str | None] = None
    """What it takes charge of. Two methods with one role cannot be combined."""
    inputs: ClassVar[tuple[str, ...]] = ()
    """The named inputs that it needs, if not the model's usual ones."""
    recorded: ClassVar[tuple[str, ...]] = ()
    """Intermediates, `[batch, n]` each, to store beside the test scores."""
    starts_plain: ClassVar[bool] = False
    """Whether its first task is plain fine-tuning, which is then trained once for all methods."""
    later_settings: ClassVar[tuple[str, ...]] = ()
    """Settings without effect on the first task, which is then trained once for all values."""
    keeps_audio: ClassVar[bool] = False
    """Whether it keeps utterances of earlier tasks, or their features. Results then say so."""
    only_for_training: ClassVar[tuple[str, ...]] = ()
    """Entries of `state.memory` that inference does not read, and an export leaves out."""
    bulky_notes: ClassVar[bool] = False
    """Whether a sweep should delete its notes once no training waits for them."""
    direction_notes: ClassVar[tuple[str, ...]] = ()
    """Entries of `state.notes` whose matrices have unit rows, and ignore rows of zeros. Lanes pad
    them to share a call, and hold them in 16 bits where an accelerator's activations are."""
    closed_form: ClassVar[bool] = False
    """Whether it takes no part in training, and only has `finish_task` and inference. It gets the
    weights that the methods combined with it, or plain fine-tuning, train once for all."""
    uses_weights: ClassVar[bool] = True
    """False for a closed-form method that needs no training at all."""

    @property
    def takes_notes(self) -> bool:
        """Whether it defines `note`."""
        return type(self).note is not Strategy.note

    def start_task(self, state: State, task: Task) -> State:
        """Adds or resets parameters, and fills `memory` and `running`."""
        return state

    def trains(self, path: str, task_index: int) -> bool:
        """Whether a parameter, or a batch statistic, may change in a task."""
        return True

    def first_epoch(self, path: str) -> int:
        """When a parameter joins the loss. Until then neither weight decay nor Adam sees it."""
        return 0

    def per_task(self, path: str) -> bool:
        """Whether a parameter starts anew in each task, so that no method should protect it."""
        return False

    def recall(self, notes: Sequence[Entries], shared: Sequence[str]) -> Entries:
        """Makes `state.notes` from each earlier task's note, oldest first."""
        return {}

    def rehearse(self, state: State, batch: Batch, step: Step) -> Batch:
        """The batch that a step trains on, and that the later hooks see."""
        return batch

    def forward(
        self, model: Forward, state: State, inputs: Tree, step: Step | None, **parts: Any
    ) -> tuple[Output, Tree]:
        """Runs the model: for training if there is a step, else for inference."""
        return model(state, inputs, step, **parts)

    def losses(
        self, model: Forward, state: State, batch: Batch, output: Output, step: Step
    ) -> dict[str, Array]:
        """Weighted terms to add to the loss, by name. `model` is the shaped forward pass."""
        return {}

    def observe(self, state: State, batch: Batch, output: Output, step: Step) -> Entries:
        """The entries of `state.running` that this step changes."""
        return {}

    def before_optimiser(self, state: State) -> optax.GradientTransformation:
        """An edit of the gradient, ahead of clipping, weight decay and Adam."""
        return optax.identity()

    def after_optimiser(self, state: State) -> optax.GradientTransformation:
        """An edit of the step that Adam proposes."""
        return optax.identity()

    def finish_task(self, state: State, task: Task) -> State:
        """Changes the selected state before it is scored and stored."""
        return state

    def note(self, state: State, task: Task) -> Entries:
        """What later tasks need to know of this one. It is stored once, and only if needed."""
        return {}
