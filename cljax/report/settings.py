"""The settings and versions behind a report."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from cljax.report.formats import Table
from cljax.report.merged import Merged
from cljax.version import versions

_REPORTING_PACKAGES = ("numpy", "scipy", "pandas", "matplotlib")
_FINGERPRINTS = ("data_fingerprint", "backbone_fingerprint")
_SHOWN = ("recipe", "selection", *_FINGERPRINTS, "about", "settings")


def settings_tables(merged: Merged) -> list[Table]:
    """What the runs share, each method's own settings, and the versions of the software."""
    spec, config = merged.spec, merged.spec.as_dict()
    shared = [
        ["data", _data(merged)],
        ["model", spec.system or ""],
        ["tasks", "; ".join(_task(merged, task) for task in spec.tasks)],
        ["unseen tasks", "; ".join(_task(merged, task) for task in spec.unseen_tasks)],
        *(
            [name.removeprefix("settings."), value[:16] if name in _FINGERPRINTS else value]
            for name, value in _flat(
                {key: config[key] for key in _SHOWN if config[key] and merged.runs}
            )
        ),
    ]
    methods = [
        [method, "; ".join(f"{name} = {value}" for name, value in own)]
        for method, definition in spec.method_definitions.items()
        if (own := list(_flat(definition.settings)))
    ]
    software = {f"{folder}, when begun": x.versions for folder, x in merged.runs.items()}
    software["this report"] = versions(*_REPORTING_PACKAGES)
    used = [
        [what, ", ".join(f"{package} {number}" for package, number in packages.items())]
        for what, packages in software.items()
    ]
    return [
        Table(name, title, header, [row for row in rows if row[1]], text_columns=2, is_main=False)
        for name, title, header, rows in (
            ("settings", "Settings", ["Setting", "Value"], shared),
            ("method_settings", "Settings of the methods", ["Method", "Settings"], methods),
            ("versions", "Versions", ["Of", "Packages"], used),
        )
    ]


def _data(merged: Merged) -> str:
    """What was trained on, in a few words; nothing if no `config.json` says."""
    if merged.spec.own_data:
        return "the user's own manifest"
    name = merged.benchmark.title
    return f"simulated, in the layout of {name}" if name and merged.spec.simulated else name


def _task(merged: Merged, task: str) -> str:
    """Its title, and the key by which CSV files know it."""
    title = merged.task_title(task)
    return title if task in (title, title.partition(" ")[0]) else f"{title} (key {task})"


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield prefix + name, text
