"""Continual learning for spoofed-speech detection, in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cljax.cli.python import sweep
    from cljax.diagnostics import diagnose
    from cljax.runs.detector import Detector
    from cljax.runs.load import load_run

__all__ = ["Detector", "diagnose", "load_run", "sweep"]
_HOMES = {
    "Detector": "cljax.runs.detector",
    "diagnose": "cljax.diagnostics",
    "load_run": "cljax.runs.load",
    "sweep": "cljax.cli.python",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `cljax --help` does not wait for JAX.
    if name not in _HOMES:
        raise AttributeError(f"module 'cljax' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
