"""Checks cljax's accelerator path on your GPU, and times it beside eager and tuned PyTorch.

It needs Linux and the CUDA builds of JAX and PyTorch. Each result is printed as it comes, and a
contender that fails or runs out of time loses only its own figure.

python benchmarks/gpu.py
python benchmarks/gpu.py --only check,naive --json
"""

# ruff: noqa: E402 (the repository's root must be on the path first)
import contextlib
import dataclasses
import gc
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
if __name__ == "__main__":
    sys.path[0] = str(ROOT)

import jax

from benchmarks import agreement, harness
from benchmarks.harness import EAGER, TUNED, Row, Section
from benchmarks.speech_jobs import Ours
from cljax.diagnostics.throughput import TABLE_LANES, Workload, table_work
from cljax.models.backbones import XLS_R_300M, random_backbone
from cljax.models.compute import Compute
from cljax.presets import rami, remasc
from cljax.sweeps.process import set_up_process
from cljax.sweeps.timing import Timing, race
from cljax.systems import OnFrames

WORKS = {"naive": "naive step", "gpm": "gpm step", "scoring": "scoring", "head": "head step"}
SECTIONS = ("check", *WORKS, "compiled", "forms")
OURS = "cljax"
DEFAULT = Compute("bfloat16")
FORMS = {
    "cljax with products": Compute("bfloat16", "product"),
    "cljax in float32": Compute("float32"),
}
STREAMS = 8
_GRAPH = {"channels_last": True, "cuda_graph": True}
_HALF = _GRAPH | {"bfloat16": True}
VARIANTS: dict[str, dict[str, Any]] = {
    "torch bfloat16 graph": _HALF,
    "torch bfloat16 graphs on streams": _HALF | {"models": STREAMS},
    "torch TF32 graph": _GRAPH,
    "torch TF32 graphs on streams": _GRAPH | {"models": STREAMS},
    # cuDNN is not always at its best in channels-last with so few channels.
    "torch TF32 channels-first graphs on streams": {"cuda_graph": True, "models": STREAMS},
}
COMPILED = {
    "torch compiled bfloat16 graph": _HALF | {"compiled": True},
    "torch compiled bfloat16 graphs on streams": _HALF | {"compiled": True, "models": STREAMS},
}
ENVIRONMENT = harness.RETAINING_ALLOCATOR | {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}


def _workload(quick: bool, compute: Compute = DEFAULT) -> Workload:
    if quick:
        brief = dataclasses.replace(remasc.SMALL.preprocessing, samples=1024)
        system = dataclasses.replace(remasc.SMALL, preprocessing=brief)
        return Workload(system, compute, batches=2, gpm_rank=8)
    return Workload(compute=compute)


def _head_shape(quick: bool) -> tuple[OnFrames, int]:
    return (rami.SMALL, 2) if quick else (rami.PAPER, rami.PAPER.schedule.batch_size)


def describe() -> tuple[str, str]:
    """The machine in words, and JAX's kind of device."""
    return harness.describe_machine(), jax.default_backend()


def check_all(cases: Mapping[str, Sequence[agreement.Case]]) -> dict[tuple[str, str], Any]:
    """The errors by model and precision, or the text of a failure. They compile side by side."""

    def one(key: tuple[str, str]) -> Any:
        try:
            return agreement.check(*key, cases[key[0]])
        except Exception:
            return traceback.format_exc()

    set_up_process()
    keys = [(model, precision) for model in cases for precision in agreement.LIMITS]
    with ThreadPoolExecutor() as threads:
        return dict(zip(keys, threads.map(one, keys), strict=True))


def time_ours(work: str, compute: Compute, quick: bool) -> tuple[Timing, int]:
    """The time of a unit of some work through the engine, and the lanes that shared it."""
    set_up_process()
    if work == "head":
        # The head reads stored features, so the backbone only gives their shape.
        backbone = random_backbone(dataclasses.replace(XLS_R_300M, layers=1), jax.random.key(0))
        ours = Ours(backbone, *_head_shape(quick), compute.precision, steps=2 if quick else 16)
        job, lanes = ours.training("sequential"), 1
    else:
        workload = _workload(quick, compute)
        lane = workload.lane("gpm" if work == "gpm" else "naive")
        lanes = workload.lanes_that_fit(lane, TABLE_LANES)
        job = (workload.scoring if work == "scoring" else workload.training)(lane, lanes)
    return race({"": job}, 1 if quick else 5)[""], lanes


def time_torch(work: str, settings: dict[str, Any], device: str, quick: bool) -> tuple[Timing, int]:
    """The same for PyTorch. Without settings it is eager, which must be timed first."""
    from benchmarks.baselines.learner import Tuning
    from benchmarks.torch_jobs import AasistWork, TorchWork, tune_process

    gc.collect()  # Destroying an earlier CUDA graph during a capture would spoil the capture.
    if settings:
        tune_process()
    tuning, torch = Tuning(**settings), TorchWork(_workload(quick), device, quick)
    if device == "cpu":
        tuning = dataclasses.replace(tuning, cuda_graph=False, models=min(tuning.models, 2))
    if work == "head":
        system, batch = _head_shape(quick)
        frames = XLS_R_300M.frames(system.preprocessing.samples)
        job = torch.aasist(AasistWork((batch, frames, XLS_R_300M.width)), tuning)
    else:
        job = torch.scoring("naive", tuning) if work == "scoring" else torch.training(work, tuning)
    return race({"": job}, 1 if quick else 5)[""], tuning.models


@dataclasses.dataclass
class Attempts:
    """Calls functions in another process, which is replaced after a failure.

    A failed CUDA call can spoil its whole process. JAX and PyTorch also bring their own CUDA
    libraries, and keep the memory that they have used, so they never share one.
    """

    deadline: float
    say: Callable[[str], None]
    failed: list[str] = dataclasses.field(default_factory=list)
    _open: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    _worker: harness.Worker | None = None

    def __call__(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """The function's result, or None once the reason has been printed."""
        try:
            if time.monotonic() > self.deadline:
                raise TimeoutError
            if self._worker is None:
                self._worker = self._open.enter_context(harness.worker(ENVIRONMENT))
                self._open.callback(_end, self._worker.call(os.getpid))
            future = self._worker.executor.submit(function, *arguments)
            return future.result(self.deadline - time.monotonic())
        except TimeoutError:
            self.say(f"{name}: no time was left.")
        except Exception as error:
            self.say(f"{name}: FAILED.\n{str(error.__cause__ or error)[-2000:]}")
            self.failed.append(name)
        self.close()
        return None

    def close(self) -> None:
        """Ends the process. The next call starts another."""
        self._worker = None
        self._open.close()


def _end(process: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(process, signal.SIGKILL)


def run_checks(attempt: Attempts, golden: Path | None, quick: bool) -> bool:
    """Prints each case's errors, and returns whether all are within their limits."""
    cases: dict[str, dict[str, agreement.Case]] = {}
    for model, shape in (agreement.QUICK_SHAPES if quick else agreement.SHAPES).items():
        found = {
            "random weights": attempt(f"{model} in PyTorch", agreement.random_case, model, shape)
        }
        if golden:
            found["golden values"] = agreement.golden_case(model, golden)
        cases[model] = {name: case for name, case in found.items() if case}
    attempt.close()
    results = attempt("cljax check", check_all, {m: [*c.values()] for m, c in cases.items()})
    passed = results is not None
    for (model, precision), each in (results or {}).items():
        if isinstance(each, str):
            attempt.say(f"{model}, {precision}: FAILED.\n{each[-2000:]}")
            passed = False
            continue
        for name, errors in zip(cases[model], each, strict=True):
            passed &= (agrees := errors.within(agreement.LIMITS[precision]))
            attempt.say(
                f"{model}, {precision}, {name}: {'agrees' if agrees else 'DISAGREES'}. Errors: "
                f"logits {errors.logits:.1e}, gradients {errors.median_gradient:.1e} (median), "
                f"{errors.worst_gradient:.1e} (worst)."
            )
    return passed


def contenders(
    only: Sequence[str], device: str, quick: bool
) -> Iterator[list[tuple[str, str, Callable[[], tuple[Timing, int]]]]]:
    """For each process, its works, contenders and calls. What takes longest to compile is last."""
    works = [work for work in WORKS if work in only]

    def in_torch(variants: Mapping[str, dict[str, Any]]) -> list[Any]:
        return [
            (work, name, partial(time_torch, work, settings, device, quick))
            for name, settings in variants.items()
            for work in works
            # Our head's time is one model's, too.
            if not (work == "head" and "models" in settings)
        ]

    yield [(work, OURS, partial(time_ours, work, DEFAULT, quick)) for work in works]
    yield in_torch({EAGER: {}} | VARIANTS)
    if "compiled" in only:
        yield sorted(in_torch(COMPILED), key=lambda each: each[0] == "head")
    if "forms" in only:
        yield [("naive", n, partial(time_ours, "naive", form, quick)) for n, form in FORMS.items()]


def compare(timings: Mapping[str, Mapping[str, Timing]]) -> Section:
    """The ratios that the finished timings allow, and the paper's table's hours."""
    ours = {work: each[OURS] for work, each in timings.items() if OURS in each}
    rows = []
    for work, timing in ours.items():
        torch = {name: t for name, t in timings[work].items() if name.startswith("torch")}
        if EAGER in torch:
            targets = {EAGER: "≥ 10", TUNED: "≥ 2"} if work in ("naive", "gpm") else {}
            # Eager PyTorch does not stand in for tuned variants that all failed.
            rows += harness.against_torch(WORKS[work], timing, torch, targets)[: len(torch)]
        rows += [Row(WORKS[work], timing, n, t) for n, t in timings[work].items() if n in FORMS]
    note = "One step of one lane, or one utterance scored, in bfloat16."
    if {"naive", "gpm", "scoring"} <= ours.keys():
        steps = {method: ours[method].seconds for method in ("naive", "gpm")}
        hours = table_work().hours(steps, ours["scoring"].seconds)
        note += f" The paper's table is projected at {hours:,.1f} hours (target on one H100: 3)."
    return Section("Against PyTorch", note, rows)


def _golden_folder(given: Path | None, quick: bool) -> Path | None:
    folder = given or ROOT.parent / "shared" / "data" / "golden"
    files = [path for model in agreement.SHAPES for path in agreement.golden_files(model, folder)]
    missing = [path for path in files if not path.is_file()]
    if given and missing:
        sys.exit(f"{missing[0]} does not exist. Give the folder that holds the golden values.")
    return None if missing or quick else folder


def main() -> None:
    own = {
        "--golden": {"type": Path, "help": "the golden values (default: ../shared/data/golden)"},
        "--minutes": {"type": float, "default": 8, "help": "when to stop (default: %(default)s)"},
    }
    options, start = harness.parse_options(__doc__, SECTIONS, own), time.monotonic()
    golden = _golden_folder(options.golden, options.quick)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    say = partial(print, file=sys.stderr if options.json else sys.stdout, flush=True)

    def report(text: str) -> None:
        say(f"[{time.monotonic() - start:3.0f} s] {text}")

    timings: dict[str, dict[str, Timing]] = {work: {} for work in WORKS}
    with contextlib.closing(Attempts(start + 60 * options.minutes, report)) as attempt:
        machine, backend = attempt("cljax set-up", describe) or sys.exit(1)
        say(machine + harness.QUICK_CAUTION * options.quick + "\n")
        if backend != "gpu" and not options.quick:
            sys.exit("JAX finds no GPU. Install its CUDA build, or try this script with --quick.")
        attempt.close()
        passed = "check" not in options.only or run_checks(attempt, golden, options.quick)
        for group in contenders(options.only, "cuda" if backend == "gpu" else "cpu", options.quick):
            for work, name, call in group:
                if result := attempt(f"{name}, {WORKS[work]}", call):
                    timings[work][name], lanes = result
                    seconds, warm_up = timings[work][name]
                    report(
                        f"{name}, {WORKS[work]}: {1 / seconds:,.1f} a second over "
                        f"{lanes} at once; warm-up {warm_up:.0f} s."
                    )
            attempt.close()
    section = compare(timings)
    say(f"\n{harness.to_markdown(section) if section.rows else section.note}")
    if options.json:
        print(harness.to_json([section]))
    if not passed or attempt.failed:
        sys.exit("A check or a contender failed: see above.")


if __name__ == "__main__":
    main()
