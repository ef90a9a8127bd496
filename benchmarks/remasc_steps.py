"""The sections of `remasc.py` that time one kind of call on noise."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import optax
import psutil
from matplotlib.figure import Figure

from benchmarks import harness
from benchmarks.baselines.learner import Tuning
from benchmarks.harness import EAGER, TUNED, Row, Section, Worker, against_torch
from benchmarks.torch_jobs import CHANNELS_LAST, RETAINING, TorchWork
from cljax.diagnostics.throughput import METHODS, Workload
from cljax.models.compute import Compute
from cljax.optim import project_away
from cljax.optim.paths import Tree, by_path
from cljax.sweeps.timing import Job, Timing, in_threads, race
from cljax.train.devices import Hardware, compiler_options, tree_bytes
from cljax.train.passes import LiveTask

OURS = "cljax"
LANE_COUNTS = (1, 2, 4, 16, 64)
# Mapped with `vmap`, more lanes than this only take longer to show the same on a CPU.
MOST_CPU_VMAP_LANES = 16
# A generous allowance; asking XLA would take another compilation.
LANE_BYTES = 1e9


def race_groups(
    groups: Mapping[str, Mapping[str, Job]], rounds: int
) -> dict[str, dict[str, Timing]]:
    """Interleaves the jobs of all groups, and returns their timings in the same groups."""
    flat = {f"{group}/{name}": jobs[name] for group, jobs in groups.items() for name in jobs}
    timings = race(flat, rounds)
    return {g: {name: timings[f"{g}/{name}"] for name in jobs} for g, jobs in groups.items()}


@dataclasses.dataclass(frozen=True)
class Steps:
    """The sections, with what they share."""

    torch: TorchWork
    tuned: Callable[[], Worker]
    plot: Path | None = None

    @property
    def workload(self) -> Workload:
        return self.torch.workload

    @property
    def rounds(self) -> int:
        return 1 if self.torch.quick else 3

    @functools.cached_property
    def peak_per_second(self) -> float:
        """The operations a second of a large matrix product."""
        size = 256 if self.torch.quick else 3072 if self.torch.device == "cpu" else 8192
        return 1 / race({"": harness.matrix_product(size)}, 5)[""].seconds

    def _share_of_peak(self, operations: float, timings: Mapping[str, Timing]) -> str:
        shares = ", ".join(
            f"{name} {operations / timing.seconds / self.peak_per_second:.0%}"
            for name, timing in timings.items()
        )
        return (
            f"That is {operations / 1e9:.3g} GFLOP. Shares of the "
            f"{self.peak_per_second / 1e9:,.0f} GFLOP/s of a large matrix product: {shares}."
        )

    def _in_bfloat16(self) -> Workload:
        return dataclasses.replace(self.workload, compute=Compute(precision="bfloat16"))

    def steps(self) -> Section:
        """Each method's training step, and naive's in bfloat16."""
        torch, groups = self.torch, {}
        for method in METHODS:
            names = [name for name in torch.variants() if method == "naive" or name != RETAINING]
            groups[method] = torch.contenders(torch.training, method, self.tuned(), names)
            groups[method][OURS] = self.workload.training(self.workload.lane(method))
        groups["bfloat16"] = {OURS: self._in_bfloat16().training(self.workload.lane("naive"))}
        threads = self.workload.threads_that_fit(self.workload.lane("naive"))
        groups["threads"] = {OURS: in_threads(groups["naive"][OURS], threads)}
        theirs = race_groups(groups, self.rounds)
        ours = {group: timings.pop(OURS) for group, timings in theirs.items()}
        naive, rows = ours["naive"], []
        for method in METHODS:
            targets = {EAGER: "≥ 3", TUNED: "≥ 2"} if torch.device == "cpu" else {}
            rows += against_torch(f"{method} step", ours[method], theirs[method], targets)
        rows += [Row("naive step", naive, v, theirs["naive"][v]) for v in torch.variants()]
        for method, target in {"ewc": "≥ 0.91", "tsb": "≥ 0.91", "gpm": ""}.items():
            rows.append(Row(f"{method} step", ours[method], "cljax naive step", naive, target))
        rows.append(Row("naive step, bfloat16", ours["bfloat16"], "cljax naive step", naive))
        rows.append(Row("naive step, side by side", ours["threads"], "cljax naive step", naive))
        shares = {OURS: naive, EAGER: rows[0].theirs, TUNED: rows[1].theirs}
        note = f"One step of one lane, batch {self.workload.batch_size}. "
        note += self._share_of_peak(torch.operations(torch.training), shares)
        return Section("Training step", note, rows)

    def projection(self) -> Section:
        """GPM's projection alone, against a sum over its bases."""
        rows = []
        for rank in (self.workload.gpm_rank, 2 * self.workload.gpm_rank):
            state = dataclasses.replace(self.workload, gpm_rank=rank).lane("gpm").start
            bases, update = jax.device_put((state.notes["bases"], by_path(state.params)))
            jobs = {"project": _job(_project, bases, update), "read": _job(_read, bases)}
            timings = race(jobs, 5 * self.rounds)
            name, size = f"gpm projection, rank {rank}", f"{tree_bytes(bases) / 1e9:.2f} GB"
            rows.append(
                Row(name, timings["project"], "reading the bases", timings["read"], "≥ 0.5", size)
            )
        return Section("GPM's projection", "Reading is a sum over every entry, in JAX.", rows)

    def lanes(self) -> Section:
        """The cost of a lane's step as lanes are added."""
        lane, on_cpu = self.workload.lane("naive"), self.torch.device == "cpu"
        counts = LANE_COUNTS[:2] if self.torch.quick else LANE_COUNTS
        if on_cpu:
            most = min(MOST_CPU_VMAP_LANES, psutil.virtual_memory().available / LANE_BYTES)
        else:
            most = self.workload.lanes_that_fit(lane, counts[-1])

        def job(count: int, vectorise: bool) -> Job:
            placed = dataclasses.replace(self.workload, hardware=Hardware(vectorise=vectorise))
            # Lanes in turn share their scratch memory, so they need fewer steps each.
            steps = max((1 + vectorise) * placed.batches // count, 1) if on_cpu else None
            return placed.training(lane, count, steps)

        groups = {
            "in turn": {str(n): job(n, False) for n in counts},
            "vmap": {str(n): job(n, True) for n in counts[1:] if n <= most},
            "torch": {EAGER: self.torch.training("naive", Tuning())},
        }
        timings = race_groups(groups, min(self.rounds, 2))
        one, eager, rows = timings["in turn"].pop("1"), timings.pop("torch")[EAGER], []
        for form, by_count in timings.items():
            for count, timing in by_count.items():
                target = "≥ 1" if count == "16" and (form == "in turn") == on_cpu else ""
                name = f"naive step, {count} lanes, {form}"
                rows.append(Row(name, timing, "cljax 1 lane", one, target))
        for count, timing in timings["vmap"].items():
            rows.append(Row(f"naive step, {count} lanes, vmap", timing, EAGER, eager, "≥ 1.5"))
        if self.plot:
            draw_lanes({form: {"1": one} | each for form, each in timings.items()}, self.plot)
        return Section("Lanes", "Time for one step of one lane.", rows)

    def scoring(self) -> Section:
        """Inference."""
        torch, lane = self.torch, self.workload.lane("naive")
        jobs = torch.contenders(torch.scoring, "naive", self.tuned(), list(torch.variants()))
        jobs |= {OURS: self.workload.scoring(lane), "bfloat16": self._in_bfloat16().scoring(lane)}
        theirs = race(jobs, self.rounds)
        ours, halved = theirs.pop(OURS), theirs.pop("bfloat16")
        rows = against_torch("scoring", ours, theirs, {EAGER: "≥ 2"})
        shares = {OURS: ours, EAGER: rows[0].theirs, TUNED: rows[1].theirs}
        rows.append(Row("scoring", ours, RETAINING, theirs[RETAINING]))
        rows.append(Row("scoring, bfloat16", halved, "cljax scoring", ours))
        note = "One utterance. " + self._share_of_peak(torch.operations(torch.scoring), shares)
        return Section("Scoring", note, rows)

    def end_of_task(self) -> Section:
        """EWC's Fisher and GPM's bases."""
        workload = dataclasses.replace(self.workload, batches=self.workload.batches // 2)
        torch = dataclasses.replace(self.torch, workload=workload)
        groups = {
            method: torch.contenders(torch.noting, method, self.tuned(), [CHANNELS_LAST])
            | {OURS: _noting(workload, method)}
            for method in ("ewc", "gpm")
        }
        rows = []
        for method, timings in race_groups(groups, min(self.rounds, 2)).items():
            rows += against_torch(f"{method} end of task", timings.pop(OURS), timings)
        note = (
            f"Time for each of {workload.batches} batches. cljax's Fisher takes a gradient for "
            "each utterance; PyTorch's, as the authors' does, one for each batch."
        )
        return Section("End of a task", note, rows)


def _project(bases: Tree, update: Tree) -> Tree:
    return project_away(bases).update(update, optax.EmptyState())[0]


def _read(bases: Tree) -> Tree:
    return jax.tree.map(lambda basis: basis.sum(1), bases)


def _job(function: Callable[..., Tree], *arguments: Tree) -> Job:
    compiled = jax.jit(function, compiler_options=compiler_options())
    return Job(lambda: jax.block_until_ready(compiled(*arguments)))


def draw_lanes(timings: Mapping[str, Mapping[str, Timing]], path: Path) -> None:
    """Plots steps a second against lanes, with a line for each way of mapping them."""
    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots()
    for (form, by_count), marker in zip(timings.items(), "os", strict=True):
        rates = [1 / timing.seconds for timing in by_count.values()]
        axes.plot(list(map(int, by_count)), rates, marker=marker, label=form)
    axes.set_xscale("log", base=2)
    axes.set_xticks(LANE_COUNTS, map(str, LANE_COUNTS))
    axes.set(xlabel="Lanes", ylabel="Steps a second, over all lanes")
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)


def _noting(workload: Workload, method: str) -> Job:
    """What a method does after its first task. A unit is one batch."""

    def note(task: LiveTask) -> Callable[[], object]:
        notes = task.strategy.recall([], task.shared(task.untrained))
        return lambda: task.strategy.note(task.untrained._replace(notes=notes), task)

    whole, brief = (workload.task(method, 0, batches) for batches in (workload.batches, 1))
    return Job(note(whole), workload.batches, note(brief))
