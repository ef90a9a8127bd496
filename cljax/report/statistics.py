"""Means, intervals and paired tests over sequences."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cljax.metrics import significance
from cljax.report.sequences import SEQUENCE_KEY
from cljax.runs.results import BASELINES

TESTS = ("wilcoxon", "t", "seed_t")


def summarise(metrics: pd.DataFrame) -> pd.DataFrame:
    """A row per method and metric: the mean, with intervals over sequences and over seeds."""
    rows = [
        (
            method,
            metric,
            len(values),
            values.mean(),
            values.std(ddof=1) if len(values) > 1 else np.nan,
            significance.sequence_half_width(
                values, table[metric].dropna().index.get_level_values("seed")
            ),
            len(seed_means),
            significance.interval_half_width(seed_means),
        )
        for method, table in _by_method(metrics).items()
        for metric, values, seed_means in _columns(table)
    ]
    columns = ["method", "metric", "n", "mean", "std", "ci95", "seeds", "seed_ci95"]
    return pd.DataFrame(rows, columns=columns)


def compare_with_baseline(metrics: pd.DataFrame) -> pd.DataFrame:
    """A row per method and metric: tests of its difference from plain fine-tuning.

    Sequences are paired by ordering and seed. Holm's correction runs over the methods, for each
    metric and test. Without a baseline there are no rows.
    """
    methods = _by_method(metrics)
    baseline = next((name for name in BASELINES if name in methods), None)
    rows = [
        (
            method,
            baseline,
            metric,
            len(differences),
            len(seed_means),
            differences.mean(),
            significance.wilcoxon_p(differences),
            significance.paired_t_p(differences),
            significance.paired_t_p(seed_means),
        )
        for method, table in methods.items()
        if baseline and method != baseline
        for metric, differences, seed_means in _columns(table - methods[baseline])
    ]
    columns = ["method", "baseline", "metric", "pairs", "seeds", "difference"]
    table = pd.DataFrame(rows, columns=columns + [f"{test}_p" for test in TESTS])
    for test in TESTS:
        table[f"{test}_p_holm"] = table.groupby("metric")[f"{test}_p"].transform(significance.holm)
    return table


def _by_method(metrics: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each method's metrics, by ordering and seed."""
    indexed = metrics.set_index(SEQUENCE_KEY).astype(float)
    return {name: x.droplevel("method") for name, x in indexed.groupby("method", sort=False)}


def _columns(table: pd.DataFrame) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each metric that has values, with those and their means by seed."""
    by_seed = table.groupby("seed").mean()
    for name, values, means in zip(table, table.to_numpy().T, by_seed.to_numpy().T, strict=True):
        if not np.isnan(values).all():
            yield name, values[~np.isnan(values)], means[~np.isnan(means)]
