"""A quick look at a corpus's audio: which files are there, and what their headers say."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cljax.data.decoders import Header
from cljax.data.decoding import MAX_CHANNELS, AudioError, read_header

MAX_RECORDING_SECONDS = 3600
SURVEYED_FILES = 5000
_NAMED_MISSING = 3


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
            "paths start at the manifest's folder, or at the root folder if one is given (--root)."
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


def shortcut_remarks(headers: pd.DataFrame) -> tuple[str, ...]:
    """Warns of tasks in which the format alone tells the classes apart."""
    remarks = []
    for column, what in (("channels", "channel count"), ("sample_rate_hz", "sample rate")):
        classes = headers.groupby(["task_title", column], sort=False)["label"].nunique()
        apart = classes.groupby("task_title", sort=False).max().loc[lambda count: count == 1].index
        if len(apart):
            others = f" and {len(apart) - 1} more" if len(apart) > 1 else ""
            remarks.append(
                f"In task {apart[0]!r}{others}, genuine and spoofed files never have the same "
                f"{what}. A model may learn that in place of spoofing."
            )
    return tuple(remarks)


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
