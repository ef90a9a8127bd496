"""Times `routed` and `analytic` beside the methods they replace. Needs Linux.

python benchmarks/beyond.py --only inference,training --json
"""

import dataclasses
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import harness
from benchmarks.harness import Row, Section
from cljax.data.simulation.fakes import simulate_protocols
from cljax.diagnostics.throughput import Timing, Workload, race
from cljax.presets import rami, remasc
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment
from experiments.beyond import SMALL_FAKES, SMALL_REPLAY
from experiments.beyond_corpora import FAKES

TASKS = 4


def inference(quick: bool) -> Section:
    rows = []
    for label, scale in {"paper's size": remasc.PAPER, "small": SMALL_REPLAY}.items():
        work = Workload(remasc.SMALL if quick else scale, batches=2 if quick else 4)
        jobs = {}
        for method in ("naive", "routed", "analytic"):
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
            for method in ("routed", "analytic")
        ]
    return Section("Inference", f"For each utterance, after {TASKS} tasks.", rows)


def training(folder: Path, quick: bool) -> Section:
    # Training does not depend on what is said, and should not be charged for a test set.
    sizes = {"train_utterances": 8, "dev_utterances": 8} if quick else {}
    simulate_protocols(dataclasses.replace(FAKES, eval_utterances=8, **sizes), folder / "fakes")
    scale = SMALL_FAKES
    if quick:
        scale = dataclasses.replace(scale, schedule=dataclasses.replace(scale.schedule, epochs=1))
    benchmark, times = rami.load_rami(folder / "fakes", scale=scale), {}
    benchmark.prepare()
    for method in ("analytic", "rfprompt"):
        experiment = Experiment(benchmark, method, references=False)
        times[method] = harness.compile_time_apart(
            lambda experiment=experiment: run_experiment(experiment, folder / "run")
        )
    whole = {method: Timing(sum(timing)) for method, timing in times.items()}
    rows = [
        Row("analytic training", times["analytic"], "rfprompt", times["rfprompt"], "10"),
        Row("analytic training and compiling", whole["analytic"], "rfprompt", whole["rfprompt"]),
    ]
    note = f"{TASKS} tasks from audio files, with {scale.schedule.epochs} epochs of RF-Prompt."
    return Section("Training", note, rows)


def main() -> None:
    options = harness.parse_options(__doc__, ("inference", "training"))
    with harness.scratch_folder() as folder:
        sections = {
            "inference": lambda: inference(options.quick),
            "training": lambda: training(folder, options.quick),
        }
        harness.run_sections(sections, options)


if __name__ == "__main__":
    main()
