"""Scoring final models on dev data, to choose a grid's setting or a false-accept threshold.

Training only sees a task's dev set while it learns that task, which says nothing of forgetting.
This pass works from stored states, so it also covers a method whose rivals join the run later.
"""

import json

import numpy as np

from cljax.metrics.detection import eer
from cljax.models.output import bonafide_score
from cljax.runs.layout import DEV_EERS_FILE, DEV_SCORES_FILE, RunPaths
from cljax.runs.results import grids, to_csv
from cljax.runs.spec import RunSpec
from cljax.runs.store import read_outcome, write_text
from cljax.train.methods import Method
from cljax.train.problem import Problem
from cljax.train.store import Hosts
from cljax.train.sweep import Sweep


def swept_with(spec: RunSpec, asked: list[str]) -> list[str]:
    """The run's methods that share a grid with one that is asked for."""
    touched = (names for names in grids(spec.methods).values() if set(names) & set(asked))
    return [name for names in touched for name in names]


def score_on_dev(
    methods: list[Method],
    spec: RunSpec,
    problem: Problem,
    sweep: Sweep,
    paths: RunPaths,
    hosts: Hosts,
) -> None:
    """Stores the dev scores and EER of each learned task beside those final models that lack it."""
    named = {method.name: method for method in methods}
    finals = {c.nodes()[-1]: named[c.name] for c in spec.sequences if c.name in named}
    for node in sorted(finals)[hosts.rank :: hosts.size]:
        outcome, path = read_outcome(paths, node), paths.result(node) / DEV_EERS_FILE
        if outcome is None or "failure" in outcome or "dev_eers" in outcome:
            continue
        tasks = tuple(sorted(task for entry in node.prefix for task in entry.split("+")))
        scores = np.asarray(bonafide_score(sweep.score(finals[node], node, "dev", tasks).logits))
        table = problem.table.iloc[problem.rows("dev", tasks)].assign(score=scores)
        eers = {
            task: eer(rows["score"], rows["label"])
            for task, rows in table.groupby("task")
            if np.isfinite(rows["score"]).all()
        }
        write_text(path.with_name(DEV_SCORES_FILE), to_csv(table[["task", "label", "score"]]))
        write_text(path, json.dumps(eers))
    hosts.wait("scored on dev")
