"""Continual learning for spoofed-speech detection, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cljax.api import diagnose, sweep, update
    from cljax.detect.detector import Detector
    from cljax.plugins import load_plugins
    from cljax.runs.run import Run, load_run

__all__ = ["Detector", "Run", "diagnose", "load_plugins", "load_run", "sweep", "update"]
_HOMES = {
    "Detector": "cljax.detect.detector",
    "Run": "cljax.runs.run",
    "diagnose": "cljax.api",
    "load_plugins": "cljax.plugins",
    "load_run": "cljax.runs.run",
    "sweep": "cljax.api",
    "update": "cljax.api",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `cljax --help` does not wait for JAX.
    if name not in _HOMES:
        raise AttributeError(f"module 'cljax' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
