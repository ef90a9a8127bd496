"""A small corpus of noise, in a folder or a zip file."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from cljax.data.audio import Preprocessing
from cljax.data.corpus import Corpus

STEREO = Preprocessing(samples=400, microphones=2)


def write_corpus(folder, size=12):
    folder.mkdir()
    rows = []
    for index in range(size):
        path = folder / f"u{index}.wav"
        soundfile.write(path, np.random.default_rng(index).uniform(-1, 1, (900, 2)), 22050)
        split = ("train", "test")[index // 2 % 2]
        rows.append((path.stem, str(path), "a", split, str(index), index % 2))
    columns = ["id", "path", "task", "split", "speaker", "label"]
    return Corpus(folder, pd.DataFrame(rows, columns=columns), ("a",))


def zipped(corpus):
    archive = Path(shutil.make_archive(str(corpus.source), "zip", corpus.source))
    table = corpus.table.assign(path=corpus.table["id"] + ".wav")
    return dataclasses.replace(corpus, table=table, archive=archive)
