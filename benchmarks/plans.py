"""Compiles the engine's default accelerator steps for an H100, and counts the bytes they move.

It needs no GPU, only JAX's CUDA plug-in at jaxlib's version and `ptxas`:
pip install jax-cuda13-pjrt jax-cuda13-plugin nvidia-cuda-nvcc

These are a compiler's plans. They rank formulations and find waste, and they are not timings.

python benchmarks/plans.py --json
python benchmarks/plans.py --only naive,rfprompt --kernels 20
"""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh

from benchmarks import harness, traffic
from benchmarks.speech_jobs import Ours
from cljax.diagnostics.throughput import METHODS, TABLE_LANES, Workload
from cljax.models.backbones import XLS_R_300M, attention, random_backbone
from cljax.models.compute import Compute
from cljax.presets import rami, remasc
from cljax.sweeps.timing import Job
from cljax.train.devices import Layout

WORKS = (*METHODS, "scoring", "head", "rfprompt")
PRECISION = "bfloat16"
# The kernels are never run, so their machine code need not be good, or even exist.
NEVER_RUN = {
    "xla_backend_optimization_level": 0,
    "xla_gpu_disable_gpuasm_optimizations": True,
    "xla_gpu_mock_custom_calls": True,
}
# An H100 SXM with CUDA 13, in the fields of XLA's GpuTargetConfigProto.
_H100 = {
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    **{f"registers_per_{unit}_limit": 2**16 for unit in ("block", "core")},
    **{f"thread_dim_limit_{axis}": n for axis, n in {"x": 1024, "y": 1024, "z": 64}.items()},
    **{f"block_dim_limit_{axis}": 2**n - 1 for axis, n in {"x": 31, "y": 16, "z": 16}.items()},
    **{f"{part}_version": '"13.0.0"' for part in ("driver", "runtime", "compile_time_toolkit")},
    "dnn_version": '"9.10.0"',
}


def h100() -> Any:
    """A device that programs can be compiled for, and not run on."""
    jax.devices()  # JAX registers plug-ins when it first looks for devices.
    fields = " ".join(f"{name}: {value}" for name, value in _H100.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "H100" gpu_device_info {{ {fields} }} '
        "dnn_version_info { major: 9 minor: 10 }"
    )
    return topologies.get_topology_desc("", "cuda", target_config=target, topology="1x1x1").devices[
        0
    ]


@contextlib.contextmanager
def as_on_an_h100() -> Iterator[None]:
    """Makes cljax choose its paths as it would there."""
    from jax._src.cudnn import fused_attention_stablehlo as cudnn

    with (
        mock.patch.object(jax, "default_backend", lambda: "gpu"),
        mock.patch.object(attention, "_on_recent_nvidia_gpu", lambda: True),
        mock.patch.object(cudnn, "check_cudnn_version", lambda: 91_000),
        # XLA compiles cuDNN's attention only with cuDNN at hand. Under another name, the call keeps
        # its operands, results and layouts, which are all that is counted.
        mock.patch.object(cudnn, "get_custom_call_name", lambda *_, **__: "cudnn_attention"),
    ):
        yield


class _Reached(Exception):
    """Carries a call of one of the engine's programs out of the engine, in place of running it."""


class Call(NamedTuple):
    """A function of one lane, with the layout and the arguments that the engine gives it."""

    layout: Layout
    function: Callable[..., Any]
    own: Any
    common: Any


def first_call(job: Job) -> Call:
    """What a job would run first."""

    def program(layout: Layout, function: Callable[..., Any]) -> Callable[..., None]:
        def stop(own: Any, common: Any) -> None:
            raise _Reached(Call(layout, function, own, common))

        return stop

    try:
        with mock.patch.object(Layout, "program", program):
            job.run()
    except _Reached as reached:
        return reached.args[0]
    raise ValueError("The job ran none of the engine's programs.")


def compile_call(call: Call, lanes: int, device: Any) -> Any:
    """Compiles the call for some lanes on one device. Only the arguments' shapes are used."""
    mesh = Mesh(np.full((1, 1), device), call.layout.mesh.axis_names)
    layout = dataclasses.replace(call.layout, mesh=mesh, per_device=lanes)
    shaped = partial(jax.ShapeDtypeStruct, sharding=layout.everywhere)
    own, common = jax.eval_shape(lambda *both: both, call.own, call.common)
    own = jax.tree.map(lambda x: shaped((lanes, *x.shape[1:]), x.dtype), own)
    common = jax.tree.map(lambda x: shaped(x.shape, x.dtype), common)
    return layout.program(call.function).lower(own, common).compile(NEVER_RUN)


def job_and_lanes(work: str, quick: bool) -> tuple[Job, int]:
    """A job of some work, and how many lanes share a device in the papers' studies."""
    if work in ("head", "rfprompt"):
        system, prompted = rami.SMALL if quick else rami.PAPER, work == "rfprompt"
        config = XLS_R_300M if prompted and not quick else dataclasses.replace(XLS_R_300M, layers=2)
        ours = Ours(
            random_backbone(config, jax.random.key(0)),
            system,
            system.schedule.batch_size,
            PRECISION,
        )
        return ours.training("rfprompt" if prompted else "sequential"), 1
    workload = Workload(remasc.SMALL if quick else remasc.PAPER, Compute(PRECISION), batches=2)
    # Two lanes take the paths of thirty, without the memory.
    if work == "scoring":
        return workload.scoring(workload.lane("naive"), 2), TABLE_LANES
    return workload.training(workload.lane(work), 2), TABLE_LANES


def plan(work: str, quick: bool) -> tuple[Any, int]:
    """Some work compiled for an H100, and its lanes."""
    with as_on_an_h100():
        job, lanes = job_and_lanes(work, quick)
        return compile_call(first_call(job), lanes, h100()), lanes


def largest(kernels: list[traffic.Kernel], count: int, lanes: int) -> str:
    """A table of the kernels that move the most."""
    rows = [
        (
            f"{k.moved_bytes / lanes / 1e6:,.1f}",
            str(k.launches),
            k.name,
            k.results[:70],
            k.source[-70:],
        )
        for k in sorted(kernels, key=lambda kernel: -kernel.moved_bytes)[:count]
    ]
    return harness.markdown_table(("MB", "Launches", "Kernel", "Results", "Source"), rows)


def main() -> None:
    own = {"--kernels": {"type": int, "default": 0, "help": "list this many of the largest"}}
    options = harness.parse_options(__doc__, WORKS, own)
    if not any(find_spec(f"jax_cuda{version}_plugin") for version in (12, 13)):
        sys.exit(
            "Compiling for an H100 needs JAX's CUDA plug-in, though no GPU. Run: pip install "
            f"nvidia-cuda-nvcc jax-cuda13-pjrt=={jax.__version__} "
            f"jax-cuda13-plugin=={jax.__version__}"
        )
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    say, results = partial(print, file=sys.stderr if options.json else sys.stdout, flush=True), []
    caution = harness.QUICK_CAUTION * options.quick
    say(f"Plans for an H100 in {PRECISION}: one batch of one lane.{caution}\n")
    for work in options.only:
        compiled, lanes = plan(work, options.quick)
        kernels = traffic.kernels(compiled.as_text())
        name = work if work == "scoring" else f"{work} step"
        megabytes = sum(kernel.moved_bytes for kernel in kernels) / lanes / 1e6
        once = sum(kernel.moved_bytes for kernel in kernels if not kernel.repeats) / lanes / 1e6
        scratch = compiled.memory_analysis().temp_size_in_bytes / lanes / 1e6
        results.append({"name": name, "megabytes": round(megabytes, 1)})
        say(
            f"{name}: {megabytes:,.0f} MB moved ({once:,.0f} of them once for all of a call's "
            f"batches), {scratch:,.0f} MB of scratch memory; "
            f"lanes: {lanes}, launches for all: {sum(k.launches for k in kernels):,}."
        )
        if options.kernels > 0:
            say(f"\n{largest(kernels, options.kernels, lanes)}\n")
    if options.json:
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
