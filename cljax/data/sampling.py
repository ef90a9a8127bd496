"""Seeded choices that are the same on every machine and with every library version."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd


def shuffled(rows: pd.DataFrame, column: str, salt: str) -> pd.DataFrame:
    """The rows in the order of the SHA-256 of `<salt>|<their value in the column>`."""
    keys = [hashlib.sha256(f"{salt}|{value}".encode()).digest() for value in rows[column].tolist()]
    return rows.iloc[np.argsort(np.array(keys, "S32"), kind="stable")]


def in_turns(rows: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Lets groups take turns, so that any number of first rows is spread evenly over them."""
    return rows.iloc[np.argsort(rows.groupby(list(columns)).cumcount().to_numpy(), kind="stable")]


def apportion(total: int, weights: Sequence[int]) -> list[int]:
    """Divides `total` by the method of largest remainders. Ties go to the earlier weight."""
    shares, remainders = np.divmod(total * np.array(weights, np.int64), sum(weights))
    shares[np.argsort(-remainders, kind="stable")[: total - shares.sum()]] += 1
    return shares.tolist()
