"""The deepfake model's work on noise in PyTorch, and the sections of `rami.py`."""

import functools
from collections.abc import Callable

import jax
import torch
from torch.nn import functional

from benchmarks.baselines import rfprompt
from benchmarks.baselines.aasist import Aasist
from benchmarks.harness import EAGER, Row, Section
from benchmarks.speech_jobs import Ours
from benchmarks.torch_jobs import torch_device
from cljax.models.backbones import BackboneConfig, random_backbone
from cljax.strategies import STRATEGIES
from cljax.sweeps.timing import Job, Timing, race
from cljax.systems import OnFrames

TASKS, TRAIN, DEV, TEST = 4, 4800, 4800, 40_000
ROUNDS = 3


class Theirs:
    """The authors' formulation in eager float32 PyTorch. A unit is one utterance."""

    def __init__(self, config: BackboneConfig, samples: int) -> None:
        self.config, self.samples, self.device = config, samples, torch_device()
        self.backbone = rfprompt.random_backbone(config).to(self.device)

    def _batch(self, *shape: int) -> tuple[torch.Tensor, torch.Tensor]:
        labels = torch.arange(shape[0], device=self.device) % 2
        return torch.randn(shape, device=self.device), labels

    def _steps(self, model: torch.nn.Module, loss: Callable[[], torch.Tensor], size: int) -> Job:
        optimiser = torch.optim.Adam(model.parameters(), 1e-4, weight_decay=5e-4)

        def step() -> float:
            optimiser.zero_grad()
            (value := loss()).backward()
            optimiser.step()
            return value.item()

        return Job(step, size)

    def rfprompt(self, size: int) -> Job:
        model = rfprompt.RFPrompt(self.config.layers, self.config.width).to(self.device)
        batch = self._batch(size, self.samples)
        return self._steps(model, lambda: model(self.backbone, *batch), size)

    def encoding(self, size: int) -> Job:
        waveforms, _ = self._batch(size, self.samples)
        return Job(lambda: self.backbone(waveforms).last_hidden_state.sum().item(), size)

    def head(self, size: int, train: bool) -> Job:
        head = Aasist(self.config.width).to(self.device).train(train)
        frames, labels = self._batch(size, self.config.frames(self.samples), self.config.width)
        if train:
            return self._steps(head, lambda: functional.cross_entropy(head(frames), labels), size)
        return Job(torch.no_grad()(lambda: head(frames).sum().item()), size)


class Sections:
    """XLS-R 300M's shape with random weights, or with `quick` a sliver of it."""

    def __init__(self, config: BackboneConfig, system: OnFrames, quick: bool) -> None:
        self.config, self.system, on_cpu = config, system, jax.default_backend() == "cpu"
        self.prompted_batch = 2 if on_cpu else system.schedule.batch_size
        self.head_batch = 4 if quick else system.schedule.batch_size
        self.rounds, self.on_cpu = 1 if quick else ROUNDS, on_cpu
        self.backbone = random_backbone(config, jax.random.key(0))

    @functools.cached_property
    def theirs(self) -> Theirs:
        return Theirs(self.config, self.system.preprocessing.samples)

    def step(self) -> Section:
        size = self.prompted_batch
        targets = (
            {"float32": "1.5", "bfloat16": "2.5"}
            if self.on_cpu
            else {"float32": "", "bfloat16": "4"}
        )
        jobs = {p: Ours(self.backbone, self.system, size, p).training("rfprompt") for p in targets}
        timings = race(jobs | {EAGER: self.theirs.rfprompt(size)}, self.rounds)
        timings = {name: t._replace(seconds=t.seconds * size) for name, t in timings.items()}
        names = {"float32": "rfprompt step", "bfloat16": "rfprompt step, bfloat16"}
        rows = [Row(names[p], timings[p], EAGER, timings[EAGER], targets[p]) for p in targets]
        return Section("RF-Prompt", f"One step of {size} utterances in the second task.", rows)

    def head_only(self) -> Section:
        ours, size = Ours(self.backbone, self.system, self.head_batch), self.head_batch
        clips = 2 * self.prompted_batch if self.on_cpu else self.prompted_batch
        parts = {
            "backbone": (ours.caching(clips), self.theirs.encoding(clips)),
            "head step": (ours.training("sequential"), self.theirs.head(size, train=True)),
            "head scoring": (ours.scoring(), self.theirs.head(size, train=False)),
        }
        timed = {
            name: race(dict(zip(("ours", EAGER), jobs, strict=True)), self.rounds)
            for name, jobs in parts.items()
        }
        epochs = self.system.schedule.epochs
        uses = {"head step": TASKS * epochs * TRAIN, "head scoring": TASKS * (epochs * DEV + TEST)}
        passes = {"ours": TASKS * (TRAIN + DEV) + TEST, EAGER: sum(uses.values())}
        ours_in_all, theirs_in_all = (
            Timing(
                sum(
                    n * timed[part][side].seconds
                    for part, n in (uses | {"backbone": count}).items()
                )
            )
            for side, count in passes.items()
        )
        rows = [
            Row(f"{name}, an utterance", t["ours"], EAGER, t[EAGER]) for name, t in timed.items()
        ]
        hours = f"{ours_in_all.seconds / 3600:,.0f} h against {theirs_in_all.seconds / 3600:,.0f} h"
        rows.append(Row("head-only run, projected", ours_in_all, EAGER, theirs_in_all, "10", hours))
        note = "The paper's schedule and pool. The baseline runs the backbone on every pass."
        return Section("Head-only training", note, rows)

    def _against_plain(self, plain: str, prompted: bool, ours: Ours) -> list[Row]:
        kinds = {n: kind for n, kind in STRATEGIES.items() if self.system.parts >= {*kind.needs}}
        stepping = {n: kind for n, kind in kinds.items() if not kind.closed_form and n != "naive"}
        names = [n for n, kind in stepping.items() if bool(kind().inputs) == prompted]
        timings = race({name: ours.training(name) for name in names}, self.rounds)
        timings = {n: t._replace(seconds=t.seconds * ours.batch_size) for n, t in timings.items()}
        others = [name for name in names if name != plain]
        return [
            Row(f"{n} step", timings[n], f"{plain} step", timings[plain], "0.77") for n in others
        ]

    def head_methods(self) -> Section:
        rows = self._against_plain(
            "sequential", False, Ours(self.backbone, self.system, self.head_batch)
        )
        return Section("Head-only methods", f"One step of {self.head_batch} utterances.", rows)

    def prompt_methods(self) -> Section:
        ours = Ours(self.backbone, self.system, self.prompted_batch, steps=1)
        rows = self._against_plain("singleprompt", True, ours)
        return Section("Prompted methods", f"One step of {self.prompted_batch} utterances.", rows)
