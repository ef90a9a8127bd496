"""Reading one protocol as a corpus."""

import os
from pathlib import Path

import pandas as pd

from cljax.data.corpus import Corpus, split_problems
from cljax.data.rami import manifests
from cljax.data.rami.manifests import (
    DATA_ROOT_VARIABLE,
    PROTOCOL_FOLDERS,
    SPLIT_OF_MANIFEST,
    TASK_COUNT,
)
from cljax.data.rami.pool import pool_origin
from cljax.errors import InputError, raise_problems

RAMI = 5
# A manifest's own columns of these names are kept as `manifest_<name>`.
_RESERVED_COLUMNS = ("id", "path", "task", "split", "task_title", "repeats")


def find_protocol(path: Path | str, number: int = RAMI) -> Path:
    """The folder of one protocol.

    Args:
        path: A protocol's folder, or the folder that holds all five, possibly one level down.
        number: Which of the five to take, if `path` is not itself a protocol.
    """
    if number not in PROTOCOL_FOLDERS:
        raise InputError(f"There is no protocol {number}. Choose from 1 to 5; 5 is RAMI.")
    path = Path(path).expanduser().resolve()
    name = PROTOCOL_FOLDERS[number]
    found = [*path.glob(name)] or sorted(path.glob(f"[!._]*/{name}"))
    if len(found) > 1:
        raise InputError(f"{path} holds {' and '.join(map(str, found))}. Give one of them.")
    if found:
        return found[0]
    if (path / "protocol_b").is_dir():
        raise InputError(f"{path} is a pool. Give it to `cljax protocols` as `pool=` first.")
    if any((path / other).is_dir() for other in PROTOCOL_FOLDERS.values()):
        raise InputError(f"{path} has no {name}. Restore it, or choose another protocol.")
    if number != RAMI and path.name != name and path.name in PROTOCOL_FOLDERS.values():
        raise InputError(f"{path} is not protocol {number}. Give the folder that holds all five.")
    manifests.task_folders(path)
    return path


def read_protocol(folder: Path | str, data_root: Path | str | None = None) -> Corpus:
    """Reads four task folders as the tasks "1" to "4", with rows in manifest order.

    Args:
        folder: Holds the task folders, each with `train.csv`, `dev.csv` and `eval.csv`.
        data_root: Where relative audio paths start. By default that is `RFPROMPT_DATA_ROOT`
            if it is set and the corpus is not simulated, and otherwise each manifest's folder.

    Raises:
        InputError: A manifest is faulty, an utterance is listed twice, a split lacks a class,
            or none of a corpus's audio is where the manifests say.
    """
    folder = Path(folder).expanduser().resolve()
    tasks = manifests.task_folders(folder)
    simulated = pool_origin(folder) == "simulated"
    root = manifests.choose_data_root(data_root, use_variable=not simulated)
    view, parts = manifests.read_view(tasks), []
    written = pd.concat([file.rows["audio_path"] for file in view], ignore_index=True)
    for path, task, split, rows in view:
        own = {
            "id": rows.pop("utt_id"),
            "path": manifests.absolute_paths(rows.pop("audio_path"), path, root),
            "label": rows.pop("label"),
            "task": str(task + 1),
            "split": SPLIT_OF_MANIFEST[split],
            "speaker": rows.pop("speaker") if "speaker" in rows else "",
            "task_title": path.parent.name,
        }
        others = rows.rename(columns={name: f"manifest_{name}" for name in _RESERVED_COLUMNS})
        parts.append(pd.concat([pd.DataFrame(own), others], axis="columns"))
    table = pd.concat(parts, ignore_index=True).fillna("")
    raise_problems(
        f"{folder} lists utterances more than once. Keep each in one split of one task:",
        manifests.repeats(table["id"], pd.Series([at for file in view for at in file.places])),
    )
    names = tuple(table["task"].unique())
    corpus = Corpus(folder, table, names, simulated, leave_out_hint="add some to its manifest")
    raise_problems(f"{folder} cannot be used:", split_problems(corpus))
    _check_audio(folder, table["path"], written)
    return corpus


def _check_audio(folder: Path, paths: pd.Series, written: pd.Series) -> None:
    """Refuses if a whole corpus is absent, and names the folder at which its paths begin."""
    is_relative = ~written.map(os.path.isabs) & written.str.contains("/")
    corpora = written.str.split("/", n=1).str[0].where(is_relative, "")
    absent = {
        corpus: of_corpus.iloc[0]
        for corpus, of_corpus in paths.groupby(corpora, sort=False)
        if not any(map(os.path.exists, of_corpus))
    }
    names = [name for name in corpora.unique() if name.strip(".")]
    # Where the paths begin in many folders, those are no corpora, and only all can be absent.
    if len(absent) < corpora.nunique() and len(names) > TASK_COUNT:
        return
    start = f"that holds {', '.join(names)}" if 0 < len(names) <= TASK_COUNT else ""
    raise_problems(
        f"Audio of {folder} was not found. Set `data_root=` or {DATA_ROOT_VARIABLE} to the folder "
        f"{start or 'at which its relative paths start'}:",
        [f"none under {name or 'its paths'}, such as {path}" for name, path in absent.items()],
    )


def common_groups(protocol_folder: Path | str, corpus: Corpus) -> pd.Series | None:
    """Each test utterance's task in RAMI, by which all protocols' scores can be compared.

    Returns:
        Task names indexed by id, in the corpus's order. None if RAMI's folder is not beside
        `protocol_folder`.

    Raises:
        InputError: RAMI's eval manifests do not partition the test set with equal labels.
    """
    rami = Path(protocol_folder).expanduser().resolve().with_name(PROTOCOL_FOLDERS[RAMI])
    if not rami.is_dir():
        return None
    groups = pd.concat(
        manifests.read_manifest(task / "eval.csv").assign(task=str(number))
        for number, task in enumerate(manifests.task_folders(rami), start=1)
    ).set_index("utt_id")
    labels = corpus.table[corpus.table["split"] == "test"].set_index("id")["label"]
    other_label = groups["label"].to_numpy() != labels.reindex(groups.index).to_numpy()
    faults = {
        "is listed twice in RAMI": groups.index[groups.index.duplicated()],
        "is not in RAMI": labels.index.difference(groups.index),
        "is only in RAMI": groups.index.difference(labels.index),
        "has another label in RAMI": groups.index[other_label].intersection(labels.index),
    }
    raise_problems(
        f"{rami} and {corpus.source} have different eval sets. Build both from one pool, or "
        "move them apart to do without the common groups:",
        [f"{name} {fault}" for fault, names in faults.items() for name in names],
    )
    return groups["task"].reindex(labels.index)
