"""ASVspoof 5, track 1 (Wang et al., ASVspoof Workshop 2024)."""

import os
from pathlib import Path

import pandas as pd

from cljax.data.rami.sources.lists import Part, find_root

LISTS = {
    "train": ("ASVspoof5.train.tsv", "flac_T"),
    "dev": ("ASVspoof5.dev.track_1.tsv", "flac_D"),
    "eval": ("ASVspoof5.eval.track_1.tsv", "flac_E_eval"),
}
LISTS_FOLDER = "ASVspoof5_protocols"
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


def _holds_only_lists(folder: Path) -> bool:
    """Whether it is the unpacked archive of the lists, which lies beside the audio folders."""
    # Not pathlib, which raises in a folder that may not be read.
    is_folder = os.path.isdir
    has_audio = any(is_folder(folder / audio) for _, audio in LISTS.values())
    return folder.name == LISTS_FOLDER and is_folder(folder) and not has_audio


def parts(root: Path) -> list[Part]:
    """Where the partitions lie in the corpus's folder. The lists' own folder has none."""
    if _holds_only_lists(root):
        return []
    lists = root / LISTS_FOLDER if _holds_only_lists(root / LISTS_FOLDER) else root
    return [
        Part(split, lists / list_name, root / audio_folder, COLUMNS)
        for split, (list_name, audio_folder) in LISTS.items()
    ]


def read_asvspoof5(folder: Path) -> pd.DataFrame:
    """Reads the folder that holds the three audio folders, or the folder that holds it."""
    deeper = any(folder.expanduser().glob(f"[!._]*/{LISTS_FOLDER}/"))
    root = find_root(folder, LISTS_FOLDER if deeper else LISTS["train"][0], "ASVspoof 5")
    root = root.parent if _holds_only_lists(root) else root
    rows = pd.concat([part.read() for part in parts(root)], ignore_index=True)
    return rows[["name", "label", "generator", "speaker", "audio_path", "split"]].assign(
        recording=rows["recording"].mask(rows["recording"] == "-", rows["name"])
    )
