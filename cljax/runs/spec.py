"""What a run is, and what was asked of it. Nothing else reads or writes `config.json`."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from cljax.errors import InputError, raise_problems
from cljax.runs.former import FORMAT_VERSION, changed_methods, upgrade
from cljax.train.plan import (
    JOINT,
    SINGLE,
    START,
    Definition,
    TaskSequence,
    check_same_tasks,
    sequences,
)
from cljax.version import versions

CONFIG_FILE = "config.json"
Recipe = Literal["default", "published"]
_FINGERPRINTS = {
    "data_fingerprint": "the data differs: other audio, labels, tasks or splits",
    "backbone_fingerprint": "its features and checkpoints were made with another backbone",
    "started_from": "it started from other weights",
}
_KIND = (
    *("system", "benchmark", "own_data", "simulated", "recipe", "selection"),
    *("tasks", "unseen_tasks", "settings"),
)
COMPARABLE = (*_KIND, *_FINGERPRINTS)
"""What runs must share for one report to hold them."""


@dataclasses.dataclass(frozen=True)
class Request:
    """What one command asked for."""

    methods: Sequence[str]
    orderings: Sequence[str]
    seeds: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSpec:
    """A run's description. Without arguments it stands for results of unknown origin.

    Attributes:
        system: The registered name of its kind of detector.
        benchmark: The paper's preset that it follows; None for a user's own recordings.
        selection: The split on which each task's best epoch is chosen.
        unseen_tasks: Those that are scored after every step and never learned.
        split_counts: As `Corpus.split_counts`. Runs of earlier releases have none.
        pool: Whether a benchmark's utterances were `given`, or drawn and so `ours`.
        settings: The system's and the preset's, by group.
        about: What is only recorded, since files may move.
        started_from: A digest of the published detector that is its first task.
        updated_from: The training of another run that it went on from.
        remarks: What its user should know of the data.
        shared_speakers: How many test speakers are also trained on.
    """

    system: str | None = None
    benchmark: str | None = None
    own_data: bool = False
    simulated: bool = False
    recipe: Recipe = "default"
    selection: Literal["dev", "test"] = "dev"
    tasks: Sequence[str] = ()
    unseen_tasks: Sequence[str] = ()
    task_titles: Mapping[str, str] = field(default_factory=dict)
    split_counts: Mapping[str, Mapping[str, Sequence[int]]] = field(default_factory=dict)
    pool: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    about: Mapping[str, Any] = field(default_factory=dict)
    data_fingerprint: str | None = None
    backbone_fingerprint: str | None = None
    started_from: str | None = None
    updated_from: Mapping[str, Any] | None = None
    method_definitions: Mapping[str, Definition] = field(default_factory=dict)
    requests: Sequence[Request] = ()
    remarks: Sequence[str] = ()
    shared_speakers: int = 0
    versions: Mapping[str, str] = field(default_factory=dict)

    @property
    def methods(self) -> list[str]:
        return list(self.method_definitions)

    @property
    def orderings(self) -> list[str]:
        return list(dict.fromkeys(name for asked in self.requests for name in asked.orderings))

    @property
    def starts_unheard(self) -> bool:
        """Whether its first task is a published detector, with no recordings to go with it."""
        return self.started_from is not None and START not in self.tasks

    @property
    def kept_audio(self) -> str:
        """Says which of its methods keep audio, without their settings. Empty if none does."""
        keeping = (name for name, x in self.method_definitions.items() if x.keeps_audio)
        names = list(dict.fromkeys(re.sub(r"\([^()]*\)", "", name) for name in keeping))
        if len(names) > 1:
            return f"{', '.join(names[:-1])} and {names[-1]} keep audio"
        return f"{names[0]} keeps audio" if names else ""

    @cached_property
    def sequences(self) -> list[TaskSequence]:
        """Every sequence that some command has asked for."""
        found: dict[TaskSequence, None] = {}
        for asked in self.requests:
            orderings = [tuple(ordering.split("-")) for ordering in asked.orderings]
            for name in asked.methods:
                skipped = self.starts_unheard and name in (SINGLE, JOINT)
                own, definition = [o[skipped:] for o in orderings], self.method_definitions[name]
                found.update(dict.fromkeys(sequences(name, definition, own, asked.seeds)))
        return list(found)

    def as_dict(self) -> dict[str, Any]:
        """The content of `config.json`."""
        seeds = max((asked.seeds for asked in self.requests), default=0)
        summary = {"methods": self.methods, "orderings": self.orderings, "seeds": seeds}
        content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self), **summary}
        return json.loads(json.dumps(content))

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> Self:
        known = {x.name: config[x.name] for x in dataclasses.fields(cls) if x.name in config}
        definitions = config.get("method_definitions", {})
        known["method_definitions"] = {name: Definition(**x) for name, x in definitions.items()}
        known["requests"] = [Request(**asked) for asked in config.get("requests", ())]
        return cls(**known)

    def differences(self, other: "RunSpec", names: Sequence[str]) -> Iterator[tuple[str, Any, Any]]:
        """Each setting under those names that is not the same, with its two values."""
        ours, theirs = (_flat(spec.as_dict(), names) for spec in (self, other))
        for path in sorted(ours | theirs):
            if ours.get(path) != theirs.get(path):
                yield path, ours.get(path), theirs.get(path)


def _flat(config: Mapping[str, Any], names: Sequence[str]) -> dict[Any, Any]:
    return pd.json_normalize({name: config[name] for name in names}, sep="/").to_dict("records")[0]


def read_spec(folder: Path) -> RunSpec | None:
    """A run's description, or None if the folder has no `config.json` or another program's."""
    path = folder / CONFIG_FILE
    try:
        config = json.loads(path.read_bytes())
        if not isinstance(config, dict) or "format_version" not in config:
            return None
        if (version := config["format_version"]) in range(1, FORMAT_VERSION + 1):
            return RunSpec.from_dict(upgrade(config))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Restore the file or move it.") from error
    raise InputError(
        f"{path} has format version {version!r}, and this cljax reads versions up to "
        f"{FORMAT_VERSION}. Upgrade cljax."
    )


def extended(folder: Path, wanted: RunSpec) -> RunSpec:
    """The description of the run in a folder, once it also holds what is wanted.

    Raises:
        InputError: Naming each setting that differs from the stored one. A fingerprint that is
            not known yet differs from none.
    """
    wanted, stored = RunSpec.from_dict(wanted.as_dict()), read_spec(folder)
    if stored is None:
        return dataclasses.replace(wanted, versions=versions("jax", "flax", "optax"))
    old, new = dict(stored.method_definitions), wanted.method_definitions
    for name in old.keys() & new.keys():  # It is no setting, and earlier releases did not store it.
        old[name] = dataclasses.replace(old[name], keeps_audio=new[name].keeps_audio)
    raise_problems(
        f"{folder} was begun when these methods trained otherwise, and its results would not be "
        "comparable with new ones. Leave them out, or use another `out=` folder:",
        changed_methods(old.values(), new.values()),
    )
    names = [*_KIND, "task_titles", "pool", "started_from", "updated_from"]
    names += ["data_fingerprint", "backbone_fingerprint"] * bool(wanted.data_fingerprint)
    before = dataclasses.replace(stored, method_definitions={**new, **old})
    after = dataclasses.replace(wanted, method_definitions={**old, **new})
    raise_problems(
        f"{folder} holds a run with other settings. Use the same ones, or another `out=` folder:",
        [
            _FINGERPRINTS.get(path, f"{path.removeprefix('settings/')} was {was}, and is now {now}")
            for path, was, now in before.differences(after, [*names, "method_definitions"])
        ],
    )
    check_same_tasks([tuple(name.split("-")) for name in stored.orderings + wanted.orderings])
    requests = [*stored.requests, *(x for x in wanted.requests if x not in stored.requests)]
    return dataclasses.replace(stored, method_definitions={**old, **new}, requests=requests)
