"""Measurements that need a process of their own. Run as a module, it is `cljax` cut short."""

import os
import sys
from pathlib import Path
from typing import Any

import jax

from cljax.cli import main
from cljax.train.task import Runner


def small_run(data: Path, seeds: int, folder: Path) -> tuple[Any, int]:
    """The timing and the peak memory of naive training with the small model."""
    from benchmarks.harness import QUIET, compile_time_apart, peak_memory_bytes
    from cljax.presets.options import RemascOptions
    from cljax.presets.remasc import place
    from cljax.sweeps.folder import run_experiment
    from cljax.sweeps.process import set_up_process

    def run() -> None:
        options = RemascOptions(data=data, out=folder, scale="small", seeds=seeds, references=False)
        run_experiment(*place(options, QUIET))

    set_up_process()
    return compile_time_apart(run), peak_memory_bytes()


def stop_after_first_epoch() -> None:
    """Runs the command line until its first epoch's steps are done, and exits with status 0."""
    train_epoch = Runner.train_epoch

    def once(*arguments: Any) -> None:
        jax.block_until_ready(train_epoch(*arguments))
        os._exit(0)

    Runner.train_epoch = once
    main()
    sys.exit("The command ended without training.")


if __name__ == "__main__":
    stop_after_first_epoch()
