"""Regularised adaptive weight modification."""

from collections.abc import Sequence

from jaxtyping import Array, Float

from cljax.models.output import Output
from cljax.strategies.base import Batch, Entries, State, Task, settings
from cljax.strategies.lwf import LwF
from cljax.strategies.owm import AdaptiveOWM


@settings
class RAWM(LwF, AdaptiveOWM):
    """OWM that constrains a batch less the more genuine speech it has, with LwF's loss."""

    paper = "Zhang et al., ICML 2023"
    carries = "a projector and the previous detector"
    prefix = "rawm_"
    takes_notes = True

    def __post_init__(self) -> None:
        AdaptiveOWM.__post_init__(self)
        LwF.__post_init__(self)

    def beta(self, batch: Batch, output: Output) -> Float[Array, ""]:
        fakes = batch.labels.sum()
        return (len(batch.labels) - fakes + 1) / (fakes + 1)

    def recall(self, notes: Sequence[Entries], shared: Sequence[str]) -> Entries:
        return AdaptiveOWM.recall(self, notes, shared) | LwF.recall(self, notes, shared)

    def note(self, state: State, task: Task) -> Entries:
        return AdaptiveOWM.note(self, state, task) | LwF.note(self, state, task)
