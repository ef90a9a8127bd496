"""A run's tasks under the names that its user wrote, rather than the keys in its files."""

from collections.abc import Sequence

import pandas as pd

from cljax.data.task_names import orderings_in_keys
from cljax.runs.results import POOLED
from cljax.runs.spec import RunSpec
from cljax.train.plan import JOINT

Prefix = str | Sequence[str]
"""The tasks learned so far, as in `"2-1"` or `["2", "1"]`."""


class TaskNames:
    """Translates both ways. A benchmark's tasks are written as their keys, so they stay."""

    def __init__(self, spec: RunSpec) -> None:
        titles = spec.task_titles if spec.own_data else {}
        self._titles = {key: key if title == POOLED else title for key, title in titles.items()}
        for sequence in spec.sequences if titles else ():
            if sequence.name == JOINT:
                (union,) = sequence.ordering
                self._titles[union] = "+".join(self._titles.get(k, k) for k in union.split("+"))
        # Without the spaces, two orderings of names with hyphens could read alike.
        self._joint = " - " if any("-" in title for title in titles.values()) else "-"

    def shown(self, ordering: str) -> str:
        """A task's key, or an ordering of them, in the user's words."""
        return self._joint.join(self._titles.get(key, key) for key in ordering.split("-"))

    def shown_in(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table with its tasks, prefixes and orderings in the user's words."""
        columns = table.filter(["task", "prefix", "ordering"] if self._titles else [])
        shown = {n: x.map({key: self.shown(key) for key in x.unique()}) for n, x in columns.items()}
        return table.assign(**shown)

    def keys(self, prefix: Prefix) -> tuple[str, ...]:
        """The keys of tasks that are given by their names, their keys or both."""
        if not isinstance(prefix, list | tuple):
            return tuple(orderings_in_keys(str(prefix), self._titles).split("-"))
        by_title = {title: key for key, title in self._titles.items()}
        return tuple(by_title.get(str(name), str(name)) for name in prefix)
