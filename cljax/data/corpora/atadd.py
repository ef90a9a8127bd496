"""The speech of AT-ADD, track 2."""

from pathlib import Path

import numpy as np
import pandas as pd

from cljax.data.corpora.lists import find_root, refuse_two_labels
from cljax.data.sampling import shuffled
from cljax.data.tables import parse_labels, read_table

COLUMNS = ("name", "type", "label", "generator")
# The paper's sizes take 2,400 and 5,000 of dev's 10,000 real utterances.
DEV_SHARED_OUT = np.array(["dev", "eval", "eval"])


def read_atadd(folder: Path) -> pd.DataFrame:
    """Reads `T2`, or the folder that holds it.

    The eval labels are not distributed, so a fixed two thirds of dev serve as eval.
    """
    folder = folder.expanduser()
    track = folder / "T2" if (folder / "T2").is_dir() else folder
    root = find_root(track, "label/train.csv", "AT-ADD track 2")
    parts = []
    for split in ("train", "dev"):
        path = root / "label" / f"{split}.csv"
        rows = read_table(path, COLUMNS[:-1], optional=COLUMNS[-1:])
        rows = rows.reindex(columns=list(COLUMNS), fill_value="")
        rows = rows[rows.pop("type").str.lower() == "speech"]
        rows = rows.assign(label=parse_labels(path, rows["label"]), split=split)
        refuse_two_labels(path, rows)
        if split == "dev":
            rows = shuffled(rows.drop_duplicates("name"), "name", "at-add")
            turns = rows.groupby(["label", "generator"]).cumcount()
            rows = rows.assign(split=DEV_SHARED_OUT[turns % len(DEV_SHARED_OUT)])
        stems = rows["name"].str.replace(r"\.\w+$", "", regex=True)
        parts.append(rows.assign(name=stems, audio_path=f"{root / split}/" + rows["name"]))
    return pd.concat(parts, ignore_index=True).assign(speaker="", recording="")
