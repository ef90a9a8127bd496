"""The options by which `score`, `update` and `export` name one of a run's models."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from cljax.errors import InputError

if TYPE_CHECKING:
    from cljax.detect.detector import Detector
    from cljax.runs.saved import Saved


@dataclass(frozen=True)
class ModelChoice:
    """A trained model."""

    run: Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
    """A run folder or, to score or export, a published checkpoint such as AASIST.pth."""
    method: str | None = None
    """Which of its methods. By default the first; of a grid, the setting chosen on dev data."""
    ordering: str | None = None
    """The tasks learned, as in 2-1. By default the whole of its first ordering."""
    seed: int | None = None
    """Which of its seeds. By default the lowest."""
    backbone: str | None = None
    """Where the run's backbone is, if it has moved."""


@dataclass(frozen=True, kw_only=True)
class DetectorChoice(ModelChoice):
    """A trained model, and how its threshold is set."""

    false_accept_rate: float | None = None
    """Set the threshold to accept at most this fraction of the dev spoofs, such as 0.01. By default
    it is at the equal-error point."""


def chosen_model(options: ModelChoice) -> "Saved":
    """Finds the model, and says which it is."""
    from cljax.runs.run import load_run

    if options.run.is_file():
        raise InputError(f"{options.run} is no run. Give a checkpoint to cljax run --start-from.")
    saved = load_run(options.run).find(options.method, options.ordering, options.seed)
    others = f" It is the first of {saved.rivals + 1:,}: see --method, --ordering and --seed."
    if saved.settings_compared:
        print(f"The dev data chose among {saved.settings_compared} settings.", file=sys.stderr)
    print(f"Using {saved}.{others * bool(saved.rivals)}", file=sys.stderr)
    return saved


def chosen_detector(options: DetectorChoice) -> "Detector":
    """That model's detector, or a published checkpoint's."""
    from cljax.detect.detector import Detector

    rate = options.false_accept_rate
    if not options.run.expanduser().is_file():
        saved = chosen_model(options)
        if rate is not None:
            point = saved.operating_point(rate)
            print(
                f"The threshold is {point.threshold:.6g}. On the dev data of task "
                f"{', '.join(point.tasks)} it accepts {point.false_accept:.2%} of the spoofs and "
                f"rejects {point.false_reject:.2%} of the genuine speech.",
                file=sys.stderr,
            )
        return saved.detector(options.backbone, rate)
    if rate is not None:
        raise InputError(
            f"{options.run} holds no dev scores for --false-accept-rate. Score your recordings "
            "with it by cljax run --start-from, and give that run."
        )
    if options.method or options.ordering or options.seed is not None or options.backbone:
        raise InputError(
            f"{options.run} is one model. Leave out --method, --ordering, --seed and --backbone."
        )
    detector = Detector.from_torch(options.run)
    print(f"Using {detector.system} from {options.run}.", file=sys.stderr)
    return detector
