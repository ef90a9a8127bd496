"""Scoring audio files in bulk, with the next ones decoded while the model works."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from cljax.data.audio import Preprocessing
from cljax.data.cache import map_in_threads
from cljax.data.decoding import AudioError
from cljax.runs.detector import Detector
from cljax.runs.windows import Window, first_window, windows

Combine = Literal["mean", "lowest", "first"]
# Files of more windows than this are streamed in turn; many at once would fill the memory.
WINDOWS_READ_AHEAD = 8
# A pause says nothing of spoofing, yet gets a confident score once it is normalised.
PAUSE_BELOW_LOUDEST_DB = 30


class FileScore(NamedTuple):
    """A recording's score (higher means genuine), the windows it comes from, and its channels."""

    score: np.float32
    windows: int
    channels: int


_Piece = Window | AudioError | None
"""A file is its clips, and then what went wrong, or None."""


def score_files(
    detector: Detector, paths: Iterable[Path | str], combine: Combine = "mean"
) -> Iterator[FileScore | AudioError]:
    """Yields each file's score, or what is wrong with it, in order and in bounded memory.

    Args:
        detector: The model.
        paths: Audio files of any rate and length.
        combine: Take the mean or the lowest of the windows' scores, less those of pauses; or
            read only the first window, as training and a run's test scores do.
    """
    files = [Path(path) for path in paths]
    pieces = _pieces(files, detector.preprocessing, combine == "first")
    names, heard, channels = map(str, files), list[tuple[float, float]](), 0
    for batch in _batches(pieces, detector.clips_per_call):
        clips = [piece.clip for piece in batch if isinstance(piece, Window)]
        scores = iter(detector.prepared_scores(clips) if clips else ())
        for piece in batch:
            if isinstance(piece, Window):
                heard.append((next(scores), piece.power))
                channels = piece.channels
            else:
                name = next(names)
                yield piece or _combined(name, heard, channels, combine)
                heard = []


def _combined(
    name: str, heard: list[tuple[float, float]], channels: int, combine: Combine
) -> FileScore | AudioError:
    scores, powers = np.array(heard, np.float64).T
    if not powers.any():
        return AudioError(name, "silent", "every sample is zero")
    scores = scores[powers >= powers.max() / 10 ** (PAUSE_BELOW_LOUDEST_DB / 10)]
    if not np.isfinite(scores).all():
        return AudioError(name, "no score", "the model's output for it is not finite")
    score = scores.min() if combine == "lowest" else scores.mean()
    return FileScore(np.float32(score), len(scores), channels)


def _pieces(files: list[Path], preprocessing: Preprocessing, first_only: bool) -> Iterator[_Piece]:
    def of_file(path: Path) -> Iterator[_Piece]:
        try:
            if first_only:
                yield first_window(path, preprocessing)
            else:
                yield from windows(path, preprocessing)
        except AudioError as error:
            # Its traceback would hold on to the audio.
            error.__cause__ = error.__context__ = None
            yield error.with_traceback(None)
        except OSError as error:
            yield AudioError(str(path), "unreadable", error.strerror or str(error))
        except UnicodeEncodeError:
            yield AudioError(str(path), "unreadable", "its name is not valid text; rename it")
        else:
            yield None

    def read_ahead(path: Path) -> Iterable[_Piece]:
        rest = of_file(path)
        return itertools.chain(list(itertools.islice(rest, WINDOWS_READ_AHEAD)), rest)

    return itertools.chain.from_iterable(map_in_threads(read_ahead, files))


def _batches(pieces: Iterator[_Piece], clips_wanted: int) -> Iterator[list[_Piece]]:
    def fill() -> list[_Piece]:
        batch, clips = [], 0
        for piece in pieces:
            batch.append(piece)
            clips += isinstance(piece, Window)
            if clips == clips_wanted:
                break
        return batch

    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(fill)
        while batch := coming.result():
            coming = reader.submit(fill)
            yield batch
