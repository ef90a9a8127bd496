"""What `cljax score` reads and writes: a list of recordings, and their scores as text."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from cljax.errors import InputError, raise_problems
from cljax.runs.results import to_csv

Format = Literal["csv", "asvspoof", "asvspoof5"]
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf", ".sph", ".w64"),
    # Not readable, and better reported than passed over.
    *(".m4a", ".aac", ".wma", ".amr"),
)
MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_FILES = 5_000_000


def list_recordings(sources: Sequence[Path]) -> pd.DataFrame:
    """The `id` and `path` of audio files, of those in folders, and of those in manifests.

    A file's id is its name without the suffix. There is a `label` if every source gives one.
    """
    if not sources:
        raise InputError("There is nothing to score. Give audio files, folders or a manifest.")
    tables, loose = [], list[str]()
    for source in map(Path.expanduser, sources):
        if os.path.isdir(source):  # noqa: PTH112 (Path's raises for a name that is too long)
            loose += _audio_under(source)
        elif source.suffix.lower() in MANIFEST_SUFFIXES:
            from cljax.data.manifest import listed_files

            tables += [_named(loose), listed_files(source)]
            loose = []
        else:
            loose.append(str(source))
    table = pd.concat([t for t in (*tables, _named(loose)) if len(t)], join="inner")
    _check_count(len(table))
    return table.filter(["id", "path", "label"]).reset_index(drop=True)


def _named(paths: list[str]) -> pd.DataFrame:
    # Objects, because Arrow's strings cannot hold a name that is not UTF-8.
    return pd.DataFrame({"id": [Path(path).stem for path in paths], "path": paths}, dtype=object)


def _audio_under(folder: Path) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Allow it, or move it.")

    found: list[str] = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        audio = (name for name in sorted(names) if name.lower().endswith(AUDIO_SUFFIXES))
        found += [f"{parent}{os.sep}{name}" for name in audio if not name.startswith(".")]
        _check_count(len(found))
    if not found:
        raise InputError(
            f"{folder} holds no audio file, such as a .wav or a .flac. Check its name."
        )
    return found


def _check_count(files: int) -> None:
    if files > MAX_FILES:
        raise InputError(f"There are over {MAX_FILES:,} files. Score them in parts.")


def check_ids(recordings: pd.DataFrame, format: Format) -> None:
    """ASVspoof's files hold only ids and scores, and cannot quote an id."""
    if format == "csv":
        return
    ids = recordings["id"]
    faults = {
        "is there twice": ids[ids.duplicated()].unique(),
        "has a space, or would be a formula": ids[ids.str.contains(r"""\s|^[=+\-@"]|^$""")],
    }
    raise_problems(
        f"These ids cannot go in the {format} format. Rename them, or use --format csv.",
        [f"{name!r} {fault}" for fault, names in faults.items() for name in names],
    )


def check_out(out: Path, run: Path, inputs: Sequence[Path | str]) -> None:
    """Refuses to replace a recording, a manifest or a file of the run."""
    if out.suffix.lower() in AUDIO_SUFFIXES:
        raise InputError(f"--out {out} is named like a recording. Give a name such as scores.csv.")
    if not out.exists():
        return
    if not out.is_file():
        raise InputError(f"--out {out} is not an ordinary file. Give a name such as scores.csv.")
    same = any(os.path.exists(path) and out.samefile(path) for path in inputs)  # noqa: PTH110
    if same or out.resolve().is_relative_to(run.resolve()):
        raise InputError(f"--out {out} would replace an input or a run's file. Give another name.")


def to_text(scored: pd.DataFrame, threshold: float | None, format: Format, header: bool) -> str:
    """Lines of a score file, from rows of `list_recordings` with `score` and `windows`."""
    if format != "csv":
        gap, first = ("\t", "filename\tcm-score\n") if format == "asvspoof5" else (" ", "")
        pairs = zip(scored["id"], scored["score"].to_numpy(), strict=True)
        return first * header + "".join(f"{name}{gap}{score!s}\n" for name, score in pairs)
    scores = scored["score"].to_numpy(np.float64)
    decisions = "" if threshold is None else np.where(scores >= threshold, "genuine", "spoof")
    columns = ["id", "path", "score", "decision", "windows", "label"]
    text = to_csv(scored.assign(decision=decisions).filter(columns))
    return text if header else text.partition("\n")[2]
