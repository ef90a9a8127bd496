"""The options that say how a manifest is read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """What a manifest cannot say itself."""

    genuine_label: Literal[0, 1] | None = None
    """Which digit means genuine, if the manifest's labels are 0 and 1."""
    root: Path | None = None
    """The folder at which the manifest's relative paths start. By default its own."""
