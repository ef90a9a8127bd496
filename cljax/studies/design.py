"""What a study is: rows to train, in groups that each have a reference row."""

import dataclasses
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from cljax.errors import InputError
from cljax.sweeps.experiment import Experiment, Setup
from cljax.systems import OnFrames

RFPROMPT = "rfprompt"


class Conditions(NamedTuple):
    """What differs between the run folders of one corpus. Rows that agree in it share one."""

    protocol: int
    backbone: str
    distinct_fakes: int | None

    @property
    def folder_name(self) -> str:
        budget = "" if self.distinct_fakes is None else f"-{self.distinct_fakes}-fakes"
        return f"{PurePath(self.backbone).name}-protocol-{self.protocol}{budget}"


@dataclasses.dataclass(frozen=True)
class Row:
    """One method under some conditions.

    Attributes:
        method: As results name it.
        group: Rows of a group are tested against its reference.
        position: Its place on a figure's horizontal axis.
    """

    label: str
    method: str
    conditions: Conditions
    group: str = ""
    is_reference: bool = False
    position: int = 0


@dataclasses.dataclass(frozen=True)
class Design:
    """A study's rows, and how to show them.

    Attributes:
        headings: Of the groups, if there are any, and of the rows' labels.
        note: What the reader must know, such as that a grid is not the paper's.
        axis: The name of the rows' positions, if they make a figure.
        is_grid: Whether each group's rows are settings of one method, to choose from on dev data.
    """

    title: str
    headings: tuple[str, ...]
    rows: Sequence[Row]
    note: str = ""
    metrics: tuple[str, ...] = ("ae", "pooled", "af")
    axis: str = ""
    is_grid: bool = False

    def methods_by_run(self) -> dict[Conditions, list[str]]:
        """What to train in each run folder."""
        runs: dict[Conditions, dict[str, None]] = {}
        for row in self.rows:
            runs.setdefault(row.conditions, {})[row.method] = None
        return {conditions: list(methods) for conditions, methods in runs.items()}


@dataclasses.dataclass(frozen=True)
class Request:
    """What a user asks of a study.

    Attributes:
        setup: Under `conditions`, from which a study varies one thing.
        added: A list of methods to set beside the study's own.
        left_out: A list of the study's methods not to train.
        grid: Values in place of the study's own.
        backbones: In place of the study's own.
    """

    setup: Setup
    conditions: Conditions
    added: str = ""
    left_out: str = ""
    grid: tuple[int, ...] = ()
    backbones: tuple[str, ...] = ()

    @property
    def system(self) -> OnFrames:
        assert isinstance(self.setup.system, OnFrames)
        return self.setup.system

    def methods(self, own: dict[str, str], reference: str = RFPROMPT) -> dict[str, str]:
        """The label of each method to compare, given the study's own."""
        left_out, optional = self._names(self.left_out), [name for name in own if name != reference]
        if unknown := [name for name in left_out if name not in optional]:
            raise InputError(
                f"Cannot leave out {', '.join(unknown)}. This study can do without "
                f"{', '.join(optional) or 'none of its methods'}."
            )
        added = {name: name for name in self._names(self.added) if name not in own}
        if "single" in added:
            raise InputError("single is a model for each task, so it has no row. Leave it out.")
        return {name: label for name, label in own.items() if name not in left_out} | added

    def _names(self, text: str) -> list[str]:
        return [method.name for method in self.setup.methods(text)] if text else []


Experiments = dict[Conditions, Experiment]
