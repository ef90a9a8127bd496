"""What a manifest's path stands for: a table, or a public corpus as it is distributed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cljax.data import labels, tables
from cljax.data.corpora.asvspoof import Partition, partitions, read_partitions
from cljax.data.corpus import GENUINE, SPOOF
from cljax.data.rami import mechanisms
from cljax.data.rami.manifests import absolute_paths
from cljax.errors import InputError

MAX_ROWS = 5_000_000
_OPTIONAL = ("id", "label", "task", "split", "speaker")
_ALIASES = {
    **dict.fromkeys(("file", "filename", "file_name", "filepath", "file_path"), "path"),
    **dict.fromkeys(("audio", "audio_path", "audio_file", "wav", "wav_path"), "path"),
    **dict.fromkeys(("class", "key"), "label"),
    **dict.fromkeys(("set", "subset", "partition"), "split"),
    **dict.fromkeys(("speaker_id", "spk", "spk_id"), "speaker"),
    "utt_id": "id",
}
# meta.csv is In-the-Wild's.
_TABLES_IN_FOLDERS = ("manifest.csv", "meta.csv")
_NAMES_IN_MECHANISMS = {"LA": "asv19_la", "ASVspoof5": "asvspoof5_track1"}


class Listing(NamedTuple):
    """The utterances of one table or corpus, not yet checked.

    Attributes:
        name: What to call it as a task.
        rows: Text, indexed by line, with `id`, an absolute `path`, and the columns that it has.
        is_asvspoof: Its splits are the organisers', and not its user's.
    """

    source: Path
    name: str
    rows: pd.DataFrame
    is_asvspoof: bool = False
    remarks: tuple[str, ...] = ()

    @property
    def is_one_split(self) -> bool:
        """Whether it is one of ASVspoof's lists, or a table such as `train.csv` without splits."""
        if self.is_asvspoof:
            return not self.source.is_dir()
        return self.name.lower() in tables.SPLIT_WORDS and "split" not in self.rows


class Reading(NamedTuple):
    """What a table cannot say itself. The fields are `manifest.read_manifest`'s arguments."""

    genuine_label: labels.GenuineLabel = None
    root: Path | str | None = None
    task_column: str | None = None


def read_listings(path: Path, reading: Reading, required: Sequence[str] = ()) -> list[Listing]:
    """Reads a table, one of ASVspoof's lists, or the corpora in a folder or directly inside it.

    Args:
        path: The file or folder.
        reading: It applies to tables only.
        required: The columns that a table needs besides `path`.
    """
    path = path.expanduser()
    if not path.is_dir():
        whole = path.resolve()
        listings = _read_asvspoof(whole.parents[:2], whole)
        return listings or [_read_table(path, path.stem, reading, required)]
    for roots in ([path.resolve()], sorted(path.resolve().glob("[!._]*/"))):
        found = [root / name for name in _TABLES_IN_FOLDERS for root in roots]
        listings = _read_asvspoof(roots) + [
            _read_table(file, file.parent.name, reading, required)
            for file in found
            if _is_file(file)
        ]
        if listings:
            return listings
    raise InputError(
        f"{path} is a folder without {' or '.join(_TABLES_IN_FOLDERS)}, and is not ASVspoof 2019 "
        "or 5 unpacked. Give a table with the columns path and label."
    )


def _read_table(path: Path, name: str, reading: Reading, required: Sequence[str]) -> Listing:
    tasks = tables.canonical(reading.task_column or "")
    aliases = {alias: column for alias, column in _ALIASES.items() if alias != tasks}
    optional = [column for column in _OPTIONAL if column not in required]
    rows = tables.read_table(
        path, ("path", *required), optional, aliases, allow_blanks=True, max_rows=MAX_ROWS
    )
    if rows.empty:
        raise InputError(f"{path} has a header and no rows. List its utterances.")
    rows = rows.rename(columns=tables.canonical)
    rows = rows.loc[:, ~rows.columns.duplicated()]
    if "label" in rows:
        rows["label"] = labels.in_words(path, rows["label"], reading.genuine_label)
    folder = _root(path, rows["path"].iloc[0], reading.root)

    def local(written: str) -> str:
        if "\\" in written and not os.path.lexists(folder / written):  # Written on Windows.
            return written.replace("\\", "/")
        return written

    written = rows["path"].map(local)
    ids = rows["id"].mask(rows["id"] == "", written) if "id" in rows else written
    paths = absolute_paths(written.map(os.path.expanduser), path, folder).mask(written == "", "")
    return Listing(path, name, rows.assign(id=ids, path=paths))


def _root(table: Path, first_path: str, given: Path | str | None) -> Path:
    """Where relative paths start."""
    if given is not None:
        if not (root := Path(given).expanduser()).is_dir():
            raise InputError(f"The root {given} is not a folder. Give the one where paths start.")
        return root.resolve()
    folder = table.resolve().parent
    if not _is_file(folder / first_path):
        # MLAAD's tables lie beside their audio, and name it from the top of the corpus.
        for above in folder.parents:
            if (above / first_path).parent == folder and _is_file(above / first_path):
                return above
    return folder


def _read_asvspoof(roots: Sequence[Path], only: Path | None = None) -> list[Listing]:
    """Each corpus that has a list in one of the folders, or that has the list `only`."""
    is_wanted = (lambda file: file == only) if only else _is_file
    return [
        _read_parts(only or root, name, found)
        for root in roots
        for name, parts in partitions(root).items()
        if (found := [part for part in parts if is_wanted(part.list_file)])
    ]


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (pathlib raises in a folder that may not be read)


def _read_parts(source: Path, name: str, listed: list[Partition]) -> Listing:
    # The lists come in one archive, and each partition's audio in archives of its own.
    parts = [part for part in listed if part.audio_folder.is_dir()] or listed
    rows = read_partitions(parts)
    rows = rows.rename(columns={"name": "id", "audio_path": "path", "generator": "attack"})
    rows = rows.drop(columns=["recording", "spare"], errors="ignore")
    rows["label"] = rows["label"].map({GENUINE: "genuine", SPOOF: "spoof"})
    if dataset := _NAMES_IN_MECHANISMS.get(name):
        keys = mechanisms.generator_keys(rows.assign(dataset=dataset, generator=rows["attack"]))
        known = mechanisms.read_mechanisms(mechanisms.PACKAGED_TABLE)
        rows["mechanism"] = keys.map(known).fillna("-").to_numpy()
    used = " and ".join(part.split for part in parts)
    remarks = (f"Of the partitions of {name}, this reads only {used}.",) if len(parts) < 3 else ()
    return Listing(source, name, rows, is_asvspoof=True, remarks=remarks)
