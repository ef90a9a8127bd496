"""Kinds of detector, one a file, and what is needed to add another."""

from cljax.systems.base import OnWaveforms, System
from cljax.systems.frames import OnFrames
from cljax.systems.registry import SYSTEMS, register

__all__ = ["SYSTEMS", "OnFrames", "OnWaveforms", "System", "register"]
