"""What a run's `config.json` means if an earlier release wrote it."""

import re
from collections.abc import Iterable
from typing import Any

from cljax.train.plan import Definition, settings_by_part

FORMAT_VERSION = 2
# Format 1 named a model after its paper's benchmark.
_SYSTEMS = {"remasc": "malrad", "rami": "aasist"}
# What a method did before it had the setting.
_UNSTORED = {"rfprompt": {"start": "positive"}}
# A method that was stored with this setting trained in a way that no setting gives now.
_RETIRED = {"rainbow": "always_score_evolved"}


def upgrade(config: dict[str, Any]) -> dict[str, Any]:
    """Completes a stored configuration, in place, in today's terms.

    A method whose models still score, but whose training cannot go on, gets the entry `outdated`.
    """
    if config["format_version"] > 1:
        return config
    config["system"] = _SYSTEMS.get(config.get("benchmark", ""))
    if config.get("own_data"):
        config["benchmark"] = None
    if backbone := config.get("settings", {}).get("backbone"):
        backbone.setdefault("padding_value", 0.0)
    for definition in config.get("method_definitions", {}).values():
        for part, settings in settings_by_part(Definition(**definition)).items():
            settings |= _UNSTORED.get(part, {}) | settings
            if part in _RETIRED and settings.pop(_RETIRED[part], None) is not None:
                definition["outdated"] = part
    return config


def changed_methods(earlier: Iterable[Definition], later: Iterable[Definition]) -> list[str]:
    """How the same name stands for another training in two sets of methods.

    Variants of a method share trainings and tables, so all must have the same defaults.
    """
    old, new = _defaults(earlier), _defaults(later)
    return [
        f"{part}: {name} was {old[part, name]}, and is now {value}"
        for (part, name), value in new.items()
        if old.get((part, name), value) != value
    ]


def _defaults(definitions: Iterable[Definition]) -> dict[tuple[str, str], Any]:
    """By method and setting, the values that a method's name leaves unsaid."""
    found = {}
    for definition in definitions:
        for part, settings in settings_by_part(definition).items():
            found[part, "its training"] = "faulty" if definition.outdated == part else "mended"
            for name, value in settings.items():
                if not re.search(rf"\b{part}\([^()]*\b{name}=", definition.key):
                    found[part, name] = value
    return found


def without_retired(name: str) -> str:
    """A stored method's name, without the settings that no longer exist."""
    return re.sub(rf"\b({'|'.join(_RETIRED.values())})=\w+", "", name)
