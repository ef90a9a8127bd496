"""The sections of `rami.py`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import torch

from benchmarks.baselines.learner import Tuning
from benchmarks.harness import EAGER, TUNED, Row, Section, Worker, against_torch
from benchmarks.speech_jobs import Ours
from benchmarks.torch_jobs import RETAINING, AasistWork, PromptWork, TorchWork
from cljax.models.backbones import Backbone, BackboneConfig, random_backbone
from cljax.strategies import STRATEGIES
from cljax.sweeps.timing import Job, Timing, race
from cljax.systems import OnFrames, System

TASKS, TRAIN, DEV, TEST = 4, 4800, 4800, 40_000
CPU_BATCH, CPU_STEPS_A_CALL = 2, 3


@dataclasses.dataclass(frozen=True)
class Sections:
    """The sections, with what they share. The backbone has random weights."""

    config: BackboneConfig
    system: OnFrames
    raw: System
    torch: TorchWork
    tuned: Callable[[], Worker]

    @property
    def rounds(self) -> int:
        return 1 if self.torch.quick else 3

    @functools.cached_property
    def backbone(self) -> Backbone:
        return random_backbone(self.config, jax.random.key(0))

    @property
    def head_batch(self) -> int:
        return 4 if self.torch.quick else self.system.schedule.batch_size

    def _costly_batch(self, system: System) -> int:
        return CPU_BATCH if self.torch.device == "cpu" else system.schedule.batch_size

    def _rows(
        self, name: str, ours: Job, make: Callable[[Any, Tuning], Job], work: Any, target: str
    ) -> list[Row]:
        names = [variant for variant in self.torch.variants() if variant != RETAINING]
        if isinstance(work, PromptWork):  # A CUDA graph cannot hold its QR factorisation.
            names = [variant for variant in names if not self.torch.variants()[variant].cuda_graph]
        jobs = {name: ours} | self.torch.contenders(make, work, self.tuned(), names)
        timings = race(jobs, self.rounds)
        return against_torch(name, timings.pop(name), timings, {TUNED: target})

    def _aasist(self, name: str, ours: Ours, *row: int) -> list[Row]:
        """The step against eager and tuned PyTorch, and then scoring."""
        ours = dataclasses.replace(
            ours, steps=CPU_STEPS_A_CALL if self.torch.device == "cpu" else 16
        )
        shape, make = (ours.batch_size, *row), self.torch.aasist
        return [
            *self._rows(f"{name} step", ours.training("sequential"), make, AasistWork(shape), "2"),
            *self._rows(f"{name} scoring", ours.scoring(), make, AasistWork(shape, False), "2"),
        ]

    @functools.cached_property
    def _head_rows(self) -> list[Row]:
        # The head reads stored features, so the backbone only gives their shape.
        shallow = random_backbone(dataclasses.replace(self.config, layers=1), jax.random.key(0))
        row = self.config.frames(self.system.preprocessing.samples), self.config.width
        return self._aasist("head", Ours(shallow, self.system, self.head_batch), *row)

    def head(self) -> Section:
        note = f"A batch of {self.head_batch} utterances, from cached features."
        return Section("The AASIST head", note, self._head_rows)

    def raw_aasist(self) -> Section:
        ours = Ours(None, self.raw, self._costly_batch(self.raw))
        rows = self._aasist("raw aasist", ours, self.raw.preprocessing.samples)
        return Section("Raw AASIST", f"A batch of {ours.batch_size} utterances.", rows)

    def rfprompt(self, precision: str = "float32") -> Section:
        size, halved = self._costly_batch(self.system), precision == "bfloat16"
        ours = Ours(self.backbone, self.system, size, precision).training("rfprompt")
        work = PromptWork(self.config, (size, self.system.preprocessing.samples), halved)
        name = "rfprompt step" + ", bfloat16" * halved
        rows = self._rows(name, ours, self.torch.rfprompt, work, "1.5")
        note = (
            f"One step of {size} utterances in the second task. Eager PyTorch starts from "
            "waveforms and runs prompts as full tokens. Tuned PyTorch does as cljax does."
        )
        return Section(f"RF-Prompt in {precision}", note, rows)

    def rfprompt_bfloat16(self) -> Section:
        return self.rfprompt("bfloat16")

    def _encoding(self, clips: int) -> Job:
        from benchmarks.baselines import rfprompt

        backbone = rfprompt.random_backbone(self.config, self.torch.device, False)
        waveforms = torch.randn(clips, self.system.preprocessing.samples, device=self.torch.device)
        return Job(lambda: backbone(waveforms).last_hidden_state.sum().item(), clips)

    def head_only(self) -> Section:
        clips = self._costly_batch(self.system)
        ours = Ours(self.backbone, self.system, clips).caching(clips)
        timed = race({"": ours, EAGER: self._encoding(clips)}, self.rounds)
        epochs = self.system.schedule.epochs
        uses = {"head step": TASKS * epochs * TRAIN, "head scoring": TASKS * (epochs * DEV + TEST)}
        head = [(row, uses[row.name] / self.head_batch) for row in self._head_rows[::2]]
        ours_in_all = Timing(
            sum(row.ours.seconds * batches for row, batches in head)
            + timed[""].seconds * (TASKS * (TRAIN + DEV) + TEST)
        )
        theirs_in_all = Timing(
            sum(row.theirs.seconds * batches for row, batches in head)
            + timed[EAGER].seconds * sum(uses.values())
        )
        rows = [Row("backbone, an utterance", timed[""], EAGER, timed[EAGER])]
        hours = f"{ours_in_all.seconds / 3600:,.0f} h against {theirs_in_all.seconds / 3600:,.0f} h"
        rows.append(Row("head-only run, projected", ours_in_all, EAGER, theirs_in_all, "10", hours))
        note = "The paper's schedule and pool. The baseline runs the backbone on every pass."
        return Section("Head-only training", note, rows)

    def _against_plain(self, plain: str, prompted: bool, ours: Ours) -> list[Row]:
        kinds = {n: kind for n, kind in STRATEGIES.items() if self.system.parts >= {*kind.needs}}
        stepping = {n: kind for n, kind in kinds.items() if not kind.closed_form and n != "naive"}
        names = [n for n, kind in stepping.items() if bool(kind().inputs) == prompted]
        timings = race({name: ours.training(name) for name in names}, self.rounds)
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
        ours = Ours(self.backbone, self.system, self._costly_batch(self.system), steps=1)
        rows = self._against_plain("singleprompt", True, ours)
        return Section("Prompted methods", f"One step of {ours.batch_size} utterances.", rows)
