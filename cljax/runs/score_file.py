"""What `cljax score` reads and writes: a list of recordings, and their scores as text."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from cljax.data.decoding import AUDIO_SUFFIXES, audio_files
from cljax.errors import InputError, raise_problems
from cljax.runs.results import to_csv
from cljax.runs.scoring import FileScore

Format = Literal["csv", "asvspoof", "asvspoof5"]
Output = Literal["scores", "timeline"]
SCORE_COLUMNS = ("id", "path", "score", "decision", "windows")
TIMELINE_COLUMNS = ("id", "path", "start_seconds", "end_seconds", "score")
ASVSPOOF5_HEADER = "filename\tcm-score\n"
MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_FILES = 5_000_000
MAX_LINE_CHARACTERS = 10_000


def list_recordings(
    sources: Sequence[Path], genuine_label: Literal[0, 1] | None = None, root: Path | None = None
) -> pd.DataFrame:
    """The `id` and `path` of audio files, of those in folders, and of those in manifests.

    A file's id is its name without the suffix. There is a `label` if every source gives one.
    The other arguments are for manifests, as in `cljax.data.manifest.listed_files`.
    """
    if not sources:
        raise InputError("There is nothing to score. Give audio files, folders or a manifest.")
    tables, loose = [], list[str]()
    for source in map(Path.expanduser, sources):
        if os.path.isdir(source):  # noqa: PTH112 (Path's raises for a name that is too long)
            loose += _audio_under(source)
        elif source.suffix.lower() in MANIFEST_SUFFIXES:
            from cljax.data.manifest import listed_files

            tables += [_named(loose), listed_files(source, genuine_label=genuine_label, root=root)]
            loose = []
        else:
            loose.append(str(source))
    table = pd.concat([t for t in (*tables, _named(loose)) if len(t)], join="inner")
    if len(table) > MAX_FILES:
        raise InputError(f"There are over {MAX_FILES:,} files. Score them in parts.")
    return table.filter(["id", "path", "label"]).reset_index(drop=True)


def _named(paths: list[str]) -> pd.DataFrame:
    # Objects, because Arrow's strings cannot hold a name that is not UTF-8.
    return pd.DataFrame({"id": [Path(path).stem for path in paths], "path": paths}, dtype=object)


def _audio_under(folder: Path) -> list[str]:
    found = list(itertools.islice(audio_files(folder), MAX_FILES + 1))
    if not found:
        raise InputError(
            f"{folder} holds no audio file, such as a .wav or a .flac. Check its name."
        )
    return found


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
        f"These ids cannot go in the {format} format. Rename them, or use `format=csv`.",
        [f"{name!r} {fault}" for fault, names in faults.items() for name in names],
    )


def check_out(out: Path, kind: Output, inputs: Sequence[Path | str]) -> None:
    """Refuses to replace anything but an earlier output of this kind that is not being read."""
    remedy = f"Give another name for the {kind}, such as {kind}.csv."
    if out.suffix.lower() in AUDIO_SUFFIXES:
        raise InputError(f"{out} is named like a recording. {remedy}")
    if not os.path.exists(out):  # noqa: PTH110
        return
    if not out.is_file():
        raise InputError(f"{out} is not an ordinary file. {remedy}")
    same = any(os.path.exists(path) and out.samefile(path) for path in inputs)  # noqa: PTH110
    if same or not (out.stat().st_size == 0 or _is_output(out, kind)):
        what = "is being read" if same else f"is not {kind} that cljax wrote"
        raise InputError(f"{out} {what}, and would be replaced. {remedy}")


def _is_output(path: Path, kind: Output) -> bool:
    """Whether a file is exactly as `scores_text` or `timeline_text` would have begun it."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS), "")
            first = next(lines)
            columns = tuple(first.removesuffix("\n").split(","))
            if kind == "timeline":
                return columns == TIMELINE_COLUMNS
            if columns in (SCORE_COLUMNS, (*SCORE_COLUMNS, "label")):
                return True
            gap = "\t" if first == ASVSPOOF5_HEADER else " "
            rows = itertools.chain([first] * (gap == " "), lines)
            return all(row.split(gap)[1:] == [f"{np.float32(row.split()[-1])!s}\n"] for row in rows)
    except (OSError, ValueError, IndexError):
        return False


def scores_text(
    recordings: pd.DataFrame,
    results: Sequence[FileScore],
    threshold: float | None,
    format: Format,
    header: bool,
) -> str:
    """Lines of a score file, from rows of `list_recordings` and their results."""
    scores = np.array([result.score for result in results], np.float32)
    if format != "csv":
        gap, first = ("\t", ASVSPOOF5_HEADER) if format == "asvspoof5" else (" ", "")
        pairs = zip(recordings["id"], scores, strict=True)
        lines = (f"{name}{gap}{score!s}\n" for name, score in pairs if not np.isnan(score))
        return first * header + "".join(lines)

    def decision(result: FileScore) -> str:
        if threshold is None or result.speechless:
            return ""
        return "genuine" if float(result.score) >= threshold else "spoof"

    decisions, windows = list(map(decision, results)), [result.windows for result in results]
    table = recordings.assign(score=scores, decision=decisions, windows=windows)
    return _csv(table.filter([*SCORE_COLUMNS, "label"]), header)


def timeline_text(recordings: pd.DataFrame, results: Sequence[FileScore], header: bool) -> str:
    """A line for each window that a score comes from."""
    rows = recordings.iloc[np.repeat(np.arange(len(results)), [one.windows for one in results])]
    start, end, score = np.concatenate([np.zeros((0, 3)), *(one.timeline for one in results)]).T
    times = {"start_seconds": start.round(3), "end_seconds": end.round(3)}
    return _csv(rows.assign(**times, score=score.astype(np.float32))[[*TIMELINE_COLUMNS]], header)


def _csv(table: pd.DataFrame, header: bool) -> str:
    text = to_csv(table)
    return text if header else text.partition("\n")[2]
