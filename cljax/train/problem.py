"""What a sweep trains: a model, and utterances in tasks."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Int

from cljax.errors import InputError
from cljax.models.compute import Compute, on_cpu
from cljax.models.layer_inputs import apply_watching_inputs
from cljax.models.output import Output
from cljax.optim.paths import Tree
from cljax.strategies.base import Entries, State, Step
from cljax.train.plan import START, Node

Rows = Int[np.ndarray, " row"]


@partial(jax.tree_util.register_dataclass, data_fields=["constants"], meta_fields=["module"])
@dataclasses.dataclass(frozen=True)
class Network:
    """A Linen module as a forward pass over `State`.

    Attributes:
        constants: Keyword arguments of the module that all lanes share and no run stores.
    """

    module: nn.Module
    constants: Entries = dataclasses.field(default_factory=dict)

    def __call__(
        self, state: State, inputs: Tree, step: Step | None, **parts: Any
    ) -> tuple[Output, Tree]:
        if parts.pop("fixed_features", False):
            features = self.module.fixed_features(inputs)
            no_logits = jnp.zeros((len(features), 2))
            return Output(no_logits, {}, {"fixed_features": features}), state.batch_stats
        variables = {"params": state.params, "batch_stats": state.batch_stats}
        if parts.pop("watch_inputs", False):
            parts |= self.constants | {"train": False}
            return apply_watching_inputs(self.module, variables, inputs, **parts), state.batch_stats
        apply: Any = partial(self.module.apply, variables, inputs, **self.constants, **parts)
        if step is None:
            return apply(train=False), state.batch_stats
        # Flax takes any other stream from `params`.
        rngs = dict.fromkeys(("dropout", "params"), step.key)
        output, updated = apply(train=True, rngs=rngs, mutable=["batch_stats"])
        return output, updated.get("batch_stats", {})

    def initialise(self, seed: int, row: Tree) -> State:
        """The untrained state of a seed, for inputs whose rows are shaped like `row`."""
        one = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), row)
        variables = jax.device_get(_initialise(self, seed, one))
        if others := sorted(variables.keys() - {"params", "batch_stats"}):
            raise InputError(
                f"The model has variables in the collection {others[0]!r}, which a run would lose. "
                "Keep them in params or batch_stats, or make them constants."
            )
        return State(variables["params"], variables.get("batch_stats", {}), {}, {}, {})

    @property
    def stores_16_bits(self) -> bool:
        """Whether its activations wait in memory in 16 bits."""
        compute = getattr(self.module, "compute", None)
        return isinstance(compute, Compute) and compute.precision == "bfloat16" and not on_cpu()

    def uses(self, path: str) -> bool:
        """False for a parameter that only exists to match a checkpoint."""
        return not getattr(self.module, "is_unused", lambda path: False)(path)


# It runs once for each seed, so compiling it well costs more than it saves.
@partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
def _initialise(network: Network, seed: int, inputs: Tree) -> Tree:
    return network.module.init(jax.random.key(seed), inputs, train=False, **network.constants)


class Source(Protocol):
    """The model's inputs for the rows of a corpus. `names` are a strategy's `inputs`.

    One that has several `views` of each training row gives view v of row r as row r + v * rows.
    """

    def row(self, names: tuple[str, ...]) -> Tree:
        """The shapes and types of one utterance's inputs."""

    def read(self, rows: Rows, names: tuple[str, ...]) -> Tree:
        """The inputs of some rows, stacked."""

    def hold(self, tasks: Sequence[str], names: tuple[str, ...]) -> None:
        """Announces that these tasks are about to be read many times."""


@dataclasses.dataclass(frozen=True, eq=False)
class ArraySource:
    """Inputs that are one array, or one memory map, with a row for each utterance.

    Attributes:
        take: Reads rows in place of indexing, which would keep a map's pages in memory.
    """

    array: Any
    take: Callable[[Rows], np.ndarray] | None = None
    views: int = 1

    def row(self, names: tuple[str, ...]) -> Tree:
        return jax.ShapeDtypeStruct(self.array.shape[1:], self.array.dtype)

    def read(self, rows: Rows, names: tuple[str, ...]) -> Tree:
        return self.take(rows) if self.take else np.asarray(self.array[rows])

    def hold(self, tasks: Sequence[str], names: tuple[str, ...]) -> None:
        pass


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Some utterances. `read` takes positions in `labels`, and further ones for further views."""

    labels: Int[np.ndarray, " utterance"]
    read: Callable[[Rows], Tree]
    views: int = 1

    def __len__(self) -> int:
        return len(self.labels)

    def in_epoch(self, epoch: int) -> "Split":
        """One view of each utterance. Views take turns, from a start that ignores the label."""
        turns = (np.random.default_rng(0).integers(self.views, size=len(self)) + epoch) % self.views
        return Split(self.labels, lambda at: self.read(at + turns[at] * len(self)))

    def every_view(self) -> "Split":
        """Each view as an utterance of its own."""
        return Split(np.tile(self.labels, self.views), self.read)


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """A model and its data.

    Attributes:
        table: A corpus's table. A `repeats` column says how often an epoch uses each row.
        selection: The split on which each task's best epoch is chosen.
        start: A published detector, in place of random weights.
    """

    network: Network
    table: pd.DataFrame
    source: Source
    selection: str = "dev"
    start: State | None = None

    def is_given(self, node: Node) -> bool:
        """Whether the published detector is this training's result."""
        return self.start is not None and node.prefix == (START,)

    def rows(self, split: str, tasks: Sequence[str] | None = None) -> Rows:
        """The table's rows in a split of some tasks, or of all."""
        chosen = self.table["split"] == split
        if tasks is not None:
            chosen &= self.table["task"].isin(tasks)
        rows = np.flatnonzero(chosen)
        if "repeats" in self.table:
            # Copies go last, so that the first rows are still the manifest's first.
            return np.append(rows, np.repeat(rows, self.table["repeats"].to_numpy()[rows] - 1))
        return rows

    def split(self, split: str, tasks: Sequence[str] | None, names: tuple[str, ...]) -> Split:
        """The labels and inputs of those rows."""
        rows = self.rows(split, tasks)
        labels = self.table["label"].to_numpy()[rows].astype(np.int32)
        views = getattr(self.source, "views", 1) if split == "train" else 1
        rows = (rows[None] + len(self.table) * np.arange(views)[:, None]).ravel()
        return Split(labels, lambda positions: self.source.read(rows[positions], names), views)
