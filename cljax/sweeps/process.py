"""The JAX settings of a command's process. The library itself changes none."""

import importlib.util
import os

import jax

from cljax.data.cache_space import compiled_folder
from cljax.errors import InputError
from cljax.runs.checkpoint import quieten_orbax
from cljax.train.store import Hosts

HEARTBEAT_SECONDS = 30


def set_up_process(cpu_devices: int | None = None, *, alone: bool = False) -> Hosts:
    """Turns on the compilation cache and, unless `alone`, joins any other hosts."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(compiled_folder()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    quieten_orbax()
    if cpu_devices is not None:
        if cpu_devices < 1:
            raise InputError("`cpu_devices=` must be 1 or more.")
        try:
            jax.config.update("jax_num_cpu_devices", cpu_devices)
        except RuntimeError as error:
            raise InputError("`cpu_devices=` needs a process that has not used JAX yet.") from error
    if not alone and not jax.distributed.is_initialized():
        _join_cluster()
    return Hosts(jax.process_index(), jax.process_count())


def _join_cluster() -> None:
    environment = os.environ
    # That service takes SIGTERM for a notice, and a scheduler could then not stop the run.
    jax.config.update("jax_enable_preemption_service", False)
    if "JAX_COORDINATOR_ADDRESS" in environment and "JAX_NUM_PROCESSES" in environment:
        if "JAX_PROCESS_ID" not in environment:
            raise InputError("JAX_NUM_PROCESSES is set. Also set JAX_PROCESS_ID, from 0, on each.")
        jax.distributed.initialize(
            num_processes=int(environment["JAX_NUM_PROCESSES"]),
            process_id=int(environment["JAX_PROCESS_ID"]),
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    elif _in_tpu_cluster() or int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        jax.distributed.initialize(heartbeat_timeout_seconds=HEARTBEAT_SECONDS)


def _in_tpu_cluster() -> bool:
    environment = os.environ
    if environment.get("JAX_PLATFORMS") == "cpu" or not importlib.util.find_spec("libtpu"):
        return False
    # Importing JAX sets this on a machine without TPU chips, as do hosts without a cloud's records.
    if "TPU_SKIP_MDS_QUERY" not in environment:
        return True
    hosts = environment.get("TPU_PROCESS_ADDRESSES", environment.get("TPU_WORKER_HOSTNAMES", ""))
    slices = int(environment.get("MEGASCALE_NUM_SLICES", 1))
    return "," in hosts or slices > 1 or "TPU_PROCESS_ADDRESSES_PATH" in environment
