"""A score file's figures, whole and for each attack or condition."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from cljax.errors import InputError
from cljax.metrics.bootstrap import eer_interval
from cljax.metrics.detection import act_dcf, auc, cllr, eer, min_dcf

MAX_GROUPS = 1000


def figures(
    scores: Float[np.ndarray, " trial"], labels: Int[np.ndarray, " trial"]
) -> dict[str, float]:
    """Each metric by its function's name, the EER's 95% interval, and the classes' sizes."""
    values = {
        metric.__name__: metric(scores, labels) for metric in (eer, min_dcf, act_dcf, cllr, auc)
    }
    values["eer_low"], values["eer_high"] = eer_interval(scores, labels)
    return values | {"genuine": int((labels == 0).sum()), "spoof": int((labels == 1).sum())}


def trials_by_group(
    labels: Int[np.ndarray, " trial"], groups: np.ndarray
) -> Iterator[tuple[str, Int[np.ndarray, " chosen"]]]:
    """Each group that has spoofs, with its trials.

    One with genuine trials of its own, such as a codec, keeps to them. Any other, such as an
    attack, meets all the genuine trials.
    """
    members, genuine = pd.Series(groups).groupby(groups).indices, np.flatnonzero(labels == 0)
    if len(members) > MAX_GROUPS:
        raise InputError(
            f"The column has {len(members):,} values, over the limit of {MAX_GROUPS:,}. Give `by=` "
            "one that groups the trials, such as attack."
        )
    for group, rows in members.items():
        if labels[rows].any():
            yield str(group), np.append(rows, genuine) if labels[rows].all() else np.asarray(rows)
