"""ASVspoof 2019 (Todisco et al., Interspeech 2019)."""

from pathlib import Path

import pandas as pd

from cljax.data.rami.sources.lists import Part, find_root

LISTS_FOLDER = "ASVspoof2019_{access}_cm_protocols"
LIST_KINDS = {"train": "trn", "dev": "trl", "eval": "trl"}
COLUMNS = ("speaker", "name", "environment", "generator", "label")


def parts(root: Path, access: str = "LA") -> list[Part]:
    """Where the partitions of logical (`LA`) or physical (`PA`) access lie in their folder."""
    lists = root / LISTS_FOLDER.format(access=access)
    return [
        Part(
            split,
            lists / f"ASVspoof2019.{access}.cm.{split}.{kind}.txt",
            root / f"ASVspoof2019_{access}_{split}" / "flac",
            COLUMNS,
        )
        for split, kind in LIST_KINDS.items()
    ]


def read_asvspoof2019(folder: Path) -> pd.DataFrame:
    """Reads `LA`, or the folder that holds it."""
    root = find_root(folder, LISTS_FOLDER.format(access="LA"), "ASVspoof 2019 LA")
    rows = pd.concat([part.read() for part in parts(root)], ignore_index=True)
    return rows.assign(recording="").drop(columns="environment")
