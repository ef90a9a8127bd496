"""A simulated replay corpus in ReMASC's layout."""

from cljax.data.simulation.settings import ARRAYS_PRESET, PRESET, SimulationSettings
from cljax.data.simulation.writer import preset_corpus, simulate

__all__ = ["ARRAYS_PRESET", "PRESET", "SimulationSettings", "preset_corpus", "simulate"]
