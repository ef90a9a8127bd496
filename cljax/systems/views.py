"""The augmented views of a corpus's training rows, for models that take waveforms."""

import math
from pathlib import Path

import numpy as np

from cljax.data.audio import Preprocessing, read_input
from cljax.data.augmentation import Augmentation
from cljax.data.cache import (
    CachedAudio,
    Progress,
    build_once,
    map_in_threads,
    source_files,
    write_array,
)
from cljax.data.corpus import Corpus
from cljax.train.problem import ArraySource, Rows


def with_views(
    audio: CachedAudio,
    corpus: Corpus,
    preprocessing: Preprocessing,
    augmentation: Augmentation,
    on_progress: Progress | None,
) -> ArraySource:
    """The decoded audio and, from the cache, its further views."""
    trained, further = (corpus.table["split"] == "train").to_numpy(), augmentation.views - 1
    paths = corpus.table["path"][trained].tolist()
    shape = len(paths) * further, *preprocessing.shape

    def views_of(path: str) -> np.ndarray:
        recording, _ = read_input(Path(path), preprocessing)
        return np.stack(
            [augmentation.view(recording, preprocessing, 1 + n) for n in range(further)]
        )

    def build(folder: Path) -> None:
        write_array(folder / "views.npy", shape, map_in_threads(views_of, paths, on_progress))

    key = [audio.fingerprint, augmentation.key(), further]
    size = math.prod(shape) * np.dtype(np.float32).itemsize
    folder = build_once("audio", key, build, size, sources=source_files(corpus))
    stored = audio._replace(waveforms=np.load(folder / "views.npy", mmap_mode="r"))
    first_of = (np.cumsum(trained) - 1) * further

    def take(rows: Rows) -> np.ndarray:
        view, row = np.divmod(rows, len(trained))
        found = np.empty((len(rows), *preprocessing.shape), np.float32)
        found[view == 0] = audio.read(row[view == 0])
        found[view > 0] = stored.read((first_of[row] + view - 1)[view > 0])
        return found

    return ArraySource(audio.waveforms, take, augmentation.views)
