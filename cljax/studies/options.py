"""What a study can be told."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cljax.presets.options import Listed, RamiOptions

Name = Literal[
    "main",
    "protocols",
    "components",
    "depth",
    "budgets",
    "tokens",
    "variants",
    "backbones",
    "overlap",
]


@dataclass(frozen=True, kw_only=True)
class StudyOptions(RamiOptions):
    """Trains what a study of the RF-Prompt paper needs, and prints its table."""

    name: Name
    method: Listed = ""
    """Methods to set beside the study's own, as in gpm,'ewc(strength=10)'."""
    leave_out: Listed = ""
    """Methods of the study not to train, as in lwf,rainbow."""
    grid: Listed = ""
    """Layers, tokens, fakes or protocols in place of the study's own, as in 6,12,18."""
    backbones: tuple[str, ...] = ()
    """For that study: Hugging Face names or folders, in place of the paper's."""
    seeds: int | None = 3
    """How many seeds."""
    out: Path | None = None
    """The folder that all studies of one corpus and recipe share. By default one under runs/."""
