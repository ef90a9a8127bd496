"""The kinds of detector that a command can name."""

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

from cljax.errors import InputError
from cljax.systems import aasist, malrad, raw_aasist
from cljax.systems.base import Published, System
from cljax.weights.torch_file import read_tensors


class Scales(NamedTuple):
    """A system as it suits a few CPU cores, and as its paper has it. Only settings differ."""

    small: System
    paper: System


SYSTEMS = {
    "malrad": Scales(malrad.SMALL, malrad.PAPER),
    "aasist": Scales(aasist.SMALL, aasist.PAPER),
    "raw-aasist": Scales(raw_aasist.SMALL, raw_aasist.PAPER),
}
_BUILT_IN = tuple(SYSTEMS)


def register(name: str, system: System) -> None:
    """Makes a model available to every command, and to loading runs that used it.

    Args:
        name: What `model=` calls it.
        system: Such as `OnWaveforms(MyModule())` or `OnFrames(MyModule())`.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise ValueError(f"A model's name is lower-case letters, digits, - and _, not {name!r}.")
    if name in _BUILT_IN:
        raise ValueError(f"The name {name!r} is taken. Choose another.")
    if not isinstance(system, System) or isinstance(system.model, type):
        raise ValueError(f"Register {name!r} as in OnWaveforms(MyModule()), or with OnFrames.")
    SYSTEMS[name] = Scales(*[dataclasses.replace(system, name=name)] * 2)


def scales_of(name: str) -> Scales:
    """A registered system. Nothing is imported to find it, since a run folder may give the name."""
    if name not in SYSTEMS:
        raise InputError(
            f"There is no model {name!r}, only {', '.join(SYSTEMS)}. If it is your own, give "
            "`plugin=` the file that registers it."
        )
    return SYSTEMS[name]


def read_published(path: Path | str) -> Published:
    """The detector in a PyTorch checkpoint, read without PyTorch."""
    path = Path(path).expanduser()
    tensors = read_tensors(path)
    for scales in SYSTEMS.values():
        if found := scales.paper.published(path, tensors):
            return found
    raise InputError(
        f"{path} holds no model that cljax knows; its first tensor is {next(iter(tensors))}. "
        "Give a checkpoint of M-ALRAD, AASIST or AASIST-L."
    )
