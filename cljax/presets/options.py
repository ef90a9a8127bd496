"""What a sweep can be told. These are `cljax.sweep`'s keywords, and the commands' options."""

import dataclasses
import os
import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from cljax.errors import InputError

Listed = str | int | Sequence[str | int]
"""A list, or the same as text with commas."""
Methods = Any
"""Likewise, with strategies among the names."""


def joined(value: Listed) -> str:
    """A list as text with commas."""
    return str(value) if isinstance(value, str | int) else ",".join(map(str, value))


def numbers(name: str, value: Listed | None) -> tuple[int, ...] | None:
    """A list of whole numbers. An option that was not given stays None."""
    text = "" if value is None else joined(value)
    try:
        return tuple(int(number) for number in text.split(",") if number.strip()) or None
    except ValueError:
        raise InputError(f"Cannot read `{name}={text}`. Write whole numbers, as in 1,3.") from None


@dataclass(frozen=True, kw_only=True)
class MachineOptions:
    """How the machine is used."""

    precision: Literal["float32", "bfloat16"] | None = None
    """The large activations' type. By default a run's own; in a new one float32, or bfloat16 for
    the default recipe on an accelerator."""
    recompute: bool = False
    """Save memory by recomputing activations in the backward pass."""
    lanes: int | None = None
    """The most trainings on a device at once. By default as many as fit; on a CPU one for each
    core, up to eight."""
    memory_gb: float | None = None
    """The memory to plan for on each device. By default all of it."""
    cpu_devices: int | None = None
    """Treat the CPU as this many devices, each with its own lanes, in place of threads."""

    def __post_init__(self) -> None:
        import typeguard

        kinds = typing.get_type_hints(type(self))
        for name in (field.name for field in dataclasses.fields(self)):
            value = _plain(getattr(self, name), kinds[name])
            try:
                typeguard.check_type(value, kinds[name])
            except typeguard.TypeCheckError:
                raise InputError(
                    f"`{name}=` must be {_named(kinds[name])}, not {value!r}."
                ) from None
            object.__setattr__(self, name, value)


def _named(kind: Any) -> str:
    """A type, or a literal value, as a message gives it."""
    if typing.get_origin(kind) in (Literal, typing.Union, types.UnionType):
        return " or ".join(_named(x) for x in typing.get_args(kind) if x is not type(None))
    return getattr(kind, "__name__", repr(kind))


def _plain(value: Any, kind: Any) -> Any:
    """Python's own values for NumPy's, and a path for text where one is meant."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if typing.get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_plain(item, typing.get_args(kind)[0]) for item in items)
    if isinstance(value, list | tuple | range):
        return [_plain(item, None) for item in value]
    if isinstance(value, str | os.PathLike):
        is_path = Path in (kind, *typing.get_args(kind))
        return Path(value).expanduser() if is_path else os.fspath(value)
    return float(value) if type(value) is int and float in typing.get_args(kind) else value


@dataclass(frozen=True, kw_only=True)
class SweepOptions(MachineOptions):
    """What to train, and where to keep it."""

    preset: ClassVar[str]
    """The module of `cljax.presets` that makes an experiment of these options."""

    method: Methods = "naive"
    """Methods, as in naive,tsb+ewc or 'ewc(strength=10|100)'. `cljax methods` lists them."""
    orderings: Listed = ""
    """all, random:N, or a list such as 1-2-3-4,4-3-2-1. By default the tasks' own order."""
    seeds: int | None = None
    """How many seeds. By default the paper's number, or the preset's."""
    out: Path | None = None
    """The run folder, which the same command resumes. By default one under runs/."""
    scale: Literal["paper", "small"] | None = None
    """The model's size and schedule. By default the paper's on its corpus, else the small one."""
    seconds: float | None = None
    """How much of each recording is heard, in place of the scale's."""
    epochs: int | None = None
    """Epochs for each task, in place of the scale's."""
    batch_size: int | None = None
    """Utterances in a step, in place of the scale's."""
    learning_rate: float | None = None
    """The first epoch's rate, in place of the scale's."""
    keep_notes: bool = False
    """Keep what methods note of every task, such as GPM's large bases."""
    diagnose: bool = False
    """Also measure batch-norm drift, gradient overlap, GPM's ranks, sizes and inference time."""
    diagnose_sequences: int = 4
    """How many of each method's sequences, an ordering with a seed, the diagnostics look at."""
    snapshot_seconds: float = 60.0
    """The least time between checkpoints within a task."""

    def given(self) -> dict[str, Any]:
        """The options that have a value."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions(SweepOptions):
    """A paper's corpus and recipe."""

    data: Path | None = None
    """The corpus. Without it, a small preset runs on a built-in simulated corpus."""
    recipe: Literal["default", "published"] = "default"
    """published repeats the authors' program, faults included, for comparable figures."""

    @property
    def is_small(self) -> bool:
        return self.scale == "small" if self.scale else self.data is None

    def folder(self, name: str, simulated: bool) -> Path:
        """The one that is given, or one under runs/ whose name says what it holds."""
        tags = ["simulated"] * simulated + [self.recipe] * (self.recipe != "default")
        return self.out or Path("runs", "-".join([name, *tags]))


@dataclass(frozen=True, kw_only=True)
class BackboneOptions:
    """A frozen backbone, and how its results are kept."""

    backbone: str | None = None
    """A Hugging Face name or a folder. By default wav2vec2-base, or the paper's XLS-R 300M."""
    layers: int | None = None
    """Keep only this many of the backbone's first layers. By default 2, or all for the paper's."""
    lora: int | None = None
    """Also train low-rank updates of the backbone's attention, of this rank. By default none."""
    cache_precision: Literal["float16", "float32"] = "float16"
    """How the backbone's frames are stored."""
    cache_gb: float | None = None
    """The most disk for them. If they need more, only the current task's are kept."""


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """What a manifest cannot say itself."""

    genuine_label: Literal[0, 1] | None = None
    """Which digit means genuine, if the manifest's labels are 0 and 1."""
    root: Path | None = None
    """The folder at which the manifest's relative paths start. By default its own."""


@dataclass(frozen=True, kw_only=True)
class RemascOptions(BenchmarkOptions):
    """Trains M-ALRAD on ReMASC's environments or arrays in turn, and prints the tables."""

    preset = "remasc"

    tasks: Literal["environments", "devices", "cells"] = "environments"
    """What a task is: an environment, a microphone array, or one array in one environment."""
    device: Listed | None = None
    """The recording devices, 1 to 4, as in 2 or 2,4. By default 2 for environments, else all."""
    microphones: int | None = None
    """Use only the first so many of each array. By default all; 1 is the control without one."""
    environments: Listed | None = None
    """The environments to keep, as in 1,3,4. By default all."""
    orthogonality_weight: float | None = None
    """The weight of the beamformer's orthogonality term. Short runs need less than the paper's."""
    references: bool = True
    """Also train the single-task and joint models, against which transfer is measured."""


@dataclass(frozen=True, kw_only=True)
class RamiOptions(BackboneOptions, BenchmarkOptions):
    """Trains a head, and any prompts, on a frozen speech backbone, one deepfake task at a time."""

    preset = "rami"

    method: Methods = "rfprompt"
    """Methods, as in sequential,joint,'rfprompt(routing=uniform)'. `cljax methods` lists them."""
    protocol: Literal[1, 2, 3, 4, 5] = 5
    """Which protocol to take, if the data holds all five. 5 is RAMI."""
    data_root: Path | None = None
    """Where relative audio paths start. By default RFPROMPT_DATA_ROOT, or each CSV's folder."""
    speech: Path | None = None
    """A folder of clean speech for the simulated corpus, in place of the built-in voice."""
    distinct_fakes: int | None = None
    """Keep only this many training fakes in each task, and repeat them."""


@dataclass(frozen=True, kw_only=True)
class OwnOptions(BackboneOptions, SweepOptions, TableOptions):
    """Trains on the tasks of your own recordings one after another, and prints the tables."""

    preset = "own"

    manifests: tuple[Path, ...]
    method: Methods = ""
    """Methods, as in naive,lda or 'ewc(strength=10|100)'. `cljax methods` lists them. By default
    lda, which does not forget, or naive if another option is about training a network."""
    test_on: tuple[Path, ...] = ()
    """Manifests or public corpora that are scored as unseen tasks, and never learned."""
    task_column: str | None = None
    """The column that names the tasks, such as attack. By default task, if there is one."""
    model: str | None = None
    """malrad, aasist, raw-aasist or your own. By default malrad, the beamformer, if every file has
    several channels, and else aasist."""
    start_from: Path | None = None
    """A published detector's checkpoint, such as AASIST.pth, as the first task."""
    microphones: int | None = None
    """The channels that a model for arrays takes. By default the most that a file has."""
    augment: Listed | None = None
    """none, or some of crop,room,noise,rawboost,band,codec. By default all, or crop,noise for a
    model for arrays."""
    views: int | None = None
    """How many versions of each training utterance are cached, itself included. By default 4."""
    references: bool = True
    """Also train the single-task and joint networks, against which transfer is measured. The
    default lda has no use for them."""


PRESETS: dict[str, type[SweepOptions]] = {
    "remasc": RemascOptions,
    "rami": RamiOptions,
    "run": OwnOptions,
}
