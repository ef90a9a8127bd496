"""The PyTorch contenders, as jobs. M-ALRAD's have the sizes of a `Workload`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.baselines.aasist import Aasist, RawAasist
from benchmarks.baselines.learner import Learner, Tuning, aasist_call, as_cuda_graph
from benchmarks.harness import EAGER, RETAINING_ALLOCATOR, Worker, worker
from cljax.diagnostics.throughput import MICROPHONES, Workload
from cljax.models.backbones import BackboneConfig
from cljax.sweeps.timing import Job

RETAINING = "torch eager, retaining allocator"
CHANNELS_LAST = "torch channels-last"
GRAPH_SCORING_BATCH = 64


def torch_device() -> str:
    """The kind of device that JAX uses, so that like is compared with like."""
    if jax.default_backend() == "cpu":
        return "cpu"
    if jax.default_backend() != "gpu" or not torch.cuda.is_available():
        raise SystemExit(
            "PyTorch cannot use JAX's accelerator. Install its CUDA build, or set "
            "JAX_PLATFORMS=cpu to compare on the CPU."
        )
    return "cuda"


def tune_process() -> None:
    """Allows the worker's PyTorch what XLA does by default: no denormals, TF32 and autotuning."""
    torch.set_flush_denormal(True)
    if torch.cuda.is_available():
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.benchmark = True


def tuned_worker(stack: contextlib.ExitStack) -> Worker:
    """A process for the tuned variants, which ends with `stack`."""
    process = stack.enter_context(worker(RETAINING_ALLOCATOR))
    process.call(tune_process)
    return process


class AasistWork(NamedTuple):
    """The head on [batch, frame, width], or raw AASIST on [batch, sample]."""

    shape: tuple[int, ...]
    train: bool = True


class PromptWork(NamedTuple):
    """RF-Prompt's step on waveforms of the shape [batch, sample]."""

    config: BackboneConfig
    shape: tuple[int, int]
    bfloat16: bool


@dataclasses.dataclass(frozen=True)
class TorchWork:
    """Makes jobs. The batch is on the device already, so no loading is timed."""

    workload: Workload
    device: str
    quick: bool = False

    @property
    def _repeats(self) -> int:
        return 1 if self.quick else 2 if self.device == "cpu" else 20

    def _batch(self, size: int | None = None) -> tuple[Tensor, Tensor]:
        size = size or self.workload.batch_size
        samples = self.workload.system.preprocessing.samples
        noise = torch.rand(size, MICROPHONES, samples, device=self.device)
        return noise * 2 - 1, torch.arange(size, device=self.device) % 2

    def _learner(self, method: str, tuning: Tuning) -> Learner:
        torch.manual_seed(0)
        learner = Learner(method, tuning, self.device)
        learner.invent_notes(self.workload.gpm_rank)
        learner.start_task(1, torch.ones(2))
        return learner

    def _job(
        self, make: Callable[[], Callable[[], object]], tuning: Tuning, repeats: int, units: int
    ) -> Job:
        """`make` gives one model's call."""
        calls = [make() for _ in range(tuning.models)]
        ready = functools.cache(
            lambda: [*map(as_cuda_graph, calls)] if tuning.cuda_graph else calls
        )

        def run(count: int) -> None:
            for call in ready() * count:
                call()
            if self.device == "cuda":
                torch.cuda.synchronize()

        return Job(lambda: run(repeats), repeats * units * tuning.models, lambda: run(1))

    def training(self, method: str, tuning: Tuning) -> Job:
        """A unit is one step of one model."""

        def make() -> Callable[[], None]:
            return functools.partial(self._learner(method, tuning).step, *self._batch())

        return self._job(make, tuning, self._repeats, 1)

    def scoring(self, method: str, tuning: Tuning) -> Job:
        """A unit is one utterance. Graphs take larger batches, which changes no score."""
        size = GRAPH_SCORING_BATCH if tuning.cuda_graph else self.workload.batch_size

        def make() -> Callable[[], Tensor]:
            return functools.partial(self._learner(method, tuning).logits, self._batch(size)[0])

        return self._job(make, tuning, 2 * self._repeats, size)

    def _detector_job(self, make: Callable[[], Callable[[], object]], tuning: Tuning) -> Job:
        """A unit is one batch, which takes a CPU seconds."""
        return self._job(make, tuning, 1 if self.device == "cpu" else self._repeats, 1)

    def aasist(self, work: AasistWork, tuning: Tuning) -> Job:
        """A unit is one batch."""
        dtype = torch.bfloat16 if tuning.bfloat16 else torch.float32
        inputs = torch.randn(work.shape, dtype=dtype, device=self.device)

        def make() -> Callable[[], object]:
            model = RawAasist() if inputs.ndim == 2 else Aasist(inputs.shape[2])
            return aasist_call(model.train(work.train), inputs, tuning)

        return self._detector_job(make, tuning)

    def rfprompt(self, work: PromptWork, tuning: Tuning) -> Job:
        """A unit is one step."""
        from benchmarks.baselines.rfprompt import rfprompt_step  # `transformers` loads slowly.

        tuning = dataclasses.replace(tuning, bfloat16=work.bfloat16)
        waveforms = torch.randn(work.shape, device=self.device)
        return self._detector_job(lambda: rfprompt_step(work.config, waveforms, tuning), tuning)

    def noting(self, method: str, tuning: Tuning) -> Job:
        """A unit is one batch."""
        learner, batch = Learner(method, tuning, self.device), self._batch()
        whole = functools.partial(learner.finish_task, [batch] * self.workload.batches)
        job = self._job(lambda: whole, tuning, 1, self.workload.batches)
        return job._replace(warm_up=lambda: learner.finish_task([batch]))

    def variants(self) -> dict[str, Tuning]:
        """The tuned variants that this device allows."""
        variants = {RETAINING: Tuning(), CHANNELS_LAST: Tuning(channels_last=True)}
        if not self.quick:
            variants["torch compiled"] = Tuning(channels_last=True, compiled=True)
        if self.device == "cuda":
            variants |= {
                f"{name}, CUDA graph": dataclasses.replace(tuning, cuda_graph=True)
                for name, tuning in variants.items()
            }
        return variants

    def contenders(
        self, make: Callable[[Any, Tuning], Job], work: Any, tuned: Worker, names: Iterable[str]
    ) -> dict[str, Job]:
        """Eager PyTorch in this process, and the named variants in the worker."""
        others = {name: tuned.job(make, work, self.variants()[name]) for name in names}
        return {EAGER: make(work, Tuning())} | others

    def operations(self, make: Callable[[str, Tuning], Job]) -> float:
        """The floating-point operations in one unit's convolutions and matrix products."""
        job = make("naive", Tuning())
        with FlopCounterMode(display=False) as counter:
            job.run()
        return counter.get_total_flops() / job.units
