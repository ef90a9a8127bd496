"""How far the subspaces of different tasks' experts coincide, and those of their residuals."""

import itertools

import numpy as np
import pandas as pd
from jaxtyping import Float

from cljax.errors import InputError
from cljax.metrics.significance import interval_half_width
from cljax.models.prompts import row_space
from cljax.report.formats import Table
from cljax.report.tables import ordinal
from cljax.runs.run import load_run
from cljax.strategies.rfprompt import experts
from cljax.studies import published
from cljax.studies.design import RFPROMPT
from cljax.studies.findings import Findings

Bank = Float[np.ndarray, "task layer token width"]
Banks = dict[tuple[str, int], dict[str, Bank]]
"""By ordering and seed, the final model's `experts` and `residuals`."""


def subspace_overlap(bank: Bank) -> Float[np.ndarray, "task task"]:
    """The mean squared cosine of the principal angles between two tasks' tokens, over layers.

    It is 1 for equal subspaces, 0 for orthogonal ones, and tokens / width for random ones.
    """
    bases = np.stack([row_space(tokens) for tokens in bank])
    cosines = bases[:, None] @ bases[None].mT
    return np.square(cosines).sum(-1).mean((-2, -1))


def principal_plane(bank: Bank) -> tuple[Float[np.ndarray, "task point 2"], np.ndarray]:
    """Every token's direction on the first two principal axes, and their shares of the variance.

    Tokens are scaled to length 1, since later residuals start at a tenth of the first's length.
    """
    points = bank.reshape(-1, bank.shape[-1]).astype(np.float64)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    left, values, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    return (left * values)[:, :2].reshape(len(bank), -1, 2), (values**2 / (values**2).sum())[:2]


def read_banks(findings: Findings) -> Banks:
    """The prompts of every sequence that reached its last task."""
    measured, banks = findings.first, {}
    run, seeds = load_run(measured.folder), findings.values(findings.design.rows[0], "ae").index
    for ordering, seed in itertools.product(measured.orderings, seeds):
        state = run.state(RFPROMPT, ordering, seed)
        whole = np.asarray(experts(state))
        banks[ordering, seed] = {"experts": whole, "residuals": whole - state.memory["bases"]}
    if not banks:
        raise InputError(
            f"Every seed of {RFPROMPT} in {measured.folder} diverged, so there are no experts to "
            "compare. Try a lower `learning_rate=`, with another `out=`."
        )
    return banks


def expert_names(findings: Findings) -> list[str]:
    """The experts in the order learned: by their task, if all sequences share one ordering."""
    first, *others = (ordering.split("-") for ordering in findings.first.orderings)
    return [ordinal(place + 1) for place in range(len(first))] if others else first


def overlaps_by_seed(banks: Banks, names: list[str]) -> pd.DataFrame:
    """A line for each kind, pair of tasks and seed, averaged over orderings."""
    lines = [
        (kind, f"{names[one]} and {names[other]}", seed, matrix[one, other])
        for (_, seed), kinds in banks.items()
        for kind, matrix in zip(kinds, map(subspace_overlap, kinds.values()), strict=True)
        for one, other in itertools.combinations(range(len(names)), 2)
    ]
    table = pd.DataFrame(lines, columns=["kind", "tasks", "seed", "overlap"])
    return table.groupby(["kind", "tasks", "seed"], sort=False, as_index=False).mean()


def overlap_table(findings: Findings, banks: Banks, by_seed: pd.DataFrame) -> Table:
    def cell(values: pd.Series) -> str:
        half_width = interval_half_width(values)
        return f"{values.mean():z.3f}" + ("" if np.isnan(half_width) else f" ± {half_width:.3f}")

    wide = by_seed.pivot_table("overlap", ["tasks", "seed"], "kind", sort=False)
    wide = wide.assign(difference=wide["experts"] - wide["residuals"])
    pairs = wide.groupby("tasks", sort=False)
    rows = [[pair, str(len(own)), *(cell(own[kind]) for kind in own)] for pair, own in pairs]
    means = pairs.mean()
    rows.append(["Range", "", *(f"{x.min():z.3f} to {x.max():z.3f}" for _, x in means.items())])
    measured, conditions = findings.first, findings.design.rows[0].conditions
    if not measured.departures and conditions == published.USUAL:
        rows.append(["Paper's range", "1", *published.OVERLAP_RANGES.values(), ""])
    *_, tokens, width = next(iter(banks.values()))["experts"].shape
    note = (
        "The mean squared cosine of the principal angles between two tasks' tokens, averaged over "
        f"layers: 1 for equal subspaces, and {tokens / width:.3f} for random ones. The measure is "
        "ours. Means over n seeds, ± 95% t interval; the difference is paired by seed."
    )
    header = ["Tasks", "n", "Experts", "Residuals", "Difference"]
    return Table("results", findings.design.title, header, rows, note)
