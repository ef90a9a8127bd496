"""Times `routed` and `lda` beside the methods they replace. Needs Linux.

python benchmarks/beyond.py --only inference,training --json
"""

import dataclasses
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import harness
from benchmarks.harness import Row, Section
from cljax.data.simulation.fakes import FakeSettings, simulate_protocols
from cljax.diagnostics.throughput import Workload
from cljax.presets import rami, remasc
from cljax.presets.common import adjusted
from cljax.presets.options import RamiOptions, RemascOptions
from cljax.sweeps.folder import run_experiment
from cljax.sweeps.timing import Timing, race

TASKS = 4
SMALL_REPLAY = {"scale": "small", "seconds": 1}
SMALL_FAKES = {"scale": "small", "layers": 4}
FAKES = {"train_utterances": 128, "dev_utterances": 48, "eval_utterances": 8}


def inference(folder: Path, quick: bool) -> Section:
    rows, small = [], adjusted(remasc.SMALL, RemascOptions(**SMALL_REPLAY), folder / "replay")
    for label, system in {"paper's size": remasc.PAPER, "small": small}.items():
        work = Workload(remasc.SMALL if quick else system, batches=2 if quick else 4)
        jobs = {}
        for method in ("naive", "routed", "lda"):
            state = work.task("naive", 0).untrained
            for index in range(TASKS):
                task = work.task(method, index)
                state = task.strategy.finish_task(state, task)
            jobs[method] = work.scoring(task.lane(state))
        times = race(jobs, rounds=2 if quick else 9)
        rows += [
            Row(
                f"{method} inference, {label}",
                times[method],
                "one detector",
                times["naive"],
                "0.77",
            )
            for method in ("routed", "lda")
        ]
    return Section("Inference", f"For each utterance, after {TASKS} tasks.", rows)


def training(folder: Path, quick: bool) -> Section:
    # Training does not depend on what is said, and should not be charged for a test set.
    sizes = {"train_utterances": 8, "dev_utterances": 8} if quick else {}
    data, times = folder / "fakes", {}
    simulate_protocols(FakeSettings(**FAKES | sizes, subtle=True), data)
    options = RamiOptions(data=data, out=folder / "run", epochs=1 if quick else None, **SMALL_FAKES)
    usual, run = rami.place(options, harness.QUIET)
    system = usual.setup.system
    system.prepare(usual.setup.corpus)
    for method in ("lda", "rfprompt"):
        experiment = dataclasses.replace(usual, methods=method)
        times[method] = harness.compile_time_apart(
            lambda experiment=experiment: run_experiment(experiment, run)
        )
    whole = {method: Timing(sum(timing)) for method, timing in times.items()}
    rows = [
        Row("lda training", times["lda"], "rfprompt", times["rfprompt"], "10"),
        Row("lda training and compiling", whole["lda"], "rfprompt", whole["rfprompt"]),
    ]
    note = f"{TASKS} tasks from audio files, with {system.schedule.epochs} epochs of RF-Prompt."
    return Section("Training", note, rows)


def main() -> None:
    options = harness.parse_options(__doc__, ("inference", "training"))
    with harness.scratch_folder() as folder:
        sections = {
            "inference": lambda: inference(folder, options.quick),
            "training": lambda: training(folder, options.quick),
        }
        harness.run_sections(sections, options)


if __name__ == "__main__":
    main()
