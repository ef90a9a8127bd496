"""Sorting the lanes of one task into calls that are wide, fit the devices, and share programs."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import jax

from cljax.train.devices import Hardware, Layout, tree_bytes
from cljax.train.plan import Node
from cljax.train.step import Lane
from cljax.train.task import Snapshot

# A call is padded by up to this share of its lanes, if that saves compiling another width.
PADDING_SHARE = 1 / 8


class Ready(NamedTuple):
    """A training that can start, or go on from its snapshot."""

    node: Node
    lane: Lane
    snapshot: Snapshot | None


def lanes_that_fit(
    hardware: Hardware, lane: Lane, plain_bytes: Callable[[], int], common_bytes: int
) -> int:
    """How many lanes like this one a device takes.

    Args:
        plain_bytes: Gives a lane's device memory without its directions. Those skip the host,
            and so are on the device twice: alone, and stacked.
    """
    return hardware.lanes_per_device(
        lambda: plain_bytes() + 2 * tree_bytes(lane.directions),
        common_bytes,
        tree_bytes(lane.without_directions()),
    )


def threads_that_fit(
    hardware: Hardware, lane: Lane, plain_bytes: Callable[[], int], pool_bytes: int
) -> int:
    """How many calls of one such lane run side by side. Each may read a pool ahead."""
    return hardware.side_by_side(
        lambda: plain_bytes() + 2 * (tree_bytes(lane.directions) + pool_bytes)
    )


class Calls:
    """Forms a sweep's calls, and remembers what fitted.

    Args:
        lane_bytes: Plans a lane's device memory. That compiles, so it is asked once a shape.
        common_bytes: The device memory that all lanes share.
    """

    def __init__(
        self, hardware: Hardware, lane_bytes: Callable[[Lane], int], common_bytes: int
    ) -> None:
        self._hardware, self._lane_bytes, self._common_bytes = hardware, lane_bytes, common_bytes
        self._plain_bytes: dict[Hashable, int] = {}
        self._limits: dict[Hashable, int] = {}
        self._compiled: dict[Hashable, set[int]] = defaultdict(set)
        self.fewest_fitting: int | None = None

    def form(self, lanes: Iterable[Ready], count: int) -> Iterator[list[Ready]]:
        """Takes `count` lanes one by one, and hands over those of a shape once they fill a call."""
        filling: dict[Hashable, list[Ready]] = {}
        widths: dict[Hashable, int] = {}
        for number, ready in enumerate(lanes):
            key = self._kind(ready)
            width = self._width(ready.lane) if count > 1 else 1
            if len(filling.get(key, ())) >= width:
                yield filling.pop(key)
            # Directions are padded to the largest, which therefore sets the width.
            widths[key] = width = min(width, widths[key]) if key in filling else width
            if width > 1:
                device = jax.local_devices()[number % jax.local_device_count()]
                directions = jax.block_until_ready(jax.device_put(ready.lane.directions, device))
                ready = ready._replace(lane=ready.lane.with_notes(directions))
            filling.setdefault(key, []).append(ready)
            # Calls of equal width share one compilation.
            if len(filling[key]) >= count / math.ceil(count / width):
                yield filling.pop(key)
        yield from filling.values()

    def layout(self, call: list[Ready]) -> Layout:
        """Where a call's lanes go."""
        lane, count = call[0].lane, len(call)
        compiled = self._compiled[lane.shape()]
        most = min(self._width(ready.lane) for ready in call) if count > 1 else 1
        near = [n for n in compiled if count <= n <= min(count * (1 + PADDING_SHARE), most)]
        compiled.add(width := min(near, default=count))
        return self._hardware.layout(width, lane.schedule.batch_size)

    def side_by_side(self, lane: Lane, pool_bytes: int) -> int:
        """`threads_that_fit`, with the memory planned once for each shape."""
        plain_bytes = partial(self._without_directions, lane)
        return threads_that_fit(self._hardware, lane, plain_bytes, pool_bytes)

    def halve(self, call: list[Ready]) -> None:
        """Makes later calls of this shape half as wide as one that ran out of memory."""
        self._limits[call[0].lane.shape()] = len(call) // 2

    def _kind(self, ready: Ready) -> Hashable:
        # Lanes that run in turn gain nothing from padding, which would change their rounding.
        unpadded = () if self._hardware.vectorised else jax.tree.leaves(ready.lane.directions)
        epochs_done = len(ready.snapshot.history) if ready.snapshot else 0
        return ready.lane.shape(), tuple(map(len, unpadded)), epochs_done

    def _without_directions(self, lane: Lane) -> int:
        if (shape := lane.shape()) not in self._plain_bytes:
            self._plain_bytes[shape] = self._lane_bytes(lane) - tree_bytes(lane.directions)
        return self._plain_bytes[shape]

    def _width(self, lane: Lane) -> int:
        plain_bytes = partial(self._without_directions, lane)
        fitting = lanes_that_fit(self._hardware, lane, plain_bytes, self._common_bytes)
        self.fewest_fitting = min(fitting, self.fewest_fitting or fitting)
        width = fitting * jax.local_device_count()
        return min(width, self._limits.get(lane.shape(), width))
