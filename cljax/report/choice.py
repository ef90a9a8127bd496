"""Choosing the best setting of a grid. The choice reads no test result."""

from collections.abc import Sequence

import pandas as pd

from cljax.metrics.significance import sequence_half_width
from cljax.report.merged import Merged
from cljax.runs.grid import best_setting, final_dev_eers
from cljax.runs.results import grids

COLUMNS = ("grid", "method", "n", "dev_eer", "dev_ci95", "chosen")
RULE = "the lowest dev EER after the last task, averaged over all tasks"


def choose_settings(merged: Merged) -> pd.DataFrame:
    """A row for each method that has dev results and differs from another only in settings."""
    names = [
        *merged.spec.methods,
        *merged.dev_results["method"],
        *merged.failures["method"],
    ]
    rows = [
        (grid, *row)
        for grid, members in grids(names).items()
        if merged.dev_results["method"].isin(members).any()
        for row in compare_on_dev(merged, members).itertuples(index=False)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def compare_on_dev(merged: Merged, methods: Sequence[str]) -> pd.DataFrame:
    """Each method's mean final dev EER, and whether it is the lowest."""
    shared = final_dev_eers(merged.dev_results, merged.failures, methods)
    seeds = shared.index.get_level_values("seed")
    table = pd.DataFrame(
        [(name, x.count(), x.mean(), sequence_half_width(x, seeds)) for name, x in shared.items()],
        columns=COLUMNS[1:-1],
    )
    return table.assign(chosen=table["method"] == best_setting(shared))


def choice_warnings(merged: Merged, choices: pd.DataFrame) -> list[str]:
    """Says why a grid has no chosen setting."""
    decided = set(choices.loc[choices["chosen"].astype(bool), "grid"])
    undecided = [grid for grid in grids(merged.results["method"].unique()) if grid not in decided]
    cause = (
        "this recipe has no dev set, and a choice on test data would flatter the result. Sweep "
        "under the default recipe"
        if merged.spec.selection == "test"
        else "its settings have no dev results for a common ordering and seed. Run them in one "
        "folder, with the same orderings and seeds"
    )
    return [f"No setting of {grid} is chosen: {cause}." for grid in undecided]
