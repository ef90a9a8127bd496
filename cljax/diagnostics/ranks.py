"""How much room GPM's bases leave for later tasks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cljax.diagnostics.cases import Case, Examined, mean_by
from cljax.strategies.base import Entries

TENSOR, SIZE = "Tensor", "Input size"
FIRST, LAST = "Rank after the first task", "Rank after the last task"
NOTE = (
    "The directions that later tasks may not move in, out of the input size: the tensor's entries, "
    "or with bases=inputs a kernel's inputs. At 100% the tensor is frozen."
)


def unpadded(recalled: Entries) -> Entries:
    """Recalled notes without the rows of zeros that round GPM's ranks up."""
    if "bases" not in recalled:
        return recalled
    bases = {path: x[: np.count_nonzero(x.any(1))] for path, x in recalled["bases"].items()}
    return recalled | {"bases": bases}


def measure(run: Examined, case: Case) -> Iterator[dict[str, Any]]:
    """The rank of each tensor's basis, if the method has any."""
    first, last = (unpadded(case.recalled(n)).get("bases", {}) for n in (1, len(case.notes)))
    for path, basis in last.items():
        yield {
            TENSOR: path,
            SIZE: basis.shape[1],
            FIRST: len(first.get(path, ())),
            LAST: len(basis),
        }


def summarise(rows: pd.DataFrame) -> pd.DataFrame:
    """Each tensor's mean ranks."""
    means = mean_by(rows, [TENSOR]).astype({SIZE: int})
    return means.assign(**{"Last rank (% of size)": 100 * means[LAST] / means[SIZE]})
