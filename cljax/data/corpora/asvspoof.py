"""ASVspoof 2019 (Todisco et al., Interspeech 2019) and 5, track 1 (Wang et al., ASVspoof 2024)."""

import os
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cljax.data.corpora.lists import find_root, read_list

LISTS_OF_5 = {
    "train": ("ASVspoof5.train.tsv", "flac_T"),
    "dev": ("ASVspoof5.dev.track_1.tsv", "flac_D"),
    "eval": ("ASVspoof5.eval.track_1.tsv", "flac_E_eval"),
}
_LISTS_FOLDER_OF_5 = "ASVspoof5_protocols"
_COLUMNS_OF_2019 = ("speaker", "name", "environment", "generator", "label")
_COLUMNS_OF_5 = (
    *("speaker", "name", "gender", "codec", "codec_quality"),
    *("recording", "attacker", "generator", "label", "spare"),
)


class Partition(NamedTuple):
    """A list, and a folder of the FLAC files that it names."""

    split: str
    list_file: Path
    audio_folder: Path
    columns: tuple[str, ...]


def partitions(root: Path) -> dict[str, list[Partition]]:
    """Where those of `LA` and `PA` (2019's logical and physical access) and `ASVspoof5` would lie.

    The folder of ASVspoof 5's lists is not a corpus of its own, and so has none.
    """
    found = {
        access: [
            Partition(
                split,
                root / f"ASVspoof2019_{access}_cm_protocols/ASVspoof2019.{access}.cm.{name}.txt",
                root / f"ASVspoof2019_{access}_{split}" / "flac",
                _COLUMNS_OF_2019,
            )
            for split, name in (("train", "train.trn"), ("dev", "dev.trl"), ("eval", "eval.trl"))
        ]
        for access in ("LA", "PA")
    }
    lists = root / _LISTS_FOLDER_OF_5 if _holds_only_lists(root / _LISTS_FOLDER_OF_5) else root
    found["ASVspoof5"] = [
        Partition(split, lists / name, root / audio_folder, _COLUMNS_OF_5)
        for split, (name, audio_folder) in LISTS_OF_5.items()
        if not _holds_only_lists(root)
    ]
    return found


def read_partitions(parts: list[Partition]) -> pd.DataFrame:
    """The lists' columns, with `audio_path` and `split`, indexed by line."""

    def read(part: Partition) -> pd.DataFrame:
        rows = read_list(part.list_file, part.columns)
        paths = f"{part.audio_folder}/" + rows["name"] + ".flac"
        return rows.assign(audio_path=paths, split=part.split)

    return pd.concat(map(read, parts))


def read_asvspoof2019(folder: Path) -> pd.DataFrame:
    """Reads `LA`, or the folder that holds it."""
    root = find_root(folder, "ASVspoof2019_LA_cm_protocols", "ASVspoof 2019 LA")
    rows = read_partitions(partitions(root)["LA"]).reset_index(drop=True)
    return rows.assign(recording="").drop(columns="environment")


def read_asvspoof5(folder: Path) -> pd.DataFrame:
    """Reads the folder that holds the three audio folders, or the folder that holds it."""
    deeper = any(folder.expanduser().glob(f"[!._]*/{_LISTS_FOLDER_OF_5}/"))
    root = find_root(folder, _LISTS_FOLDER_OF_5 if deeper else LISTS_OF_5["train"][0], "ASVspoof 5")
    root = root.parent if _holds_only_lists(root) else root
    rows = read_partitions(partitions(root)["ASVspoof5"]).reset_index(drop=True)
    return rows[["name", "label", "generator", "speaker", "audio_path", "split"]].assign(
        recording=rows["recording"].mask(rows["recording"] == "-", rows["name"])
    )


def _holds_only_lists(folder: Path) -> bool:
    """Whether it is the unpacked archive of ASVspoof 5's lists, beside the audio folders."""
    is_folder = os.path.isdir  # pathlib raises in a folder that may not be read.
    has_audio = any(is_folder(folder / audio) for _, audio in LISTS_OF_5.values())
    return folder.name == _LISTS_FOLDER_OF_5 and is_folder(folder) and not has_audio
