"""Summaries of a model's arrays, layer by layer."""

import numpy as np
import pandas as pd

from cljax.optim.paths import Tree, by_path


def sum_by_layer(tree: Tree) -> pd.Series:
    """The sum of each layer's entries. A layer is a path less its last name, such as `kernel`."""
    sums = {path: np.sum(x, dtype=np.float64) for path, x in by_path(tree).items()}
    layers = [path.rpartition("/")[0] or path for path in sums]
    return pd.Series(sums, dtype=float).groupby(layers).sum().rename_axis("layer")


def relative_change(before: Tree, after: Tree) -> pd.Series:
    """For each layer, |after - before| / |before|, over the arrays that both have in one shape."""
    old, new = by_path(before), by_path(after)
    common = [path for path in old if path in new and old[path].shape == new[path].shape]
    moved = sum_by_layer({path: np.square(new[path] - old[path], dtype=float) for path in common})
    size = sum_by_layer({path: np.square(old[path], dtype=float) for path in common})
    return (moved / size).where(moved > 0, 0.0) ** 0.5


def mass_by_layer(importance: Tree) -> pd.DataFrame:
    """Each layer's number of `parameters`, their summed importance, and its `share` of all."""
    mass = sum_by_layer(importance)
    counts = sum_by_layer({path: x.size for path, x in by_path(importance).items()}).astype(int)
    return pd.DataFrame({"parameters": counts, "mass": mass, "share": mass / mass.sum()})
