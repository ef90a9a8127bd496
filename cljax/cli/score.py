"""`cljax score`: scores and decisions for recordings."""

import contextlib
import gc
import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TextIO

import tyro

from cljax.cli.choice import ModelChoice, chosen_model
from cljax.errors import InputError
from cljax.files import atomic

FILES_PER_WRITE = 512


@dataclass(frozen=True, kw_only=True)
class Options(ModelChoice):
    """Scores recordings with a trained detector. A higher score means genuine.

    A file that cannot be scored is reported and left out, and the exit status is then 1.
    """

    files: Annotated[tyro.conf.Positional[tuple[Path, ...]], tyro.conf.arg(metavar="FILE...")]
    """Audio files, folders of them, or manifests."""
    out: Path | None = None
    """Where to write the scores. By default they are printed."""
    format: Literal["csv", "asvspoof", "asvspoof5"] = "csv"
    """asvspoof is an id and a score on each line; asvspoof5 has tabs and a header."""
    windows: Literal["mean", "lowest", "first"] = "mean"
    """How the windows of a long recording make its score. first is what the benchmarks do."""
    threshold: float | None = None
    """The lowest score that counts as genuine, in place of the run's own from dev data."""


def run(options: Options) -> None:
    with _quick_imports():
        import numpy as np

        from cljax.cli.process import set_up_process
        from cljax.cli.progress import progress_bar
        from cljax.data.survey import channel_remarks
        from cljax.runs.detector import Detector
        from cljax.runs.score_file import check_ids, check_out, list_recordings, to_text
        from cljax.runs.scoring import FileScore, score_files

    if options.threshold is not None and not math.isfinite(options.threshold):
        raise InputError("--threshold must be a finite number.")
    hosts = set_up_process(alone=True)
    saved, recordings = chosen_model(options), list_recordings(options.files)
    check_ids(recordings, options.format)
    if options.out:
        check_out(options.out, saved.folder, [*options.files, *recordings["path"]])
    detector = Detector.from_saved(saved, options.backbone)
    threshold = detector.threshold if options.threshold is None else options.threshold
    if threshold is None and options.format == "csv":
        _warn("this run has no threshold from dev data. For decisions, give --threshold.")

    results, failed = score_files(detector, recordings["path"], options.windows), 0
    channels = set[int]()
    # A bar would take over the standard output, and so the scores.
    bar = progress_bar(hosts) if options.out else contextlib.nullcontext(lambda *_: None)
    with _destination(options.out) as output, bar as show:
        for start in range(0, len(recordings), FILES_PER_WRITE):
            good: dict[int, FileScore] = {}
            for row, result in enumerate(itertools.islice(results, FILES_PER_WRITE), start):
                show("Scoring", row + 1, len(recordings))
                if isinstance(result, FileScore):
                    good[row] = result
                    channels.add(result.channels)
                else:
                    failed += 1
                    _warn(str(result))
            scored = recordings.iloc[list(good)].assign(
                score=np.array([result.score for result in good.values()], np.float32),
                windows=[result.windows for result in good.values()],
            )
            output.write(to_text(scored, threshold, options.format, header=start == 0))
    _warn(*channel_remarks(channels, detector.preprocessing.microphones))
    if failed:
        _warn(f"{failed:,} of {len(recordings):,} files could not be scored, and are left out.")
        sys.exit(1)


@contextlib.contextmanager
def _quick_imports() -> Iterator[None]:
    """Keeps the garbage collector from searching JAX's modules as they load, later and at exit."""
    fresh = "jax" not in sys.modules
    if fresh:
        gc.disable()
    yield
    if fresh:
        gc.freeze()
        gc.enable()


def _warn(*messages: str) -> None:
    for message in messages:
        print(f"cljax: {message}".encode(errors="backslashreplace").decode(), file=sys.stderr)


@contextlib.contextmanager
def _destination(out: Path | None) -> Iterator[TextIO]:
    try:
        if out is None:
            yield sys.stdout
            sys.stdout.flush()
        else:
            with atomic(out.resolve()) as scratch, scratch.open("w", encoding="utf-8") as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write the scores to {out or 'the standard output'}: "
            f"{error.strerror or error}. Make room, or give another --out."
        ) from error
