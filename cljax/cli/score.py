"""`cljax score`: scores and decisions for recordings."""

import contextlib
import gc
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from cljax.cli.choice import DetectorChoice, chosen_detector
from cljax.cli.flags import SCREEN
from cljax.errors import InputError
from cljax.files import atomic
from cljax.presets.options import TableOptions

FILES_PER_WRITE = 128


@dataclass(frozen=True, kw_only=True)
class Options(TableOptions, DetectorChoice):
    """Scores recordings with a trained detector. A higher score means genuine."""

    files: Annotated[tyro.conf.Positional[tuple[Path, ...]], tyro.conf.arg(metavar="FILE...")]
    """Audio files, folders of them, or manifests. A file that cannot be scored, such as one without
    speech, is reported and gets no score, and the exit status is then 1."""
    out: Path | None = None
    """Where to write the scores. By default they are printed."""
    timeline: Path | None = None
    """Also write each window's time and score to this CSV file."""
    format: Literal["csv", "asvspoof", "asvspoof5"] = "csv"
    """asvspoof is an id and a score on each line; asvspoof5 has tabs and a header."""
    windows: Literal["mean", "lowest", "first"] = "mean"
    """How the windows of a long recording make its score. first is what training hears."""
    threshold: float | None = None
    """The lowest score that counts as genuine, in place of the run's own from dev data."""


def run(options: Options) -> None:
    with _quick_imports():
        from cljax.data.audio import NO_SPEECH
        from cljax.data.survey import channel_remarks
        from cljax.runs import score_file
        from cljax.runs.scoring import UNSCORED, FileScore, score_files
        from cljax.sweeps.process import set_up_process

    if options.threshold is not None and not math.isfinite(options.threshold):
        raise InputError("--threshold must be a finite number.")
    if options.threshold is not None and options.false_accept_rate is not None:
        raise InputError("--threshold and --false-accept-rate both set the threshold. Give one.")
    set_up_process(alone=True)
    if options.out and options.timeline and options.out.resolve() == options.timeline.resolve():
        raise InputError("--out and --timeline name the same file. Give each its own.")
    recordings = score_file.list_recordings(options.files, options.genuine_label, options.root)
    score_file.check_ids(recordings, options.format)
    inputs = [options.run, *options.files, *recordings["path"]]
    if options.out:
        score_file.check_out(options.out, "scores", inputs)
    if options.timeline:
        score_file.check_out(options.timeline, "timeline", inputs)
    detector = chosen_detector(options)
    threshold = detector.threshold if options.threshold is None else options.threshold
    if threshold is None and options.format == "csv":
        _warn("this detector has no threshold from dev data. For decisions, give --threshold.")
    _warn(*detector.preprocessing.remarks)

    results, failed = score_files(detector, recordings["path"], options.windows), 0
    channels = set[int]()
    with contextlib.ExitStack() as stack:
        write_scores = stack.enter_context(_writer(options.out))
        write_timeline = options.timeline and stack.enter_context(_writer(options.timeline))
        # A bar would take over the standard output, and so the scores.
        show = stack.enter_context(SCREEN.progress()) if options.out else lambda *_: None
        for start in range(0, len(recordings), FILES_PER_WRITE):
            good: dict[int, FileScore] = {}
            for row, result in enumerate(itertools.islice(results, FILES_PER_WRITE), start):
                show("Scoring", row + 1, len(recordings))
                if not isinstance(result, FileScore):
                    failed += 1
                    _warn(str(result))
                    if result.cause in (NO_SPEECH, "silent"):  # So that metrics can count it.
                        good[row] = UNSCORED
                    continue
                good[row] = result
                channels.add(result.channels)
                if result.speechless:
                    _warn(f"{recordings['path'][row]}: too little speech for a decision")
            scored = recordings.iloc[list(good)], list(good.values())
            write_scores(score_file.scores_text(*scored, threshold, options.format, start == 0))
            if write_timeline:
                write_timeline(score_file.timeline_text(*scored, start == 0))
    _warn(*channel_remarks(channels, detector.preprocessing.microphones))
    if failed:
        _warn(f"{failed:,} of {len(recordings):,} files could not be scored.")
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
        SCREEN.remark(message)


@contextlib.contextmanager
def _writer(out: Path | None) -> Iterator[Callable[[str], int]]:
    try:
        if out is None:
            yield sys.stdout.write
            sys.stdout.flush()
        else:
            with atomic(out.resolve()) as scratch, scratch.open("w", encoding="utf-8") as file:
                yield file.write
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write to {out or 'the standard output'}: "
            f"{error.strerror or error}. Make room, or name another file."
        ) from error
