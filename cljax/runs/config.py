"""A run's `config.json`: what it is, what was asked of it, and what may still change."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cljax.errors import raise_problems
from cljax.optim.paths import by_path
from cljax.runs.former import changed_methods
from cljax.runs.results import FORMAT_VERSION
from cljax.train.methods import Method
from cljax.train.plan import Course, Ordering, check_same_tasks, courses
from cljax.version import versions

Config = dict[str, Any]
_FINGERPRINTS = {
    "data_fingerprint": "the data differs: other audio, labels, tasks or splits",
    "backbone_fingerprint": "its features and checkpoints were made with another backbone",
}


def describe_request(
    methods: Sequence[Method], orderings: Sequence[Ordering], seeds: int
) -> Config:
    """The part of a configuration that later commands may extend."""
    asked = {
        "methods": [method.name for method in methods],
        "orderings": ["-".join(ordering) for ordering in orderings],
        "seeds": seeds,
    }
    definitions = {method.name: method.describe() for method in methods}
    return asked | {"method_definitions": definitions, "requests": [asked]}


def extend(folder: Path, stored: Config | None, identity: Config, request: Config) -> Config:
    """The configuration of a run once it also holds a request.

    Args:
        folder: For messages.
        stored: The run's configuration so far, if it has one.
        identity: What must be as it was: the benchmark, the data and the settings. Its `about`
            is only recorded, since files may move.
        request: From `describe_request`.

    Raises:
        InputError: Naming each setting that differs from the stored one.
    """
    identity, request = json.loads(json.dumps([identity, request]))
    if stored is None:
        software = versions("jax", "flax", "optax")
        return {"format_version": FORMAT_VERSION, **identity, **request, "versions": software}

    identity.pop("about", None)
    old_methods, new_methods = stored["method_definitions"], request["method_definitions"]
    raise_problems(
        f"{folder} was begun when these methods trained otherwise, and its results would not be "
        "comparable with new ones. Leave them out, or use another --out folder:",
        changed_methods(old_methods.values(), new_methods.values()),
    )
    both = old_methods.keys() & new_methods.keys()
    before = {key: stored.get(key) for key in identity} | {name: old_methods[name] for name in both}
    raise_problems(
        f"{folder} holds a run with other settings. Use the same ones, or another --out folder:",
        list(_differences(before, identity | {name: new_methods[name] for name in both})),
    )
    orderings = list(dict.fromkeys(stored["orderings"] + request["orderings"]))
    check_same_tasks([tuple(ordering.split("-")) for ordering in orderings])
    new_requests = [asked for asked in request["requests"] if asked not in stored["requests"]]
    return stored | {
        "methods": list(old_methods | new_methods),
        "orderings": orderings,
        "seeds": max(stored["seeds"], request["seeds"]),
        "method_definitions": old_methods | new_methods,
        "requests": stored["requests"] + new_requests,
    }


def _differences(before: Config, now: Config) -> Iterator[str]:
    old, new = by_path(before), by_path(now)
    for path in sorted(old.keys() | new.keys()):
        if old.get(path) == new.get(path):
            continue
        name = path.removeprefix("settings/")
        yield _FINGERPRINTS.get(path, f"{name} was {old.get(path)}, and is now {new.get(path)}")


def requested_courses(config: Config) -> list[Course]:
    """Every course that some command has asked for."""
    found: dict[Course, None] = {}
    for asked in config["requests"]:
        orderings = [tuple(ordering.split("-")) for ordering in asked["orderings"]]
        for name in asked["methods"]:
            method = config["method_definitions"][name]
            base = (method["base"], method["base_first_task"]) if method.get("base") else None
            keys = method["key"], method["first_task"]
            found.update(dict.fromkeys(courses(name, *keys, orderings, asked["seeds"], base)))
    return list(found)
