"""What the methods that prompt a speech backbone share."""

from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from cljax.models.output import Output
from cljax.models.prompts import cosine
from cljax.strategies.base import BACKBONE, Batch, Entries, State, Step, Strategy, Task, settings
from cljax.strategies.checks import check_setting

READ_AT_ONCE = 64
MAX_SIZE = 1024
SMALL_VALUES = -0.02, 0.02
KeyClasses = Literal["fakes", "both"]


@settings
class Prompted(Strategy):
    """A method whose parameters are in `params["prompts"]`, and go into the backbone."""

    needs = (BACKBONE,)
    role = "a backbone's prompts"
    inputs: ClassVar[tuple[str, ...]] = ("embedded",)


def with_prompts(state: State, prompts: Entries, **memory: object) -> State:
    """The state with these trainable prompts, and these entries of its memory."""
    return state._replace(params=state.params | {"prompts": prompts}, memory=state.memory | memory)


def mean_over_fakes(task: Task, name: str, first: int = 0) -> Float[np.ndarray, " width"]:
    """The mean of one input over a task's fakes: all, or the `first` so many in its manifest."""
    fakes = np.flatnonzero(task.labels)[: first or None]
    starts = range(0, len(fakes), READ_AT_ONCE)
    return np.concatenate([task.read(fakes[i : i + READ_AT_ONCE])[name] for i in starts]).mean(0)


def with_routing(output: Output, routing: Float[Array, "batch task"]) -> Output:
    """The output, with each utterance's weight on each task's prompt as an intermediate."""
    return output._replace(intermediates=output.intermediates | {"routing": routing})


def check_sizes(**sizes: int) -> None:
    """Refuses a setting that would make an empty or an enormous prompt."""
    for name, size in sizes.items():
        check_setting(name, size, positive=True, most=MAX_SIZE)


def fit_layers(task: Task, layers: int) -> int:
    """That many layers, or all if it is 0 or more than the backbone has."""
    depth = task.model.config.layers
    return min(layers or depth, depth)


def draw(rng: np.random.Generator, between: tuple[float, float], *shape: int) -> np.ndarray:
    """Uniform starting values."""
    return rng.uniform(*between, shape).astype(np.float32)


def filed(state: State, **slot: ArrayLike) -> Entries:
    """Entries of the memory that stack the finished tasks' slots, with one more slot in each."""
    return {name: np.stack([*state.memory.get(name, ()), part]) for name, part in slot.items()}


def all_slots(state: State, name: str, current: Array) -> Float[Array, "task ..."]:
    """The finished tasks' slots under a name in the memory, then the current one."""
    return jnp.stack([*state.memory.get(name, ()), current])


def nearest_key(
    queries: Float[ArrayLike, "batch width"], keys: Float[ArrayLike, "task width"]
) -> Int[Array, " batch"]:
    """For each query, the key with the highest cosine. The earliest wins a tie."""
    return cosine(jnp.asarray(queries)[:, None], jnp.asarray(keys)[None]).argmax(1)


def key_shares(batch: Batch, classes: KeyClasses) -> Float[Array, " batch"]:
    """Each utterance's weight in a mean over the classes that a task's key is fitted to."""
    counted = batch.labels if classes == "fakes" else jnp.ones(len(batch.labels))
    return counted / jnp.maximum(counted.sum(), 1)


def choose_slot(
    state: State,
    queries: Float[Array, "batch width"],
    own: Float[Array, "layer row width"],
    step: Step | None,
) -> tuple[Float[Array, "layer *batch row width"], Float[Array, "batch task"]]:
    """A prefix and the one-hot choice: `own` in training, else that of each query's nearest key.

    The current task's key is the prompt `key`. Earlier tasks' are in the memory, as `slot_keys`
    beside `slot_prefixes`.
    """
    keys = all_slots(state, "slot_keys", state.params["prompts"]["key"])
    if step is not None:
        return own, jax.nn.one_hot(jnp.full(len(queries), len(keys) - 1), len(keys))
    chosen = nearest_key(queries, keys)
    rows = all_slots(state, "slot_prefixes", own)[chosen].swapaxes(0, 1)
    return rows, jax.nn.one_hot(chosen, len(keys))
