"""The options that all training commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class MachineOptions:
    """How the machine is used."""

    precision: Literal["float32", "bfloat16"] | None = None
    """The large activations' type. By default a run's own; in a new one float32, or bfloat16 for
    the default recipe on an accelerator."""
    recompute: bool = False
    """Save memory by recomputing activations in the backward pass."""
    lanes: int | None = None
    """The most trainings on a device at once. By default as many as fit; one on a CPU."""
    memory_gb: float | None = None
    """The memory to plan for on each device. By default all of it."""
    cpu_devices: int | None = None
    """Treat the CPU as this many devices, each with its own lanes. It pays with many cores."""


@dataclass(frozen=True)
class SweepOptions(MachineOptions):
    """What to train, and where to keep it."""

    method: str = "naive"
    """Methods, as in naive,tsb+ewc or 'ewc(strength=10|100)'. `cljax methods` lists them."""
    orderings: str = ""
    """all, random:N, or a list such as 1-2-3-4,4-3-2-1. By default the tasks' own order."""
    seeds: int | None = None
    """How many seeds. By default the paper's number, or the preset's."""
    data: Path | None = None
    """The corpus. Without it, a small preset runs on a built-in simulated corpus."""
    out: Path | None = None
    """The run folder, which the same command resumes. By default one under runs/."""
    recipe: Literal["default", "published"] = "default"
    """published repeats the authors' program, faults included, for comparable figures."""
    scale: Literal["paper", "small"] | None = None
    """The model's size and schedule. By default the paper's with --data, else the small one."""
    epochs: int | None = None
    """Epochs for each task, in place of the scale's."""
    batch_size: int | None = None
    """Utterances in a step, in place of the scale's."""
    learning_rate: float | None = None
    """The first epoch's rate, in place of the scale's."""
    dry_run: bool = False
    """Print the trainings, memory and disk that the command needs, and stop."""
    keep_notes: bool = False
    """Keep what methods note of every task, such as GPM's large bases."""
    diagnose: bool = False
    """Also measure batch-norm drift, gradient overlap, GPM's ranks, sizes and inference time."""
    diagnose_sequences: int = 4
    """How many of each method's sequences, an ordering with a seed, --diagnose looks at."""
    snapshot_seconds: float = 60.0
    """The least time between checkpoints within a task."""

    @property
    def is_small(self) -> bool:
        """Whether the small scale is meant."""
        return self.scale == "small" if self.scale else self.data is None
