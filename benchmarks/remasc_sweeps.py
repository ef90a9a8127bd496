"""The sections of `remasc.py` that start from audio files."""

import dataclasses
import functools
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.baselines.procedure import Procedure, load_clip
from benchmarks.harness import QUIET, Row, Section, worker
from benchmarks.noise_corpus import write_noise_corpus
from benchmarks.processes import small_run
from cljax.data.cache import cache_audio
from cljax.data.remasc import read_remasc
from cljax.diagnostics.throughput import METHODS
from cljax.presets.options import RemascOptions
from cljax.presets.remasc import place
from cljax.report import write_report
from cljax.sweeps.experiment import Experiment, plan
from cljax.sweeps.folder import run_experiment
from cljax.sweeps.timing import Job, Timing, race

# With three tasks, sharing first tasks saves cljax a quarter of the trainings. In the full study,
# sharing them and the references saves a quarter of the steps.
ORDERING = ("1", "2", "3")
CLIP_SECONDS = 2.0


@dataclasses.dataclass(frozen=True)
class Sweeps:
    """The sections, with what they share."""

    device: str
    folder: Path
    quick: bool = False

    @functools.cached_property
    def corpus(self) -> Path:
        """Three tasks of four-channel WAV files at 44.1 kHz."""
        train, seconds = (8, 0.2) if self.quick else (96, CLIP_SECONDS)
        return write_noise_corpus(self.folder / "corpus", len(ORDERING), train, seconds)

    @property
    def _scale(self) -> Any:
        return "small" if self.quick else "paper"

    def _experiment(self, **options: Any) -> Experiment:
        """One seed on the corpus, in the PyTorch procedure's precision."""
        usual = RemascOptions(data=self.corpus, out=self.folder / "sweep", scale=self._scale)
        chosen = dataclasses.replace(usual, precision="float32", seeds=1, **options)
        return place(chosen, QUIET).experiment

    def preparation(self) -> Section:
        """Decoding into the cache, and finding it there again."""
        setup, fresh = self._experiment().setup, itertools.count()
        paths, heard = setup.corpus.table["path"], setup.system.preprocessing

        def prepare(cache_number: int) -> None:
            with mock.patch.dict(os.environ, CLJAX_CACHE=str(self.folder / f"c{cache_number}")):
                cache_audio(setup.corpus, heard)

        calls = {
            "corpus preparation": lambda: prepare(next(fresh)),
            "corpus preparation, cached": lambda: prepare(0),
            "theirs": lambda: [load_clip(path, heard.samples) for path in paths],
        }
        timings = race({name: Job(call, len(paths)) for name, call in calls.items()}, 3)
        timings = {name: Timing(timing.seconds) for name, timing in timings.items()}
        theirs = timings.pop("theirs")
        rows = [Row(name, ours, "decoding for one epoch", theirs) for name, ours in timings.items()]
        note = f"Time for each of {len(paths)} files. The authors decode them in every epoch."
        return Section("Corpus preparation", note, rows)

    def sweep(self) -> Section:
        """Four methods, from files to report."""
        epochs, data = 1 if self.quick else 4, self.corpus

        def experiment() -> Experiment:
            return self._experiment(method=METHODS, epochs=epochs, references=False)

        def run(name: str) -> Timing:
            out, start = self.folder / name, time.perf_counter()
            with mock.patch.dict(os.environ, CLJAX_CACHE=str(self.folder / f"{name}-cache")):
                run_experiment(experiment(), out)
            write_report([out], out / "report")
            return Timing(time.perf_counter() - start)

        # One thread may compile while another trains, so compiling cannot be subtracted.
        compiling, ours = run("first-sweep"), run("second-sweep")
        system, start = experiment().setup.system, time.perf_counter()
        table = read_remasc(data).table
        procedure = Procedure(table, system.preprocessing.samples, epochs, self.device)
        procedure.run(METHODS, [ORDERING], self.folder / "procedure")
        theirs = Timing(time.perf_counter() - start)
        steps = system.schedule.steps_per_epoch((table["split"] == "train").sum() // len(ORDERING))
        note = (
            f"Four methods on {len(ORDERING)} tasks, each {epochs} epochs of {steps} steps; one "
            f"run each. cljax makes {len(plan(experiment()).parents)} trainings and its whole "
            f"report; the authors' procedure makes {procedure.trainings} and a table of EERs."
        )
        rows = [
            Row("four-method sweep", ours, "authors' procedure", theirs, "≥ 5"),
            Row("four-method sweep, with compiling", compiling, "authors' procedure", theirs),
        ]
        return Section("A whole sweep", note, rows)

    def second_start(self) -> Section:
        """The same command twice, with caches that start empty."""
        environment = os.environ | {"CLJAX_CACHE": str(self.folder / "starts")}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        command = [sys.executable, "-m", "benchmarks.processes", "remasc", "--data", self.corpus]
        command += ["--scale", self._scale, "--seeds", "1"]

        def start(name: str) -> Timing:
            began = time.perf_counter()
            ended = subprocess.run(
                [*command, "--out", self.folder / name],
                cwd=Path(__file__).parents[1],
                env=environment,
                capture_output=True,
                text=True,
            )
            if ended.returncode:
                raise RuntimeError(ended.stderr)
            return Timing(time.perf_counter() - began)

        first, second = start("first"), start("second")
        note = "From starting `cljax remasc` in a new folder to the end of its first short epoch."
        row = Row("second start", second, "first start", first, "cljax ≤ 10 s")
        return Section("Second start", note, [row])

    def scaling(self) -> Section:
        """Ten times the work, each size in a fresh process."""
        train, seeds = (8, 1) if self.quick else (80, 5)
        usual, large = (
            write_noise_corpus(self.folder / f"scaling{size}", 1, size, 0.2, 16_000)
            for size in (train, 10 * train)
        )
        cases = {
            "usual": (usual, seeds),
            "utterances": (large, seeds),
            "lanes": (usual, 10 * seeds),
        }
        results = {}
        # Compiling takes more memory than these runs, so another process fills the cache first.
        with worker() as process:
            for data in (usual, large):
                process.call(small_run, data, 1, self.folder / f"warm-{data.name}")
        for name, (data, count) in cases.items():
            with worker() as process:
                results[name] = process.call(small_run, data, count, self.folder / f"run-{name}")
        base, base_bytes = results.pop("usual")
        rows = [
            Row(
                f"ten times the {name}",
                timing,
                "ten usual runs",
                base._replace(seconds=10 * base.seconds),
                "≥ 1",
                f"peak host memory {peak_bytes / 1e9:.2f} GB",
            )
            for name, (timing, peak_bytes) in results.items()
        ]
        note = (
            f"The usual run trains the small model on {train} utterances with {seeds} seeds; "
            f"its peak host memory is {base_bytes / 1e9:.2f} GB. More lanes are more seeds."
        )
        return Section("Ten times the size", note, rows)
