"""Running a function of one lane on many lanes and devices."""

import dataclasses
import functools
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cljax.errors import InputError
from cljax.models.compute import on_cpu
from cljax.optim.paths import Tree
from cljax.train.crew import MOST_THREADS

LaneFunction = Callable[[Tree, Tree, Callable[[Tree], Tree]], Tree]
"""Takes the lane's own arguments, those common to all lanes, and a function that places a batch."""

CPU_POOL_BYTES = 2**27
# Pools and lanes are put together on the host, whose memory may be smaller than a device's.
ACCELERATOR_POOL_BYTES = 2**31
HOST_BYTES_FOR_LANES = 4e9
# A device holds pools for training, selection and testing, and must leave room for the lanes.
POOL_SHARE = 1 / 12
LANE_SHARE = 0.6
# A scheduler or a container may allow far less memory than the machine has.
SIDE_BY_SIDE_BYTES = 6e9


@dataclasses.dataclass(frozen=True)
class Hardware:
    """How to use the machine. These choices change results only through rounding.

    Attributes:
        lanes: The most trainings that a device takes at once. By default an accelerator takes
            as many as fit its memory, and a CPU one for each core.
        memory_gb: The memory to plan for on each device; by default, all of it.
        vectorise: Map a device's lanes with `vmap` (the default on accelerators) or in turn.
            By default a lone CPU device runs them in threads.
        split_batches: Give spare devices a part of each batch (the default on accelerators).
    """

    lanes: int | None = None
    memory_gb: float | None = None
    vectorise: bool | None = None
    split_batches: bool | None = None

    def memory_bytes(self) -> float:
        """The memory of one device."""
        if self.memory_gb is not None:
            return self.memory_gb * 1e9
        if on_cpu():
            return psutil.virtual_memory().total / jax.local_device_count()
        if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
            return limit
        raise InputError("This device does not report its memory. Give `memory_gb=`.")

    def shelf_bytes(self) -> float:
        """The host's memory for states and notes that siblings share."""
        most = CPU_POOL_BYTES if on_cpu() else HOST_BYTES_FOR_LANES
        return min(most, psutil.virtual_memory().available / 8)

    def pool_rows(self, row: Tree, largest_split: int, batch_size: int) -> int:
        """How many utterances go to a device at once."""
        # A CPU's pools do not follow its memory: their size sets the order of some sums.
        budget: float = CPU_POOL_BYTES
        if not on_cpu():
            budget = min(POOL_SHARE * self.memory_bytes(), ACCELERATOR_POOL_BYTES)
        batches = min(
            int(budget // (tree_bytes(row) * batch_size)), -(-largest_split // batch_size)
        )
        return max(batches, 1) * batch_size

    def lanes_per_device(
        self, lane_bytes: Callable[[], int], common_bytes: int, host_bytes: int = 1
    ) -> int:
        """How many lanes a device should take.

        Args:
            lane_bytes: Gives one lane's device memory. It is called only if that matters.
            common_bytes: The device memory that all lanes share.
            host_bytes: The part of one lane that is put together on the host.
        """
        if self.lanes == 1 or self._threaded or (self.lanes is None and on_cpu()):
            return 1
        fitting = int((LANE_SHARE * self.memory_bytes() - common_bytes) // max(lane_bytes(), 1))
        return max(min(fitting, self.lanes or int(HOST_BYTES_FOR_LANES // max(host_bytes, 1))), 1)

    def side_by_side(self, lane_bytes: Callable[[], int]) -> int:
        """How many calls run at once, each in a thread."""
        most = min(self.lanes or usable_cores(), MOST_THREADS)
        if not self._threaded or most == 1:
            return 1
        budget = LANE_SHARE * self.memory_bytes()
        if self.lanes is None and self.memory_gb is None:
            budget = min(budget, SIDE_BY_SIDE_BYTES)
        return max(min(most, int(budget // lane_bytes())), 1)

    @property
    def _threaded(self) -> bool:
        return on_cpu() and self.vectorise is None and jax.local_device_count() == 1

    @property
    def vectorised(self) -> bool:
        """Whether a device's lanes run at the same time."""
        return self.vectorise if self.vectorise is not None else not on_cpu()

    def layout(self, lanes: int, batch_size: int) -> "Layout":
        """Spreads lanes evenly over the local devices."""
        devices = jax.local_devices()
        per_device = -(-lanes // len(devices))
        used = -(-lanes // per_device)
        splits = self.split_batches if self.split_batches is not None else not on_cpu()
        spare = len(devices) // used if splits else 1
        parts = max(n for n in range(1, spare + 1) if batch_size % n == 0)
        mesh = Mesh(np.reshape(devices[: used * parts], (used, parts)), ("lane", "batch"))
        return Layout(mesh, per_device, self.vectorised)


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def on_one_device(lanes: int = 1) -> "Layout":
    """Vectorised lanes on the first local device."""
    return Layout(Mesh([jax.local_devices()[:1]], ("lane", "batch")), lanes, vectorise=lanes > 1)


def tree_bytes(tree: Tree) -> int:
    """The size of a tree of arrays, or of their shapes."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def compiler_options() -> dict[str, Any]:
    """XLA options for cljax's own programs. Setting them here leaves other programs alone."""
    if on_cpu():
        # The lower level compiles a fifth sooner, and the loops come out no slower.
        return {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 1}
    # Hosts compile different programs, so they must not wait for each other's autotuning.
    return {"xla_gpu_shard_autotuning": False} if jax.default_backend() == "gpu" else {}


def is_out_of_memory(error: BaseException) -> bool:
    """Whether XLA could not allocate a buffer."""
    reasons = ("RESOURCE_EXHAUSTED", "Out of memory")
    known = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    return known and any(reason in str(error) for reason in reasons)


@dataclasses.dataclass(frozen=True)
class Layout:
    """A placement of lanes on a mesh whose axes are `lane` and `batch`."""

    mesh: Mesh
    per_device: int
    vectorise: bool

    @property
    def width(self) -> int:
        """The number of lanes, including any padding."""
        return self.mesh.shape["lane"] * self.per_device

    @property
    def everywhere(self) -> NamedSharding:
        """The sharding of what all lanes share."""
        return NamedSharding(self.mesh, PartitionSpec())

    def padded(self, lanes: Sequence[Any]) -> list[Any]:
        """Fills the layout by repeating the last lane."""
        return [*lanes, *[lanes[-1]] * (self.width - len(lanes))]

    def stack(self, lanes: Sequence[Tree]) -> Tree:
        """Joins the lanes' trees along a new first axis, on their devices."""

        def join(*leaves: Any) -> np.ndarray:
            return np.stack(leaves) if len(leaves) > 1 else np.asarray(leaves[0])[None]

        stacked = jax.tree.map(join, *self.padded(lanes))
        return jax.device_put(stacked, NamedSharding(self.mesh, PartitionSpec("lane")))

    def stack_unequal(self, lanes: Sequence[Tree]) -> Tree:
        """As `stack`, but pads arrays with zeros to the largest, and makes no copy on the host."""
        each = [jax.tree.leaves(lane) for lane in self.padded(lanes)]
        kinds = tuple(
            ((self.per_device, *max(x.shape for x in alike)), alike[0].dtype)
            for alike in zip(*each, strict=True)
        )
        shards = []
        for (place, _), device in np.ndenumerate(self.mesh.devices):
            with jax.default_device(device):
                shard = jax.device_put(_zeros(kinds), device)
            for slot in range(self.per_device):
                leaves = jax.device_put(each[place * self.per_device + slot], device)
                shard = jax.block_until_ready(_write_lane(shard, leaves, slot))
            shards.append(shard)
        sharding = NamedSharding(self.mesh, PartitionSpec("lane"))
        joined = [
            jax.make_array_from_single_device_arrays((self.width, *shape[1:]), sharding, parts)
            for (shape, _), *parts in zip(kinds, *shards, strict=True)
        ]
        return jax.tree.unflatten(jax.tree.structure(lanes[0]), joined)

    @functools.cache  # noqa: B019 (there are few layouts, and their programs are worth keeping)
    def program(self, function: LaneFunction) -> Any:
        """The compiled function of stacked own arguments and of common ones."""
        by_lane = PartitionSpec("lane")

        def on_each_device(own: Tree, common: Tree) -> Tree:
            def one(lane: Tree) -> Tree:
                return function(lane, common, lambda batch: batch)

            if self.per_device == 1:
                return jax.tree.map(lambda x: x[None], one(jax.tree.map(lambda x: x[0], own)))
            return jax.vmap(one)(own) if self.vectorise else jax.lax.map(one, own)

        def with_split_batches(own: Tree, common: Tree) -> Tree:
            def spread(batch: Tree) -> Tree:
                sharding = NamedSharding(self.mesh, PartitionSpec("batch"))
                return jax.lax.with_sharding_constraint(batch, sharding)

            return jax.vmap(lambda lane: function(lane, common, spread), spmd_axis_name="lane")(own)

        mapped: Any = with_split_batches if self.mesh.shape["batch"] > 1 else on_each_device
        if self.mesh.shape["batch"] == 1 and self.mesh.size > 1:
            specs: Any = {"in_specs": (by_lane, PartitionSpec()), "out_specs": by_lane}
            mapped = jax.shard_map(mapped, mesh=self.mesh, check_vma=False, **specs)
        sharding = NamedSharding(self.mesh, by_lane)
        return jax.jit(mapped, out_shardings=sharding, compiler_options=compiler_options())


@functools.partial(jax.jit, static_argnums=0)
def _zeros(kinds: tuple[tuple[tuple[int, ...], np.dtype], ...]) -> list[jax.Array]:
    return [jax.numpy.zeros(shape, dtype) for shape, dtype in kinds]


@functools.partial(jax.jit, donate_argnums=0)
def _write_lane(stacked: list[jax.Array], leaves: list[jax.Array], slot: int) -> list[jax.Array]:
    return [
        jax.lax.dynamic_update_slice(all_, own[None], (slot, *[0] * own.ndim))
        for all_, own in zip(stacked, leaves, strict=True)
    ]


def unstack(stacked: Tree, lanes: int) -> list[Tree]:
    """Each lane's own tree, on the host."""
    on_host = jax.device_get(stacked)
    return [jax.tree.map(lambda x, i=i: np.asarray(x[i]), on_host) for i in range(lanes)]
