"""Times cljax beside PyTorch on M-ALRAD. Needs Linux and the `torch` extra.

python benchmarks/remasc.py --plot lanes.png
python benchmarks/remasc.py --only steps,scoring --json
"""

import contextlib
import functools
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

STEP_SECTIONS = ("steps", "projection", "lanes", "scoring", "end-of-task")
SWEEP_SECTIONS = ("preparation", "sweep", "second-start", "scaling")


def main() -> None:
    # Worker processes import this file, and should hold no more than they use.
    from benchmarks import harness

    plot = {"--plot": {"type": Path, "help": "where to draw throughput against lanes"}}
    options = harness.parse_options(__doc__, STEP_SECTIONS + SWEEP_SECTIONS, plot)

    from benchmarks.remasc_steps import Steps
    from benchmarks.remasc_sweeps import Sweeps
    from benchmarks.torch_jobs import TorchWork, torch_device, tuned_worker
    from cljax.diagnostics.throughput import Workload
    from cljax.presets.remasc import SMALL

    with harness.scratch_folder() as folder, contextlib.ExitStack() as stack:
        tuned = functools.cache(lambda: tuned_worker(stack))
        workload = Workload(SMALL, batches=2, gpm_rank=8) if options.quick else Workload()
        steps = Steps(TorchWork(workload, torch_device(), options.quick), tuned, options.plot)
        sweeps = Sweeps(torch_device(), folder, options.quick)
        sections = {
            name: getattr(owner, name.replace("-", "_"))
            for owner, names in ((steps, STEP_SECTIONS), (sweeps, SWEEP_SECTIONS))
            for name in names
        }
        harness.run_sections(sections, options)


if __name__ == "__main__":
    main()
