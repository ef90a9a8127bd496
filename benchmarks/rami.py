"""Times cljax beside PyTorch at XLS-R 300M's shape. Needs Linux and the `torch` extra.

python benchmarks/rami.py --only step,head-only --json
"""

import dataclasses
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

SECTIONS = ("step", "head-only", "head-methods", "prompt-methods")


def main() -> None:
    from benchmarks import harness

    options = harness.parse_options(__doc__, SECTIONS)

    from benchmarks.rami_work import Sections
    from cljax.models.backbones import XLS_R_300M
    from cljax.presets.rami import PAPER, SMALL

    sliver = {"layers": 2, "width": 64, "feed_forward_width": 64, "conv_channels": (16,) * 7}
    config = dataclasses.replace(XLS_R_300M, **sliver) if options.quick else XLS_R_300M
    with harness.scratch_folder():
        work = Sections(config, SMALL if options.quick else PAPER, options.quick)
        sections = {name: getattr(work, name.replace("-", "_")) for name in SECTIONS}
        harness.run_sections(sections, options)


if __name__ == "__main__":
    main()
