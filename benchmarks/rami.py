"""Times the deepfake detectors beside eager and tuned PyTorch. Needs Linux and the `torch` extra.

The backbone has XLS-R 300M's shape. The sections head-methods and prompt-methods compare cljax's
methods with each other, and run only when they are named. Without AVX-512 or bfloat16
instructions, PyTorch is very slow in the section rfprompt-bfloat16, which therefore comes last.

python benchmarks/rami.py
python benchmarks/rami.py --only head,raw-aasist --json
"""

import contextlib
import dataclasses
import functools
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

SECTIONS = ("head", "raw-aasist", "rfprompt", "head-only", "rfprompt-bfloat16")
EXTRA = ("head-methods", "prompt-methods")


def main() -> None:
    from benchmarks import harness

    options = harness.parse_options(__doc__, SECTIONS, extra=EXTRA)

    from benchmarks.rami_work import Sections
    from benchmarks.torch_jobs import TorchWork, torch_device, tuned_worker
    from cljax.data.audio import Preprocessing
    from cljax.diagnostics.throughput import Workload
    from cljax.models.backbones import XLS_R_300M
    from cljax.presets.rami import PAPER, SMALL
    from cljax.systems import raw_aasist

    sliver = {"layers": 2, "width": 64, "feed_forward_width": 64, "conv_channels": (16,) * 7}
    config = dataclasses.replace(XLS_R_300M, **sliver) if options.quick else XLS_R_300M
    brief = dataclasses.replace(raw_aasist.SMALL, preprocessing=Preprocessing(samples=4000))
    systems = (SMALL, brief) if options.quick else (PAPER, raw_aasist.PAPER)
    with harness.scratch_folder(), contextlib.ExitStack() as stack:
        torch = TorchWork(Workload(), torch_device(), options.quick)
        work = Sections(config, *systems, torch, functools.cache(lambda: tuned_worker(stack)))
        sections = {name: getattr(work, name.replace("-", "_")) for name in SECTIONS + EXTRA}
        harness.run_sections(sections, options)


if __name__ == "__main__":
    main()
