"""Choosing among the settings of a grid. The choice reads no test result."""

from collections.abc import Sequence

import pandas as pd


def final_dev_eers(dev: pd.DataFrame, failures: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The mean final dev EER of each method (a column) on each ordering and seed that all share.

    A method with a failed training has none: the sequences that survived would flatter it.
    """
    dev = dev[dev["method"].isin(set(names) - set(failures["method"]))]
    eers = dev.groupby(["ordering", "seed", "method"])["eer"].agg(["mean", "size"])
    tasks = eers["size"].groupby("ordering").transform("max")
    means = eers["mean"].where(eers["size"] == tasks).unstack("method")
    return means.dropna().reindex(columns=list(names))


def best_setting(eers: pd.DataFrame) -> str | None:
    """The method with the lowest mean, and the first of several. None without dev results."""
    # Means that are equal on paper must tie, whatever the order of their sums.
    means = eers.mean().astype(float).round(12).dropna()
    return str(means.idxmin()) if len(means) else None
