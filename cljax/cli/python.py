"""The training commands as one Python function."""

import dataclasses
import difflib
import importlib
import os
import typing
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal

import numpy as np

from cljax.errors import InputError
from cljax.runs.load import Run, load_run

Command = Literal["remasc", "rami", "run"]


def sweep(command: Command, out: Path | str, **options: Any) -> Run:
    """Does what a training command does, and opens the run.

    Like the command, it resumes and extends a run, prints the report, and turns on JAX's
    persistent compilation cache if none is set.

    Args:
        command: `remasc`, `rami`, or `run` for your own recordings, whose `manifests` is an option.
        out: The run folder.
        options: The command's flags, with `_` for `-`. What a flag takes as a list with commas
            may be a Python list.
    """
    if command not in typing.get_args(Command):
        raise InputError(f"Cannot sweep {command!r}. Give {' or '.join(typing.get_args(Command))}.")
    module = importlib.import_module(f"cljax.cli.{command}")
    kinds = {n: k for n, k in typing.get_type_hints(module.Options).items() if k is not NoneType}
    del kinds["dry_run"]  # It would leave no run to open.
    given = {}
    for name, value in (options | {"out": out}).items():
        if name not in kinds:
            guess = "".join(
                f" Did you mean {n}?" for n in difflib.get_close_matches(name, kinds, 1)
            )
            raise InputError(f"{command} has no option {name}.{guess} It takes {', '.join(kinds)}.")
        given[name] = _as_kind(name, value, kinds[name])
    for field in dataclasses.fields(module.Options):
        if field.default is field.default_factory and field.name not in given:
            raise InputError(f"{command} needs the option {field.name}.")
    module.run(module.Options(**given))
    return load_run(out)


def _as_kind(name: str, value: Any, kind: Any) -> Any:
    """The value as the command line would have parsed it."""
    if typing.get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_as_kind(name, item, typing.get_args(kind)[0]) for item in items)
    is_union = typing.get_origin(kind) in (typing.Union, UnionType)
    kinds = typing.get_args(kind) if is_union else (kind,)
    choices = [c for k in kinds if typing.get_origin(k) is Literal for c in typing.get_args(k)]
    value = value.item() if isinstance(value, np.generic) else value
    if Path in kinds and isinstance(value, str | os.PathLike):
        return Path(value).expanduser()
    if str in kinds and isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if str in kinds and isinstance(value, int | os.PathLike):
        return str(value)
    if float in kinds and type(value) is int:
        return float(value)
    if type(value) in kinds or value in choices:
        return value
    wanted = [*map(repr, choices)] or [k.__name__ for k in kinds if k is not NoneType]
    raise InputError(f"The option {name} must be {' or '.join(wanted)}, not {value!r}.")
