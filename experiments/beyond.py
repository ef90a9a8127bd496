"""Do `routed` and `analytic` beat the papers' methods?

    python experiments/beyond.py --replay ReMASC.zip --fakes PROTOCOLS --out runs/beyond
    python experiments/beyond.py --replay corpora/evaluation/{rooms,twins} \
        --fakes corpora/evaluation/fakes --out runs/beyond-simulated

On each corpus, every method gets the same schedule, seeds and orderings, and chooses epochs on dev
data. A real corpus gets the papers' models and schedules. A simulated one, from
`experiments/beyond_corpora.py`, gets small ones, with the settings that did best on the development
corpora. docs/beyond.md gives the figures to expect.
"""

import dataclasses
from pathlib import Path

import pandas as pd
import tyro

from cljax import diagnose, load_run
from cljax.data.rami import find_protocol, read_protocol
from cljax.diagnostics.costs import NEXT_TASK, TIME
from cljax.errors import InputError
from cljax.metrics.significance import holm, paired_t_p
from cljax.presets import rami, remasc
from cljax.report import write_report
from cljax.runs.results import POOLED
from cljax.sweeps.experiment import Experiment, run_experiment
from cljax.sweeps.process import set_up_process

SMALL_REPLAY = dataclasses.replace(
    remasc.SMALL, samples=16_000, schedule=dataclasses.replace(remasc.SMALL.schedule, epochs=6)
)
SMALL_FAKES = dataclasses.replace(rami.SMALL, layers=4)
PUBLISHED = r"(naive|ewc|gpm|tsb|rfprompt)(\([^()]*\))?"
REPLAY_METHODS = "naive,{ewc},{gpm},tsb,tsb+{ewc},routed,analytic"
CHOSEN = {"ewc": "ewc(strength=6.25)", "gpm": "gpm(share=0.8)"}
TRIED_ON_REPLAYS = (
    "naive,naive(orthogonality_weight=0|1e-6),ewc(strength=6.25|62.5|625),gpm(share=0.5|0.8|0.97),"
    "routed,routed(rank=2|4),adapt(part=norms|beamformer|output|all_three)+routed,analytic"
)
TRIED_ON_FAKES = "rfprompt,rfprompt(learning_rate=5e-4),analytic"


def on_replays(data: Path, development: bool) -> Experiment:
    benchmark = remasc.load_remasc(data)
    if not benchmark.corpus.simulated:
        return Experiment(benchmark, REPLAY_METHODS.format(ewc="ewc", gpm="gpm"), "all", seeds=5)
    benchmark = remasc.load_remasc(data, scale=SMALL_REPLAY)
    if development:
        return Experiment(benchmark, TRIED_ON_REPLAYS, "random:2", references=False)
    return Experiment(benchmark, REPLAY_METHODS.format(**CHOSEN), "random:3", 3, references=False)


def on_fakes(data: Path, development: bool) -> Experiment:
    simulated = read_protocol(find_protocol(data, 5), None).simulated
    benchmark = rami.load_rami(data, scale=SMALL_FAKES if simulated else rami.PAPER)
    if simulated and development:
        return Experiment(benchmark, TRIED_ON_FAKES, references=False)
    return Experiment(benchmark, "rfprompt,analytic", seeds=3, references=False)


def with_one_microphone(experiment: Experiment, data: Path) -> Experiment:
    scale = SMALL_REPLAY if experiment.benchmark.corpus.simulated else remasc.PAPER
    benchmark = remasc.load_remasc(data, scale=scale, microphones=1)
    return dataclasses.replace(experiment, benchmark=benchmark, methods="naive,routed,analytic")


def comparison(experiment: Experiment, folder: Path) -> pd.DataFrame:
    """Trains, and gives each method's means with its difference from the best published one."""
    run_experiment(experiment, folder)
    data = write_report([folder], folder / "report").data
    key = ["method", "ordering", "seed"]
    further = data["sequence_details"].reindex(columns=[*key, "pooled", "oracle", "routing"])
    rows = data["sequences"][[*key, "ae", "fm"]].merge(further, on=key).drop(columns="ordering")
    # Orderings share trainings, so only seeds are independent.
    by_seed = 100 * rows.groupby(["method", "seed"], sort=False).mean()
    means = by_seed.groupby("method", sort=False).mean()
    best = means.loc[means.index.str.fullmatch(PUBLISHED), "ae"].idxmin()
    others = means.index.drop(best)
    for metric in ("ae", "pooled"):
        gaps = [by_seed.loc[name, metric] - by_seed.loc[best, metric] for name in others]
        means.loc[others, f"p ({metric})"] = holm([paired_t_p(gap) for gap in gaps])
    return means


def ceiling_and_costs(experiment: Experiment, folder: Path) -> pd.DataFrame:
    """The network trained on all tasks at once, and each method's bytes and inference time."""
    run_experiment(dataclasses.replace(experiment, methods="joint", orderings=""), folder)
    results = load_run(folder).results
    joint = results[results["ordering"] == "+".join(sorted(experiment.benchmark.corpus.tasks))]
    eers = 100 * joint.groupby(joint["task"] == POOLED)["eer"].mean()
    costs = diagnose(experiment, folder)["costs"]
    costs = costs.set_index(costs.columns[0])
    table = pd.DataFrame({"kB": costs[NEXT_TASK] / 1000, "inference time": costs[TIME]})
    table.loc["joint", ["ae", "pooled"]] = eers[False], eers[True]
    return table


def main(
    out: Path,
    replay: tuple[Path, ...] = (),
    fakes: tuple[Path, ...] = (),
    development: bool = False,
) -> None:
    """Prints one table, in percent. The same command resumes.

    Args:
        out: Gets a run folder for each corpus.
        replay: ReMASC, or simulated corpora in its layout.
        fakes: RAMI's protocols, real or simulated.
        development: On simulated corpora, run the settings that were tried, with one seed.
    """
    set_up_process()
    experiments = {path.stem: on_replays(path, development) for path in replay}
    experiments |= {path.stem: on_fakes(path, development) for path in fakes}
    if not experiments or len(experiments) < len(replay) + len(fakes):
        raise SystemExit("Give --replay or --fakes, with corpora whose names differ.")
    if replay and not development:
        first = replay[0].stem
        experiments[f"{first}-one-microphone"] = with_one_microphone(experiments[first], replay[0])
    tables = {}
    for name, experiment in experiments.items():
        label = name + " (simulated)" * experiment.benchmark.corpus.simulated
        print(f"Training on {label}", flush=True)
        table = comparison(experiment, out / name)
        if name in (path.stem for path in replay) and not development:
            further = ceiling_and_costs(experiment, out / name)
            order = {"index": further.index, "columns": table.columns.union(further.columns, False)}
            table = table.combine_first(further).reindex(**order)
        tables[label] = table
    print(pd.concat(tables).to_string(float_format="{:.3g}".format, na_rep=""))
    print("p: paired t-test over seeds against the best published method, with Holm's correction.")


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except InputError as error:
        raise SystemExit(error) from None
