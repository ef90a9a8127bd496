"""A bank of experts: the first whole, and each later one as what it changed."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from cljax.optim.paths import by_path, replace_paths
from cljax.strategies.base import Entries, State

Expert = Entries
"""By path, such as `params/output/kernel`: an array, or the `left` and `right` factors of its
difference from the first expert's."""


def _variables(state: State) -> Entries:
    return {"params": state.params, "batch_stats": state.batch_stats}


def snapshot(state: State, changed: Callable[[str], bool]) -> Expert:
    """The parameters and batch statistics that could change."""
    leaves = by_path(_variables(state))
    return {path: leaf for path, leaf in leaves.items() if changed(path.partition("/")[2])}


def compress(expert: Expert, first: Expert, rank: int) -> Expert:
    """Keeps the best approximation of each kernel's change at a rank, where that is smaller."""

    def factors(path: str, leaf: np.ndarray) -> np.ndarray | Entries:
        change = (leaf - first[path]).reshape(-1, leaf.shape[-1])
        if rank * sum(change.shape) >= change.size:
            return leaf
        left, sizes, right = np.linalg.svd(change, full_matrices=False)
        return {"left": left[:, :rank] * sizes[:rank], "right": right[:rank]}

    return {path: factors(path, leaf) for path, leaf in expert.items()}


def selector(state: State, experts: Sequence[Expert]) -> Callable[[Int[Array, ""] | int], State]:
    """A function from an expert's number, which may be traced, to the state with its weights."""
    first = experts[0]

    def whole(expert: Expert, path: str) -> Array:
        kept = (first | expert)[path]
        if isinstance(kept, dict):
            change = jnp.matmul(kept["left"], kept["right"], precision="highest")
            return first[path] + change.reshape(first[path].shape)
        return kept

    changing = sorted({path for expert in experts[1:] for path in expert})
    bank = {path: jnp.stack([whole(expert, path) for expert in experts]) for path in changing}

    def select(number: Array | int) -> State:
        own = first | {path: stacked[number] for path, stacked in bank.items()}
        return state._replace(**replace_paths(_variables(state), own))

    return select
