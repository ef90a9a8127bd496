"""Leaving out of a corpus the few recordings in which a model would hear no speech."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from cljax.data.audio import NO_SPEECH, Preprocessing, decode
from cljax.data.cache import (
    AUDIO_FORMAT_VERSION,
    Progress,
    build_once,
    file_stamps,
    map_in_threads,
)
from cljax.data.corpus import CLASS_NAMES, Corpus
from cljax.data.decoding import AudioError
from cljax.errors import raise_problems

# With more of a class gone, the figures would be of another corpus.
MAX_SHARE = 0.1
_NAMED = 3


def without_speechless(
    corpus: Corpus, preprocessing: Preprocessing, on_progress: Progress | None = None
) -> Corpus:
    """The corpus less those recordings, which its remarks and its `about` name.

    A preprocessing that takes each file's start loses those that start with a clip of silence.

    Raises:
        InputError: They are over `MAX_SHARE` of one class in a task.
    """
    table = corpus.table

    def is_speechless(path: str) -> bool:
        try:
            return not np.ptp(decode(path, preprocessing), axis=1).any()
        except AudioError as error:  # Other faults are listed when the audio is cached.
            return error.cause == NO_SPEECH

    def build(folder: Path) -> None:
        found = map_in_threads(is_speechless, table["path"].tolist(), on_progress)
        (folder / "rows.json").write_text(json.dumps(np.flatnonzero(list(found)).tolist()))

    key = ["speechless", AUDIO_FORMAT_VERSION, preprocessing.describe(), file_stamps(corpus)]
    lost = table.iloc[json.loads((build_once("audio", key, build) / "rows.json").read_text())]
    if lost.empty:
        return corpus
    what = "have too little speech" if preprocessing.speech else "start with silence"
    sizes = table.value_counts(["task_title", "label"])
    raise_problems(
        f"{corpus.source} cannot be used. Check these files, or remove them from its list:",
        [
            f"in task {task!r}, {len(rows):,} of {sizes[task, label]:,} {CLASS_NAMES[label]} files "
            f"{what}, such as {', '.join(rows['path'][:_NAMED])}"
            for (task, label), rows in lost.groupby(["task_title", "label"])
            if len(rows) > MAX_SHARE * sizes[task, label]
        ],
    )
    named = ", ".join(lost["path"][:_NAMED])
    remark = (
        f"{len(lost):,} of {len(table):,} files {what}, such as {named}. "
        "They are left out of training and of every figure, and config.json lists them."
    )
    return dataclasses.replace(
        corpus,
        table=table.drop(lost.index).reset_index(drop=True),
        remarks=(*corpus.remarks, remark),
        about=corpus.about | {"without_speech": lost["id"].tolist()},
    )
