"""What every preset does with the options that all share."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from cljax.errors import InputError
from cljax.models.compute import Compute, on_cpu
from cljax.presets.options import MachineOptions, SweepOptions, joined
from cljax.strategies import Strategy
from cljax.sweeps.experiment import Experiment, Setup
from cljax.sweeps.folder import stored_spec
from cljax.systems import System
from cljax.systems.base import MethodDefaults
from cljax.train.devices import Hardware
from cljax.train.methods import spelled

MIN_SECONDS, MAX_SECONDS = 0.5, 30.0


class Placed(NamedTuple):
    """An experiment, and the run folder that it goes to."""

    experiment: Experiment
    folder: Path


def hardware_of(options: MachineOptions) -> Hardware:
    """The placement that the options ask for."""
    for name in ("lanes", "memory_gb"):
        if getattr(options, name) is not None and not getattr(options, name) > 0:
            raise InputError(f"`{name}=` must be above 0.")
    return Hardware(options.lanes, options.memory_gb)


def compute_of(options: MachineOptions, system: System, folder: Path | None = None) -> Compute:
    """Unless told otherwise, a run keeps the precision that it began with, on whatever device."""
    halved = getattr(options, "recipe", "default") == "default" and not on_cpu()
    usual = "bfloat16" if halved and "bfloat16" in system.precisions else "float32"
    stored = stored_spec(folder) if folder else None
    precision: Any = options.precision or (stored.settings["precision"] if stored else usual)
    if options.precision and precision not in system.precisions:
        raise InputError(f"The model {system.name} sets its own precision. Leave `precision=` out.")
    return Compute(precision, recompute=options.recompute)


def adjusted[Kind: System](system: Kind, options: SweepOptions, folder: Path) -> Kind:
    """The system with the options' changes."""
    given, heard = options.given(), system.preprocessing
    if options.seconds is not None:
        if not MIN_SECONDS <= options.seconds <= MAX_SECONDS:
            raise InputError(f"`seconds=` must be from {MIN_SECONDS:g} to {MAX_SECONDS:g}.")
        heard = dataclasses.replace(heard, samples=round(options.seconds * heard.sample_rate_hz))
    changes = {name: given[name] for name in given.keys() & vars(system.schedule)}
    return dataclasses.replace(
        system.adjusted(**given),
        preprocessing=heard,
        schedule=dataclasses.replace(system.schedule, **changes),
        compute=compute_of(options, system, folder),
    )


def method_names(methods: Any, defaults: MethodDefaults) -> str:
    """Names and strategies as one list of names."""
    entries = methods if isinstance(methods, list | tuple) else [methods]
    if odd := [entry for entry in entries if not isinstance(entry, str | Strategy)]:
        raise InputError(f"`method=` takes names, and strategies such as EWC(), not {odd[0]!r}.")
    return ",".join(x if isinstance(x, str) else spelled(x, defaults) for x in entries)


def experiment_of(options: SweepOptions, setup: Setup, seeds: int, references: bool) -> Experiment:
    """What the options ask of a set-up, whose preset gives this many seeds."""
    methods = method_names(options.method, setup.method_defaults)
    seeds = seeds if options.seeds is None else options.seeds
    return Experiment(setup, methods, joined(options.orderings), seeds, references)
