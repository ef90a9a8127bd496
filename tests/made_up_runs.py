"""Run folders with made-up EERs, for the tests of reports."""

import itertools
import json

import numpy as np
import pandas as pd

from cljax.runs.layout import RunPaths
from cljax.runs.measures import measure
from cljax.runs.results import RESULT_COLUMNS, to_csv
from cljax.runs.spec import read_spec
from cljax.runs.tables import write_tables
from cljax.train.plan import prefix_tree


def made_up_results(methods=("naive", "ewc"), tasks=("1", "2", "3"), seeds=2, orderings=None):
    rng = np.random.default_rng(0)
    orderings = orderings or ["-".join(order) for order in itertools.permutations(tasks)]
    models = [
        (m, order, step) for m in methods for order in orderings for step in range(len(tasks))
    ]
    models += [("single", task, 0) for task in tasks]
    models += [("joint", "+".join(union), 0) for union in dict.fromkeys([tasks[:2], tasks])]
    rows = [
        (method, ordering, seed, step, task, rng.uniform(0.02, 0.45))
        for method, ordering, step in models
        for seed in range(seeds)
        for task in (*tasks, "pooled")
    ]
    return pd.DataFrame(rows, columns=RESULT_COLUMNS)


def write_run(folder, results, **config):
    folder.mkdir(parents=True, exist_ok=True)
    defaults = {
        "format_version": 1,
        "benchmark": "remasc",
        "simulated": True,
        "recipe": "default",
        "selection": "dev",
        "tasks": [task for task in results["task"].unique() if task != "pooled"],
        "data_fingerprint": "abc",
        "settings": {"training": {"epochs": 3}},
    }
    (folder / "config.json").write_text(json.dumps(defaults | config))
    (folder / "results.csv").write_text(to_csv(results), encoding="utf-8")
    return folder


def made_up_utterances(tasks, per_task=24, speakers=6):
    """Half are spoofs, of two attacks. Only two of the speakers are ever genuine."""
    index = np.arange(per_task * len(tasks))
    labels, turns = index % 2, index // 2
    return pd.DataFrame(
        {
            "id": [f"u{number}" for number in index],
            "task": np.repeat(tasks, per_task),
            "label": labels,
            "speaker": np.where(labels, turns % speakers, turns % 2).astype(str),
            "attack": np.where(labels, np.array(["replay", "synthetic"])[turns % 2], ""),
        }
    )


def write_scored_run(folder, methods, utterances, orderings, seeds=2, epochs=3, **config):
    """A whole run from made-up scores. `routed` borrows `naive`, and routes at random."""
    rng, tasks = np.random.default_rng(0), list(utterances["task"].unique())
    definitions = {name: {"key": name, "first_task": name, "settings": {}} for name in methods}
    if "routed" in methods:
        definitions["routed"] |= {"base": "naive", "base_first_task": "naive"}
    asked = {"methods": list(methods), "orderings": list(orderings), "seeds": seeds}
    config = {"method_definitions": definitions, "requests": [asked], "tasks": tasks} | config
    write_run(folder, pd.DataFrame(columns=RESULT_COLUMNS), **config)
    (folder / "utterances.csv").write_text(to_csv(utterances), encoding="utf-8")
    voices = rng.normal(0, 0.4, len(utterances))[pd.factorize(utterances["speaker"])[0]]
    spec = read_spec(folder)
    for node in prefix_tree(spec.sequences):
        learned = "+".join(node.prefix).split("+")
        ages = utterances["task"].map({task: n for n, task in enumerate(learned[::-1])})
        forgets = 0.1 if node.method == "routed" else 0.2 + 0.2 * (len(node.method) % 3)
        margins = (3 / (1 + forgets * ages)).fillna(0.5) * (0.5 - utterances["label"])
        noise = voices + rng.normal(size=len(utterances))
        scores = utterances[["id", "task", "label"]].assign(score=margins + noise)
        if node.method == "routed":
            weights = rng.dirichlet(np.ones(len(learned)), len(scores))
            scores = scores.assign(**{f"routing_{k}": x for k, x in enumerate(weights.T)})
        falling = (1 + 0.1 * rng.random(epochs)) / np.arange(2, epochs + 2)
        history = [{"dev_eer": x / 2, "cross_entropy": x} for x in falling]
        threshold = 0.1 * len(learned)
        outcome = measure(scores, utterances, node.prefix, threshold) | {"history": history}
        place = RunPaths(folder).result(node)
        place.mkdir(parents=True)
        (place / "scores.csv").write_text(to_csv(scores), encoding="utf-8")
        (place / "outcome.json").write_text(json.dumps(outcome))
    write_tables(folder, spec)
    return folder
