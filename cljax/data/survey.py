"""A quick look at a corpus's audio: which files are there, and what their headers say."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cljax.data.audio import Preprocessing
from cljax.data.decoders import Header
from cljax.data.decoding import MAX_CHANNELS, AudioError, read_header
from cljax.errors import raise_problems

MAX_RECORDING_SECONDS = 3600
SURVEYED_FILES = 5000
_NAMED_MISSING = 3
_FORMATS = {"channels": "channel count", "sample_rate_hz": "sample rate"}


class Survey(NamedTuple):
    """What was found.

    Attributes:
        headers: The usable rows that were looked at, with `channels`, `sample_rate_hz` and
            `seconds`.
    """

    headers: pd.DataFrame
    problems: list[str]


def survey_audio(table: pd.DataFrame) -> Survey:
    """Looks for every file, and opens about `SURVEYED_FILES`, spread over each task and class."""
    paths = table["path"].unique().tolist()
    missing = list(itertools.filterfalse(os.path.isfile, paths))
    problems = []
    if missing:
        problems.append(
            f"{len(missing):,} of {len(paths):,} audio files are missing, such as "
            f"{', '.join(missing[:_NAMED_MISSING])}. Restore them or delete their rows. Relative "
            "paths start at the manifest's folder, or at `root=` if that is given."
        )
    present = table[~table["path"].isin(missing)]
    cells = present.groupby(["task", "label"])
    stride = 1
    if len(present) > SURVEYED_FILES:
        stride = cells["path"].transform("size") * cells.ngroups // SURVEYED_FILES + 1
    chosen = present[cells.cumcount() % stride == 0]
    found = []
    for path in chosen["path"].unique():
        try:
            found.append((path, *_header(Path(path))))
        except AudioError as error:
            problems.append(str(error))
    headers = pd.DataFrame(found, columns=["path", "channels", "sample_rate_hz", "seconds"])
    return Survey(chosen[["path", "task_title", "label"]].merge(headers), problems)


def refuse_shortcuts(headers: pd.DataFrame, preprocessing: Preprocessing, source: Path) -> None:
    """Raises `InputError` if a model could tell the classes apart by an empty band or channel."""
    heard = headers.assign(
        sample_rate_hz=headers["sample_rate_hz"].clip(upper=preprocessing.sample_rate_hz),
        channels=headers["channels"].clip(upper=preprocessing.shape[0]),
    )
    remedies = {
        "channels": "Use only {} of each file's channels, or of the model's microphones.",
        "sample_rate_hz": "Resample every file to {} Hz.",
    }
    raise_problems(
        f"{source} cannot be used, as a model would learn the files' format in place of spoofing:",
        [
            f"{finding} {remedy.format(heard[column].min())}"
            for column, remedy in remedies.items()
            if (finding := _gives_class_away(heard, column))
        ],
    )


def shortcut_remarks(headers: pd.DataFrame) -> tuple[str, ...]:
    """Warns of tasks in which the classes differ in format, and so perhaps in other ways too."""
    findings = filter(None, (_gives_class_away(headers, column) for column in _FORMATS))
    return tuple(f"{finding} A model may learn that in place of spoofing." for finding in findings)


def _gives_class_away(headers: pd.DataFrame, column: str) -> str | None:
    """Names the tasks in which the classes share no value of a column."""
    apart = [
        task
        for task, files in headers.groupby("task_title", sort=False)
        if files.groupby(column)["label"].nunique().max() < files["label"].nunique()
    ]
    if not apart:
        return None
    others = f" and {len(apart) - 1} more" if len(apart) > 1 else ""
    return (
        f"In task {apart[0]!r}{others}, genuine and spoofed files never have the same "
        f"{_FORMATS[column]}."
    )


def channel_remarks(counts: Iterable[int], microphones: int | None) -> tuple[str, ...]:
    """Warns of channel counts that are fitted to a model's. None is a model that mixes down."""
    others = sorted(set(counts) - {microphones})
    if microphones is None or not others:
        return ()
    return (
        f"The detector takes {microphones}-channel audio, and some files have "
        f"{' or '.join(map(str, others))}. Extra channels are dropped and missing ones are "
        "silent, which can shift the scores unless it was trained on such files.",
    )


def _header(path: Path) -> Header:
    info = read_header(path)
    if info.channels > MAX_CHANNELS:
        detail = f"{info.channels}, over the limit of {MAX_CHANNELS}: keep the ones you need"
        raise AudioError(str(path), "too many channels", detail)
    if info.seconds > MAX_RECORDING_SECONDS:
        detail = f"{info.seconds:,.0f} s, over the limit of {MAX_RECORDING_SECONDS:,}"
        raise AudioError(str(path), "too long", f"{detail}: cut it into utterances")
    return info
