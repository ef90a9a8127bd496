"""Continual learning for spoofed-speech detection, in JAX."""

# Imported on first use, so that asking a command for help does not wait for JAX.
__lazy_modules__ = ["cljax.api", "cljax.detect.detector", "cljax.runs.run"]

from cljax.api import diagnose, sweep, update
from cljax.detect.detector import Detector
from cljax.plugins import load_plugins
from cljax.runs.run import Run, load_run

__all__ = ["Detector", "Run", "diagnose", "load_plugins", "load_run", "sweep", "update"]
