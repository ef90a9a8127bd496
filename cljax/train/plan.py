"""Orderings as a prefix tree of trainings."""

import dataclasses
import itertools
import math
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cljax.errors import InputError

MAX_ORDERINGS = 5040
MAX_TRAININGS = 1_000_000
SAMPLED = "random:"
REFERENCES = SINGLE, JOINT = "single", "joint"
"""In place of a method: models trained on one task, and on several at once."""
START = "published"
"""The first task of a run that starts from a published detector, which has learned it already."""
Ordering = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Definition:
    """What a run stores of a method.

    Attributes:
        key: The name under which its trainings are stored.
        first_task: That of its first task, which several methods may share.
        base: With `base_first_task`, the same for the trainings that it is fitted on, if any.
        own_training: Whether it trains otherwise than the references, which then do not fit it.
        outdated: A part of it that an earlier release trained in a way that none does now.
        keeps_audio: Whether it keeps utterances of earlier tasks, or their features.
    """

    key: str
    first_task: str
    base: str | None = None
    base_first_task: str | None = None
    own_training: bool = False
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    outdated: str | None = None
    keeps_audio: bool = False


def settings_by_part(definition: Definition) -> dict[str, dict[str, Any]]:
    """The settings of each method that a stored one combines."""
    parts = re.sub(r"\([^()]*\)", "", definition.key).split("+")
    return dict(zip(parts, definition.settings.get("members", [definition.settings]), strict=False))


class Node(NamedTuple):
    """One training. It learns the last entry of `prefix`: a task, or several joined by +."""

    method: str
    prefix: Ordering
    seed: int

    @property
    def tasks(self) -> tuple[str, ...]:
        return tuple(self.prefix[-1].split("+"))

    @property
    def ordering(self) -> str:
        return "-".join(self.prefix)


class TaskSequence(NamedTuple):
    """One method on one ordering with one seed.

    Attributes:
        name: The method as results name it.
        key: The method of its nodes.
        first_key: The method of its first node, which several may share.
        base: The `key` and `first_key` of the trainings that its nodes are fitted on, if any.
    """

    name: str
    key: str
    first_key: str
    ordering: Ordering
    seed: int
    base: tuple[str, str] | None = None

    def borrowed(self) -> list[Node]:
        """The trainings of its base, in order."""
        return self._replace(key=self.base[0], first_key=self.base[1]).nodes() if self.base else []

    def nodes(self) -> list[Node]:
        """Its trainings, in order."""
        steps = range(len(self.ordering))
        keys = [self.key if step else self.first_key for step in steps]
        return [Node(keys[step], self.ordering[: step + 1], self.seed) for step in steps]


def parse_orderings(text: str, tasks: Sequence[str]) -> list[Ordering]:
    """Reads `all`, `random:N` or a list such as `1-2-3-4,4-3-2-1`. Empty is the tasks' order."""
    text = "".join(text.split())
    if text.lower().startswith(SAMPLED):
        return _sampled(text[len(SAMPLED) :], tasks)
    if text.lower() == "all":
        if math.factorial(len(tasks)) > MAX_ORDERINGS:
            raise InputError(
                f"{len(tasks)} tasks have over {MAX_ORDERINGS} orderings. Sample some, as in "
                f"`orderings={SAMPLED}20`, or list those you want."
            )
        return list(itertools.permutations(tasks))
    listed = [tuple(entry.split("-")) for entry in text.split(",") if entry] or [tuple(tasks)]
    for ordering in listed:
        if len(set(ordering)) < len(ordering) or not set(ordering) <= set(tasks):
            raise InputError(
                f"The ordering {'-'.join(ordering)} repeats a task or names one that is not "
                f"there. Arrange the tasks {', '.join(tasks)}, as in {'-'.join(tasks)}."
            )
    check_same_tasks(listed)
    return list(dict.fromkeys(listed))


def _sampled(count: str, tasks: Sequence[str]) -> list[Ordering]:
    """Distinct orderings, always the same, so that a larger count extends a run."""
    most = min(math.factorial(len(tasks)), MAX_ORDERINGS)
    if not (count.isdecimal() and len(count) < 10 and 1 <= int(count) <= most):
        raise InputError(f"`orderings={SAMPLED}{count}` needs a whole number from 1 to {most}.")
    # Python promises to keep the stream of `random()`, but not that of `shuffle`.
    generator, found = random.Random(0), dict[Ordering, None]()
    while len(found) < int(count):
        found[tuple(sorted(tasks, key=lambda _: generator.random()))] = None
    return list(found)


def check_same_tasks(orderings: Sequence[Ordering]) -> None:
    """Refuses orderings whose figures could not be averaged."""
    for other in orderings[1:]:
        if set(other) != set(orderings[0]):
            raise InputError(
                f"The orderings {'-'.join(orderings[0])} and {'-'.join(other)} hold different "
                "tasks, so they cannot be averaged. Give each its own `out=` folder."
            )


def sequences(
    name: str, method: Definition, orderings: Sequence[Ordering], seeds: int
) -> Iterator[TaskSequence]:
    """A method's sequences. `joint` has all tasks; with several orderings, each prefix's too."""
    if name == SINGLE:
        orderings = [(task,) for task in sorted(orderings[0])]
    elif name == JOINT:
        count = len(orderings[0])
        ends = range(2 if len(orderings) > 1 else max(count, 2), count + 1)
        unions = {tuple(sorted(ordering[:end])) for ordering in orderings for end in ends}
        orderings = [("+".join(union),) for union in sorted(unions, key=lambda u: (len(u), u))]
    base = (method.base, method.base_first_task or method.base) if method.base else None
    for ordering, seed in itertools.product(orderings, range(seeds)):
        yield TaskSequence(name, method.key, method.first_task, ordering, seed, base)


def check_size(trainings: int) -> None:
    """Refuses a sweep that no machine would finish."""
    if trainings > MAX_TRAININGS:
        raise InputError(
            f"The sweep has over {MAX_TRAININGS:,} trainings. Use fewer seeds or orderings."
        )


def prefix_tree(all_sequences: Iterable[TaskSequence]) -> dict[Node, Node | None]:
    """Each distinct training with the one it continues, shallowest first."""
    parents: dict[Node, Node | None] = {}
    for sequence in all_sequences:
        for nodes in (sequence.borrowed(), sequence.nodes()):
            parents.update(zip(nodes, [None, *nodes], strict=False))
        check_size(len(parents))
    return dict(sorted(parents.items(), key=lambda item: len(item[0].prefix)))


def share_out(nodes: Sequence[Node], cost: Callable[[Node], float], hosts: int) -> dict[Node, int]:
    """Gives each node a host, keeping together all that descend from one second task.

    Hosts then wait for each other only once, after the first tasks.
    """
    branches: dict[Node, list[Node]] = {}
    for node in nodes:
        branches.setdefault(node._replace(prefix=node.prefix[:2]), []).append(node)
    host_of = {}
    for depth in (1, 2):
        # Consecutive branches learn the same tasks, so that each host's calls stay wide.
        level = [branch for branch in branches if len(branch.prefix) == depth]
        level.sort(key=lambda branch: (branch.method, branch.prefix[::-1], branch.seed))
        costs = [max(sum(map(cost, branches[branch])), 1) for branch in level]
        total = sum(costs)
        for branch, own, reached in zip(level, costs, itertools.accumulate(costs), strict=True):
            host = int((reached - own / 2) * hosts / total)
            host_of.update(dict.fromkeys(branches[branch], host))
    return host_of


def whole_trees(nodes: Sequence[Node], host: int, hosts: int) -> list[Node]:
    """A host's share, when all that descend from one first task stay together."""
    roots = [node._replace(prefix=node.prefix[:1]) for node in nodes]
    mine = set(sorted(set(roots))[host::hosts])
    return [node for node, root in zip(nodes, roots, strict=True) if root in mine]
