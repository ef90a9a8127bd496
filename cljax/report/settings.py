"""The settings and versions behind a report."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from cljax.report.formats import Table
from cljax.report.study import Study
from cljax.version import versions

_MODELS = {"remasc": "M-ALRAD", "rami": "a frozen speech backbone with AASIST"}
_BENCHMARKS = {"remasc": "ReMASC", "rami": "RAMI"}
_REPORTING_PACKAGES = ("numpy", "scipy", "pandas", "matplotlib")
_FINGERPRINTS = ("data_fingerprint", "backbone_fingerprint")
_SHOWN = ("recipe", "selection", *_FINGERPRINTS, "about", "settings")


def settings_tables(study: Study) -> list[Table]:
    """What the runs share, each method's own settings, and the versions of the software."""
    config = study.config
    shared = [
        ["data", _data(study)],
        ["model", _MODELS.get(config.get("benchmark", ""), "")],
        ["tasks", "; ".join(_task(study, task) for task in config.get("tasks", ()))],
        *(
            [name.removeprefix("settings."), value[:16] if name in _FINGERPRINTS else value]
            for name, value in _flat({key: config[key] for key in _SHOWN if key in config})
        ),
    ]
    methods = [
        [method, "; ".join(f"{name} = {value}" for name, value in own)]
        for method, definition in config["method_definitions"].items()
        if (own := list(_flat(definition.get("settings", {}))))
    ]
    software = {f"{folder}, when begun": x.get("versions", {}) for folder, x in study.runs.items()}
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


def _data(study: Study) -> str:
    """What was trained on, in a few words; nothing if no `config.json` says."""
    if study.config.get("own_data"):
        return "the user's own manifest"
    name = _BENCHMARKS.get(study.config.get("benchmark", ""), "")
    return f"simulated, in the layout of {name}" if name and study.config.get("simulated") else name


def _task(study: Study, task: str) -> str:
    """Its title, and the key by which CSV files know it."""
    title = study.task_title(task)
    return title if task in (title, title.partition(" ")[0]) else f"{title} (key {task})"


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield prefix + name, text
