"""Experience replay and DER++. They keep audio, so they are references and not rivals."""

from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cljax.models.output import Output
from cljax.optim.paths import Tree
from cljax.strategies.base import (
    Batch,
    Entries,
    Forward,
    Measure,
    Probe,
    State,
    Step,
    Strategy,
    Task,
    settings,
)
from cljax.strategies.checks import check_setting

MAX_BUFFER = 100_000


def _utterances(probe: Probe, batch: Batch) -> Entries:
    return {"inputs": batch.inputs, "labels": batch.labels}


def _with_logits(probe: Probe, batch: Batch) -> Entries:
    output, _ = probe.model(probe.state, batch.inputs, None)
    return _utterances(probe, batch) | {"logits": output.logits}


def _rows(tree: Tree, chosen: object) -> Tree:
    return jax.tree.map(lambda x: x[chosen], tree)


def _joined(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def _ranks_in_class(labels: Int[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
    return np.where(labels, np.cumsum(labels), np.cumsum(1 - labels)) - 1


def _drawn(state: State, step: Step, count: int) -> Entries:
    """The same rows of the buffer for every hook of a step."""
    buffer = jax.tree.map(jnp.asarray, state.notes["buffer"])
    key = jax.random.fold_in(step.key, 1)  # The model's dropout uses the step's own key.
    return _rows(buffer, jax.random.randint(key, (count,), 0, len(buffer["labels"])))


def _extended(batch: Batch, old: Entries, weights: Float[Array, " old"]) -> Batch:
    """The batch, whose weights now sum to 1, and then the old utterances."""
    own = batch._replace(weights=batch.weights / batch.weights.sum())
    added = Batch(old["inputs"], old["labels"], weights)
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), own, added)


@settings
class Replay(Strategy):
    """Adds to each batch as many utterances again, drawn from a buffer of earlier tasks.

    Both halves make one pass, so batch norm's statistics follow the old tasks too.

    Attributes:
        buffer: How many utterances it draws from. Tasks share them equally, as do classes.
    """

    buffer: int = 200

    paper = "Chaudhry et al., arXiv 1902.10486"
    carries = "audio: a buffer of utterances"
    role = "a buffer of old utterances"
    starts_plain = True
    keeps_audio = True
    kept: ClassVar[Measure] = staticmethod(_utterances)

    def __post_init__(self) -> None:
        check_setting("buffer", self.buffer, positive=True, most=MAX_BUFFER)

    def _share(self, task_index: int, tasks: int) -> int:
        return len(range(task_index, self.buffer, tasks))

    def recall(self, notes: Sequence[Entries], shared: Sequence[str]) -> Entries:
        shares = [slice(self._share(index, len(notes))) for index in range(len(notes))]
        kept = [_rows(note["buffer"], share) for note, share in zip(notes, shares, strict=True)]
        return {"buffer": _joined(kept)} if notes else {}

    def rehearse(self, state: State, batch: Batch, step: Step) -> Batch:
        if "buffer" not in state.notes:
            return batch
        size = len(batch.labels)
        return _extended(batch, _drawn(state, step, size), jnp.full(size, 1 / size))

    def note(self, state: State, task: Task) -> Entries:
        """A random sample whose classes alternate, so that any first part of it is balanced."""
        share = max(self._share(task.index, task.index + 1), 1)
        pieces: list[Entries] = []
        for piece in task.augmented.each(type(self).kept, state):
            found = _joined([*pieces, piece])
            order = np.lexsort((found["labels"], _ranks_in_class(found["labels"])))
            pieces = [_rows(found, order[:share])]
            if np.bincount(found["labels"], minlength=2).min() >= share / 2:
                break
        return {"buffer": pieces[0]}


@settings
class DERPlusPlus(Replay):
    """Replays one draw for its labels, and another for the logits that its own task ended with.

    The loss is the paper's over 1 + β, so that its cross-entropy is still a mean.

    Attributes:
        alpha: The weight of the logits' mean squared error.
        beta: The weight of the replayed labels' cross-entropy.
    """

    alpha: float = 0.1
    beta: float = 0.5

    paper = "Buzzega et al., NeurIPS 2020"
    carries = "audio: a buffer of utterances and their logits"
    kept: ClassVar[Measure] = staticmethod(_with_logits)

    def rehearse(self, state: State, batch: Batch, step: Step) -> Batch:
        if "buffer" not in state.notes:
            return batch
        size = len(batch.labels)
        weights = jnp.concatenate([jnp.full(size, self.beta / size), jnp.zeros(size)])
        return _extended(batch, _drawn(state, step, 2 * size), weights)

    def losses(
        self, model: Forward, state: State, batch: Batch, output: Output, step: Step
    ) -> dict[str, Array]:
        if "buffer" not in state.notes:
            return {}
        size = len(batch.labels) // 3
        error = output.logits[-size:] - _drawn(state, step, 2 * size)["logits"][-size:]
        return {"logit_error": self.alpha / (1 + self.beta) * jnp.square(error).mean()}
