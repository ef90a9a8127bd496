"""ASVspoof 5, track 1 (Wang et al., ASVspoof Workshop 2024)."""

from pathlib import Path

import pandas as pd

from cljax.data.rami.sources.lists import Part, find_root

LISTS = {
    "train": ("ASVspoof5.train.tsv", "flac_T"),
    "dev": ("ASVspoof5.dev.track_1.tsv", "flac_D"),
    "eval": ("ASVspoof5.eval.track_1.tsv", "flac_E_eval"),
}
COLUMNS = (
    "speaker",
    "name",
    "gender",
    "codec",
    "codec_quality",
    "recording",
    "attacker",
    "generator",
    "label",
    "spare",
)


def parts(root: Path) -> list[Part]:
    """Where the partitions lie in the corpus's folder."""
    return [
        Part(split, root / list_name, root / audio_folder, COLUMNS)
        for split, (list_name, audio_folder) in LISTS.items()
    ]


def read_asvspoof5(folder: Path) -> pd.DataFrame:
    """Reads the folder that holds the three lists and the three audio folders."""
    root = find_root(folder, LISTS["train"][0], "ASVspoof 5")
    rows = pd.concat([part.read() for part in parts(root)], ignore_index=True)
    return rows[["name", "label", "generator", "speaker", "audio_path", "split"]].assign(
        recording=rows["recording"].mask(rows["recording"] == "-", rows["name"])
    )
