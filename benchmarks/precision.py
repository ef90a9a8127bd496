"""What 16 bits do to the EER, on the simulated presets.

`bfloat16` trains ReMASC with eight seeds in float32, and in the accelerator's formulation in
bfloat16, on whichever device there is: XLA's convolutions, grouped over lanes, with every wide
array rounded to 16 bits. `products` does the same for the CPU's formulation. `cache`
scores RAMI from 16-bit and from 32-bit features. A ratio is float32's EER over the other's.

python benchmarks/precision.py bfloat16
python benchmarks/precision.py --only products,cache --json
"""

# ruff: noqa: E402 (the repository's root must be on the path first)
import dataclasses
import json
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parents[1])

import numpy as np
import pandas as pd
from scipy import stats

import cljax
from benchmarks import harness
from cljax.metrics.detection import eer
from cljax.models.compute import Compute
from cljax.models.output import bonafide_score
from cljax.presets import rami, remasc
from cljax.presets.options import RamiOptions, RemascOptions
from cljax.sweeps.experiment import plan
from cljax.sweeps.folder import run_experiment
from cljax.sweeps.process import set_up_process
from cljax.train.devices import Hardware
from cljax.train.feed import Feed
from cljax.train.task import Runner

SEEDS = 8
CHECKS = ("bfloat16", "products", "cache")
# Two lanes take the paths of many. More would only slow a CPU down.
GROUPED = Hardware(lanes=2, vectorise=True)


@dataclasses.dataclass(frozen=True)
class Checks:
    """Each prints its figures and returns its ratios by name."""

    folder: Path
    quick: bool
    say: Callable[[str], None]

    @property
    def _epochs(self) -> int | None:
        return 1 if self.quick else None

    def _eer_by_seed(self, compute: Compute) -> pd.Series:
        run = self.folder / f"{compute.precision}-{compute.convolution}"
        seeds = 2 if self.quick else SEEDS
        options = RemascOptions(
            out=run, method="single", seeds=seeds, epochs=self._epochs, references=False
        )
        experiment = remasc.place(options, harness.QUIET).experiment
        system = dataclasses.replace(experiment.setup.system, compute=compute)
        setup = dataclasses.replace(experiment.setup, system=system)
        hardware = GROUPED if compute.convolution == "native" else Hardware()
        run_experiment(dataclasses.replace(experiment, setup=setup), run, hardware=hardware)
        own = cljax.load_run(run).results.query("ordering == task")
        return 100 * own.groupby("seed")["eer"].mean()

    def trained(self, convolution: Any) -> dict[str, float]:
        """Compares the EER of single-task models, paired by seed."""
        full, halved = map(self._eer_by_seed, (Compute(), Compute("bfloat16", convolution)))
        test, name = stats.ttest_rel(halved, full), f"bfloat16, {convolution} convolutions"
        low, high = test.confidence_interval()
        self.say(
            f"float32: {full.mean():.1f}% EER; {name}: {halved.mean():.1f}% (simulated).\n"
            f"Difference over {len(full)} seeds: {low:+.1f} to {high:+.1f} points, "
            f"p = {test.pvalue:.2f}"
        )
        return {name: _ratio(full.mean(), halved.mean())}

    def cache(self) -> dict[str, float]:
        """Trains on the first task, then gives the pooled EER from both kinds of cache."""
        run, ratios = self.folder / "rami", {}
        options = RamiOptions(
            out=run,
            method="sequential,rfprompt",
            orderings=1,
            epochs=self._epochs,
            precision="float32",
        )
        experiment = rami.place(options, harness.QUIET).experiment
        setup = experiment.setup
        run_experiment(experiment, run)
        for method in plan(experiment).methods:
            state, scores, rates = cljax.load_run(run).state(method.name, "1"), [], []
            for precision in ("float32", "float16"):
                source, _ = setup.system.adjusted(cache_precision=precision).prepare(setup.corpus)
                problem = setup.problem(source)
                test = problem.split("test", None, method.strategy.inputs)
                size = method.schedule.batch_size
                runner = Runner(Hardware(split_batches=False).layout(1, size), problem.network)
                (found,) = runner.evaluate([method.strategy], [state], Feed(test, len(test)), size)
                scores.append(bonafide_score(found.logits))
                rates.append(eer(scores[-1], test.labels))
                self.say(f"{method.name}, {precision}: {rates[-1]:.3%} (simulated)")
            moved = np.abs(scores[0] - scores[1])
            self.say(f"Scores of spread {scores[0].std():.2f} move by at most {moved.max():.0e}")
            ratios[f"{method.name}, float16 cache"] = _ratio(*rates)
        return ratios


def _ratio(full: float, halved: float) -> float:
    return 1.0 if full == halved else float(np.divide(full, halved))


def main() -> None:
    one = {"check": {"nargs": "?", "choices": CHECKS, "help": "short for --only"}}
    options, ratios = harness.parse_options(__doc__, CHECKS, one), {}
    say = partial(print, file=sys.stderr if options.json else sys.stdout, flush=True)
    # A CPU computes bfloat16 in float32, and XLA would drop the roundings between operations.
    os.environ["XLA_FLAGS"] = (
        f"{os.environ.get('XLA_FLAGS', '')} --xla_allow_excess_precision=false"
    )
    set_up_process()
    with tempfile.TemporaryDirectory() as scratch:
        checks = Checks(Path(scratch), options.quick, say)
        calls = (
            partial(checks.trained, "native"),
            partial(checks.trained, "product"),
            checks.cache,
        )
        for name in [options.check] if options.check else options.only:
            ratios |= calls[CHECKS.index(name)]()
    if options.json:
        rows = [{"name": name, "baseline": "float32", "ratio": x} for name, x in ratios.items()]
        print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
