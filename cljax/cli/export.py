"""`cljax export`: a detector that needs only JAX."""

import sys
from dataclasses import dataclass
from pathlib import Path

from cljax.cli.choice import DetectorChoice, chosen_detector


@dataclass(frozen=True, kw_only=True)
class Options(DetectorChoice):
    """Writes a jax.export program from waveforms to scores, its weights, and its threshold."""

    out: Path
    """A new or empty folder."""
    clips_per_step: int = 8
    """The program takes a batch of any size, and works through it this many clips at a time."""
    embed_weights: bool = True
    """Put the weights inside the program, which holds 2 GB. If not, they are an argument."""


def run(options: Options) -> None:
    from cljax.detect.export import DESCRIPTION_FILE, PROGRAM_FILE, WEIGHTS_FILE, export_detector

    export_detector(
        chosen_detector(options),
        options.out,
        clips_per_step=options.clips_per_step,
        embed_weights=options.embed_weights,
    )
    names = f"{PROGRAM_FILE}, {WEIGHTS_FILE} and {DESCRIPTION_FILE}"
    print(
        f"Wrote {names} in {options.out}. Keep {options.run}: a JAX that is over six months newer "
        "than this one may need the same command again.",
        file=sys.stderr,
    )
