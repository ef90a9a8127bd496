"""Learning without forgetting."""

from collections.abc import Sequence

import jax
import optax
from jaxtyping import Array

from cljax.models.output import Output
from cljax.strategies.base import Batch, Entries, Forward, State, Step, Strategy, Task, settings
from cljax.strategies.checks import check_setting


@settings
class LwF(Strategy):
    """Keeps the answers on the new task's data near those of the previous task's detector.

    Attributes:
        weight: Of the distillation loss.
        temperature: Softens both detectors' answers.
    """

    weight: float = 1.0
    temperature: float = 2.0

    paper = "Li and Hoiem, ECCV 2016"
    carries = "the previous detector"
    starts_plain = True
    prefix = ""  # Of its entries' names, which a subclass must not share.

    def __post_init__(self) -> None:
        check_setting("temperature", self.temperature, positive=True)

    def recall(self, notes: Sequence[Entries], shared: Sequence[str]) -> Entries:
        name = f"{self.prefix}teacher"
        return {name: notes[-1][name]} if notes else {}

    def losses(
        self, model: Forward, state: State, batch: Batch, output: Output, step: Step
    ) -> dict[str, Array]:
        """T² times the mean KL divergence from the teacher's softened answers to the student's."""
        if not (teacher := state.notes.get(f"{self.prefix}teacher")):
            return {}
        both = output.logits, model(State(**teacher), batch.inputs, None)[0].logits
        student, target = (jax.nn.log_softmax(x / self.temperature) for x in both)
        divergence = optax.losses.kl_divergence_with_log_targets(student, target).mean()
        return {f"{self.prefix}distillation": self.weight * (self.temperature**2 * divergence)}

    def note(self, state: State, task: Task) -> Entries:
        # `start_task` would be too late for this copy: another method may have reset parameters.
        return {f"{self.prefix}teacher": state._replace(notes={})._asdict()}
