"""Where a run folder keeps each training's files."""

import dataclasses
import hashlib
import re
from pathlib import Path
from urllib.parse import quote

from cljax.train.plan import Node

HISTORY_FILE, SCORES_FILE, OUTCOME_FILE = "history.csv", "scores.csv", "outcome.json"
DEV_EERS_FILE, DEV_SCORES_FILE = "dev_eers.json", "dev_scores.csv"
STATE_FOLDER, REPORT_FOLDER = "state", "report"
MAX_NAME_BYTES = 255
_KEPT_CHARACTERS = 64
# Names that every file system tells apart and allows: Windows keeps some for its devices.
_PORTABLE = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[ -@\[-~]*(?<!\.)")


def folder_name(name: str) -> str:
    """A method or an ordering as a folder's name: itself if it can be, or its start and a hash."""
    quoted = quote(name, safe="()=,+")
    if len(quoted) <= MAX_NAME_BYTES and _PORTABLE.fullmatch(name):
        return quoted
    start = re.sub(r"[^\w()=,+-]", "_", name[:_KEPT_CHARACTERS], flags=re.ASCII)
    return f"{start}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"


@dataclasses.dataclass(frozen=True)
class RunPaths:
    """The folders of one run."""

    root: Path

    def _under(self, area: str, node: Node) -> Path:
        method, prefix = folder_name(node.method), folder_name(node.ordering)
        return self.root / area / method / prefix / f"seed_{node.seed}"

    def result(self, node: Node) -> Path:
        """Exists once the training is over."""
        return self._under("trainings", node)

    def note(self, node: Node) -> Path:
        return self._under("notes", node)

    def snapshots(self, node: Node) -> Path:
        return self._under("unfinished", node)
