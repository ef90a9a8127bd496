"""Scoring audio files in bulk, with the next ones decoded while the model works."""

import array
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from cljax.data.audio import Window
from cljax.data.cache import map_in_threads
from cljax.data.decoding import AudioError, read_blocks
from cljax.data.speech import MIN_SAMPLES
from cljax.detect.detector import Detector

Combine = Literal["mean", "lowest", "first"]
# Files of more windows than this are streamed in turn; many at once would fill the memory.
WINDOWS_READ_AHEAD = 8
# A pause says nothing of spoofing, yet gets a confident score once it is normalised. Where speech
# cannot tell the pauses, level does.
PAUSE_BELOW_LOUDEST_DB = 30


class FileScore(NamedTuple):
    """A recording's score. Higher means genuine.

    Attributes:
        windows: How many the score comes from.
        channels: How many the recording has.
        timeline: Each of those windows' start and end in seconds, and its score.
        speechless: The score is of a sound without speech, and must decide nothing. Only a model
            that hears recordings as they are gives such a score.
    """

    score: np.float32
    windows: int
    channels: int
    timeline: Float[np.ndarray, "window 3"]
    speechless: bool


UNSCORED = FileScore(np.float32("nan"), 0, 0, np.zeros((0, 3)), speechless=True)
_Piece = Window | AudioError | None
"""A file is its clips, and then what went wrong, or None."""


def score_files(
    detector: Detector, paths: Iterable[Path | str], combine: Combine = "mean"
) -> Iterator[FileScore | AudioError]:
    """Yields each file's score, or what is wrong with it, in order and in bounded memory.

    Args:
        detector: The model.
        paths: Audio files of any rate and length.
        combine: Take the mean or the lowest of the windows' scores, or read only the
            first window, as training and a run's test scores do.
    """
    files = [Path(path) for path in paths]
    pieces = _pieces(files, detector, combine == "first")
    names, heard, channels = map(str, files), array.array("d"), 0
    for batch in _batches(pieces, detector.clips_per_call):
        clips = [piece.clip for piece in batch if isinstance(piece, Window)]
        scores = iter(detector.prepared_scores(clips) if clips else ())
        for piece in batch:
            if isinstance(piece, Window):
                times = piece.start_seconds, piece.end_seconds
                heard.extend((*times, next(scores), piece.speech_samples, piece.power))
                channels = piece.channels
            else:
                name = next(names)
                yield piece or _combined(
                    detector, name, np.reshape(heard, (-1, 5)), channels, combine
                )
                heard = array.array("d")


def _combined(
    detector: Detector, name: str, heard: np.ndarray, channels: int, combine: Combine
) -> FileScore | AudioError:
    speech_samples, powers = heard[:, 3:].T
    try:
        detector.check_sound(name, powers.max(), channels)
    except AudioError as error:
        return error.with_traceback(None)
    if spoken := speech_samples.sum() >= MIN_SAMPLES:
        timeline = heard[speech_samples >= speech_samples.max() / 2, :3]
    else:
        timeline = heard[powers >= powers.max() / 10 ** (PAUSE_BELOW_LOUDEST_DB / 10), :3]
    scores = timeline[:, 2]
    if not np.isfinite(scores).all():
        return AudioError(name, "no score", "the model's output for it is not finite")
    score = scores.min() if combine == "lowest" else scores.mean()
    speechless = detector.preprocessing.holds_speech and not spoken
    return FileScore(np.float32(score), len(scores), channels, timeline, bool(speechless))


def _pieces(files: list[Path], detector: Detector, first_only: bool) -> Iterator[_Piece]:
    def of_file(path: Path) -> Iterator[_Piece]:
        wanted = detector.preprocessing
        try:
            blocks = read_blocks(path, wanted.sample_rate_hz, wanted.resampler)
            windows = detector.windows(blocks, str(path))
            yield from itertools.islice(windows, 1 if first_only else None)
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
