"""What the benchmark scripts share: worker processes, compile time, and JSON or Markdown."""

import argparse
import contextlib
import dataclasses
import json
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
import psutil

from cljax.diagnostics.throughput import describe_devices
from cljax.screen import Screen
from cljax.sweeps.process import set_up_process
from cljax.sweeps.timing import Job, Timing
from cljax.train.devices import compiler_options

EAGER, TUNED = "torch eager", "torch tuned"
QUIET = Screen(quiet=True)
QUICK_CAUTION = " Quick mode: these figures mean nothing."
# glibc then keeps freed memory, instead of mapping every large tensor anew.
RETAINING_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
CLJAX = "from cljax.cli import main; main()"
_STATUS_AT_EXIT = (
    "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
)


class Row(NamedTuple):
    """Our time beside a baseline's. `remark` is for Markdown only."""

    name: str
    ours: Timing
    baseline: str
    theirs: Timing
    target: str = ""
    remark: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs.seconds / self.ours.seconds


class Section(NamedTuple):
    """One table."""

    title: str
    note: str
    rows: list[Row]


def against_torch(
    name: str, ours: Timing, torch: Mapping[str, Timing], targets: Mapping[str, str] | None = None
) -> list[Row]:
    """Rows against eager PyTorch, and against the fastest of all its variants."""
    best, targets = min(torch, key=lambda variant: torch[variant].seconds), targets or {}
    return [
        Row(name, ours, EAGER, torch[EAGER], targets.get(EAGER, "")),
        Row(name, ours, TUNED, torch[best], targets.get(TUNED, ""), f"best: {best}"),
    ]


def duration(seconds: float) -> str:
    """Three digits, with a unit."""
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table, without the columns that are empty."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    first, *others = zip(*columns, strict=True)
    return "\n".join(f"| {' | '.join(line)} |" for line in (first, ["---"] * len(first), *others))


def to_markdown(section: Section) -> str:
    """A section's heading, note and table."""
    header = "Work", "cljax", "Baseline", "Its time", "Ratio", "Target", "Warm-up, s", "Remark"
    lines = []
    for row in section.rows:
        warm_ups = row.ours.warm_up_seconds, row.theirs.warm_up_seconds
        times = duration(row.ours.seconds), row.baseline, duration(row.theirs.seconds)
        apart = "{:.1f} / {:.1f}".format(*warm_ups) if any(warm_ups) else ""
        lines.append((row.name, *times, f"{row.ratio:.2f}", row.target, apart, row.remark))
    return f"### {section.title}\n\n{section.note}\n\n{markdown_table(header, lines)}\n"


def to_json(sections: Sequence[Section]) -> str:
    """Each row's name, baseline and ratio."""
    rows = [row for section in sections for row in section.rows]
    return json.dumps(
        [{"name": row.name, "baseline": row.baseline, "ratio": row.ratio} for row in rows], indent=1
    )


def describe_machine() -> str:
    """The processor, the devices and the libraries' versions."""
    info = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in info if line.startswith("model name")]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {names[0] if names else platform.machine()}, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB; JAX {version('jax')} on "
        f"{describe_devices()}; PyTorch {version('torch')}."
    )


def peak_memory_bytes(status: str | None = None) -> int:
    """The highest resident memory in a process's status, by default this one's.

    `ru_maxrss` would count its parent's too.
    """
    status = status or Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


class Cost(NamedTuple):
    """The wall time and the peak memory of a whole process."""

    seconds: float
    peak_bytes: int


def fresh_process(*arguments: Any, code: str = CLJAX, cache: Path | None = None) -> Cost:
    """Runs the command, or other Python code, with this process's cache or with another."""
    environment = os.environ | ({"CLJAX_CACHE": str(cache)} if cache else {})
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    line, start = [sys.executable, "-c", _STATUS_AT_EXIT + code, *arguments], time.perf_counter()
    ended = subprocess.run([*map(str, line)], env=environment, capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(ended.stderr)
    return Cost(time.perf_counter() - start, peak_memory_bytes(ended.stdout))


def matrix_product(size: int) -> Job:
    """A large float32 product in JAX. A unit is one floating-point operation."""
    matrix = jax.device_put(np.random.default_rng(0).random((size, size), np.float32))
    product = jax.jit(lambda x: x @ x, compiler_options=compiler_options())
    return Job(lambda: product(matrix).block_until_ready(), 2 * size**3)


def covered_seconds(spans: Sequence[tuple[float, float]]) -> float:
    """The length of the union of some spans."""
    total, reached = 0.0, -np.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0.0)
        reached = max(reached, end)
    return total


def compile_time_apart(call: Callable[[], Any]) -> Timing:
    """Times one call, less what JAX reports as tracing, lowering and compiling."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(listen)
    try:
        start = time.perf_counter()
        call()
        seconds = time.perf_counter() - start
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
    return Timing(seconds - covered_seconds(spans), covered_seconds(spans))


_WORKER_JOBS: list[Job] = []


def _make_job(factory: Callable[..., Job], *arguments: Any) -> tuple[int, int]:
    _WORKER_JOBS.append(factory(*arguments))
    return len(_WORKER_JOBS) - 1, _WORKER_JOBS[-1].units


def _run_job(index: int, warming: bool) -> None:
    job = _WORKER_JOBS[index]
    (job.warm_up if warming and job.warm_up else job.run)()


@dataclasses.dataclass(frozen=True)
class Worker:
    """Another process, which works only while this one waits for it."""

    executor: ProcessPoolExecutor

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of a module's function, called there."""
        return self.executor.submit(function, *arguments).result()

    def job(self, factory: Callable[..., Job], *arguments: Any) -> Job:
        """A job that is made and run there."""
        index, units = self.call(_make_job, factory, *arguments)
        return Job(
            lambda: self.call(_run_job, index, False),
            units,
            lambda: self.call(_run_job, index, True),
        )


@contextlib.contextmanager
def worker(environment: Mapping[str, str] | None = None) -> Iterator[Worker]:
    """A fresh process, with extra environment variables."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        with mock.patch.dict(os.environ, environment or {}):
            executor.submit(os.getpid).result()
        yield Worker(executor)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Sets this process up as a command does, but with empty caches in a temporary folder."""
    # JAX would otherwise reserve most of a GPU, which PyTorch needs too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with tempfile.TemporaryDirectory(prefix="cljax-benchmark-") as folder:
        os.environ["CLJAX_CACHE"] = str(Path(folder, "cache"))
        set_up_process()
        yield Path(folder)


def parse_options(
    description: str,
    names: Sequence[str],
    own: Mapping[str, Mapping[str, Any]] | None = None,
    extra: Sequence[str] = (),
) -> argparse.Namespace:
    """Reads `--json`, `--quick` and `--only`, which becomes a list of sections.

    Args:
        own: The script's other flags, each with the keywords of `add_argument`.
        extra: Sections that run only when they are named.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print JSON; the tables go to stderr")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--only", default=",".join(names), help="sections (default: %(default)s)")
    for flag, keywords in (own or {}).items():
        parser.add_argument(flag, **keywords)
    options = parser.parse_args()
    options.only = options.only.replace(" ", "").lower().split(",")
    names = [*names, *extra]
    if unknown := [name for name in options.only if name not in names]:
        parser.error(f"there is no section '{unknown[0]}'. Choose from {', '.join(names)}.")
    return options


def run_sections(
    sections: Mapping[str, Callable[[], Section]], options: argparse.Namespace
) -> None:
    """Runs the chosen sections, and prints each as it ends."""
    tables, finished = sys.stderr if options.json else sys.stdout, []
    print(f"{describe_machine()}{QUICK_CAUTION * options.quick}\n", file=tables, flush=True)
    for name in options.only:
        start = time.perf_counter()
        finished.append(sections[name]())
        print(to_markdown(finished[-1]), file=tables, flush=True)
        print(f"({name} took {time.perf_counter() - start:.0f} s)\n", file=sys.stderr)
    if options.json:
        print(to_json(finished))
