"""Runs a toy experiment as a process of its own: `toy_host.py FOLDER DEVICES [UPDATES]`.

With UPDATES, the process kills itself after that many progress updates.
"""

import itertools
import os
import resource
import signal
import sys
from pathlib import Path

import jax
from toy import toy

from cljax.errors import InputError
from cljax.runs import store
from cljax.sweeps import process
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment
from cljax.train.devices import Hardware
from cljax.train.sweep import Keeping

EXPERIMENT = Experiment(toy(), "gpm", "1-2,2-1", seeds=3, references=False)

if __name__ == "__main__":
    folder, devices, *fatal = sys.argv[1:]
    process.HEARTBEAT_SECONDS = 6
    # The toy trains faster than it writes. In step, a kill always finds some trainings stored.
    store.MAX_QUEUED_BYTES = 0
    hosts, updates = process.set_up_process(int(devices)), itertools.count()

    def show(label, done, total):
        if label != "Training":
            return
        if [str(next(updates))] == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        print(total - done, flush=True)

    if "FILE_BYTES" in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 1e9)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(os.environ["FILE_BYTES"]),) * 2)
    try:
        run_experiment(
            EXPERIMENT,
            Path(folder),
            hardware=Hardware(split_batches="SPLIT_BATCHES" in os.environ),
            keeping=Keeping(snapshot_seconds=0),
            hosts=hosts,
            show=show,
        )
    except InputError as error:
        sys.exit(str(error))
