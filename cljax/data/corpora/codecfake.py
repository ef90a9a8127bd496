"""Codecfake (Xie et al., arXiv 2405.04880)."""

from pathlib import Path

import pandas as pd

from cljax.data.corpora.lists import find_root, read_list
from cljax.data.corpus import SPOOF
from cljax.errors import InputError

# A3 is not speech.
TEST_CONDITIONS = ("C1", "C2", "C3", "C4", "C5", "C6", "C7", "A1", "A2")
COLUMNS = ("name", "label", "generator")
# A fake is named after its original, as in F06_SSB09660328 and L1_p230_118.
METHOD_PREFIX = r"^[FL]\d+_"
# VCTK's and AISHELL-3's names start with their speaker.
SPEAKER_IN_NAME = r"(?:^|_)(p\d{3}(?=_)|s5(?=_)|SSB\d{4})"


def read_codecfake(folder: Path) -> pd.DataFrame:
    """Reads train, dev and the test conditions whose audio folders are there.

    The conditions repeat their real files. Those have one name, so that a pool takes them once.
    """
    root = find_root(folder, "label/train.txt", "Codecfake")
    conditions = [name for name in TEST_CONDITIONS if (root / "test" / name).is_dir()]
    if not conditions:
        raise InputError(f"{root / 'test'} has none of {', '.join(TEST_CONDITIONS)}. Unpack them.")
    subsets = [("train", "train"), ("dev", "dev"), *(("eval", f"test/{c}") for c in conditions)]
    parts = []
    for split, audio_folder in subsets:
        subset = Path(audio_folder).name
        rows = read_list(root / "label" / f"{subset}.txt", COLUMNS)
        stems = rows["name"].str.removesuffix(".wav")
        parts.append(
            rows.assign(
                name=stems.mask(rows["label"] == SPOOF, f"{subset}/" + stems),
                audio_path=f"{root / audio_folder}/" + rows["name"],
                split=split,
                speaker=stems.str.extract(SPEAKER_IN_NAME, expand=False).fillna(""),
                recording=stems.str.replace(METHOD_PREFIX, "", regex=True),
            )
        )
    return pd.concat(parts, ignore_index=True)
