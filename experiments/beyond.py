"""Do `routed` and `analytic` beat the papers' methods?

    python experiments/beyond.py --replay ReMASC.zip --fakes PROTOCOLS --out runs/beyond
    python experiments/beyond.py --replay corpora/evaluation/{rooms,twins} \
        --fakes corpora/evaluation/fakes --out runs/beyond-simulated

On each corpus, every method gets the same schedule, seeds and orderings, and chooses epochs on dev
data. A real corpus gets the papers' models and schedules. A simulated one, from
`experiments/beyond_corpora.py`, gets small ones, with the settings that did best on the development
corpora. docs/methods.md gives the figures to expect.
"""

from pathlib import Path
from typing import Any

import pandas as pd
import tyro

import cljax
from cljax.data import rami
from cljax.data.remasc import read_remasc
from cljax.errors import InputError
from cljax.metrics.significance import holm, paired_t_p
from cljax.report import write_report
from cljax.screen import Screen

Options = dict[str, Any]
"""The keywords of `cljax.sweep`."""

SMALL_REPLAY: Options = {"scale": "small", "seconds": 1, "epochs": 6}
SMALL_FAKES: Options = {"scale": "small", "layers": 4}
PUBLISHED = r"(naive|ewc|gpm|tsb|rfprompt)(\([^()]*\))?"
REPLAY_METHODS = "naive,{ewc},{gpm},tsb,tsb+{ewc},routed,analytic"
CHOSEN = {"ewc": "ewc(strength=6.25)", "gpm": "gpm(share=0.8)"}
TRIED_ON_REPLAYS = (
    "naive,naive(orthogonality_weight=0|1e-6),ewc(strength=6.25|62.5|625),gpm(share=0.5|0.8|0.97),"
    "routed,routed(rank=2|4),adapt(part=norms|beamformer|output|all_three)+routed,analytic"
)
TRIED_ON_FAKES = "rfprompt,rfprompt(learning_rate=5e-4),analytic"


def on_replays(data: Path, development: bool) -> Options:
    options: Options = {"command": "remasc", "data": data}
    if not read_remasc(data).simulated:
        methods = REPLAY_METHODS.format(ewc="ewc", gpm="gpm")
        return options | {"method": methods, "orderings": "all", "seeds": 5}
    options |= SMALL_REPLAY | {"references": False}
    if development:
        return options | {"method": TRIED_ON_REPLAYS, "orderings": "random:2", "seeds": 1}
    methods = REPLAY_METHODS.format(**CHOSEN)
    return options | {"method": methods, "orderings": "random:3", "seeds": 3}


def on_fakes(data: Path, development: bool) -> Options:
    options: Options = {"command": "rami", "data": data, "method": "rfprompt,analytic", "seeds": 3}
    if not rami.read_protocol(rami.find_protocol(data, 5)).simulated:
        return options
    return options | SMALL_FAKES | ({"method": TRIED_ON_FAKES, "seeds": 1} if development else {})


def train(options: Options, folder: Path) -> cljax.Run:
    return cljax.sweep(out=folder, screen=Screen(quiet=True), **options)


def comparison(run: cljax.Run) -> pd.DataFrame:
    """Each method's means, with its difference from the best published one."""
    data = write_report([run.folder], run.folder / "report").data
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


def ceiling_and_costs(options: Options, run: cljax.Run) -> pd.DataFrame:
    """The network trained on all tasks at once, and each method's bytes and inference time."""
    results = train(options | {"method": "joint", "orderings": ""}, run.folder).results
    joint = results[results["ordering"] == "+".join(sorted(run.config["tasks"]))]
    eers = 100 * joint.groupby(joint["task"] == "pooled")["eer"].mean()
    costs = cljax.diagnose(run)["costs"]
    costs = costs.set_index(costs.columns[0])
    kilobytes, time = costs["Next task (bytes)"] / 1000, costs["Inference time (× plain)"]
    table = pd.DataFrame({"kB": kilobytes, "inference time": time})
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
    sweeps = {path.stem: on_replays(path, development) for path in replay}
    sweeps |= {path.stem: on_fakes(path, development) for path in fakes}
    if not sweeps or len(sweeps) < len(replay) + len(fakes):
        raise SystemExit("Give --replay or --fakes, with corpora whose names differ.")
    if replay and not development:
        first, control = replay[0].stem, {"microphones": 1, "method": "naive,routed,analytic"}
        sweeps[f"{first}-one-microphone"] = sweeps[first] | control
    tables = {}
    for name, options in sweeps.items():
        print(f"Training on {name}", flush=True)
        run = train(options, out / name)
        table = comparison(run)
        if name in (path.stem for path in replay) and not development:
            further = ceiling_and_costs(options, run)
            order = {"index": further.index, "columns": table.columns.union(further.columns, False)}
            table = table.combine_first(further).reindex(**order)
        tables[name + " (simulated)" * run.config["simulated"]] = table
    print(pd.concat(tables).to_string(float_format="{:.3g}".format, na_rep=""))
    print("p: paired t-test over seeds against the best published method, with Holm's correction.")


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except InputError as error:
        raise SystemExit(error) from None
