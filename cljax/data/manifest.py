"""A user's own recordings as a corpus: labels, tasks and splits from a manifest."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cljax.data import tables
from cljax.data.corpus import GENUINE, SPOOF, Corpus, split_problems
from cljax.data.labels import GenuineLabel
from cljax.data.listings import MAX_ROWS, Listing, Reading, read_listings
from cljax.data.manifest_splits import fill_splits
from cljax.data.task_names import task_key
from cljax.errors import InputError, raise_problems

MAX_TASKS = 200
# A run gives these names a meaning, so a manifest's own are kept as `manifest_<name>`.
_RESERVED_COLUMNS = ("task_title", "repeats", "common_group", "score")
_UNLABELLED = tables.NOTHING | {"?"}
_RELABELLED = "It has another label above. Keep the right one."
OWN_COLUMNS = ["id", "path", "label", "task", "split", "speaker", "task_title"]

Manifests = Path | str | Sequence[Path | str]


def read_manifest(
    path: Manifests,
    *,
    task_column: str | None = None,
    default_task: str | None = None,
    genuine_label: GenuineLabel = None,
    root: Path | str | None = None,
    test_on: Manifests = (),
) -> Corpus:
    """Reads a manifest and makes the splits that it lacks. No audio is opened.

    A task's key, rows and splits depend on no other task, so they are the same whether it has a
    manifest of its own or shares one. The table's `task` holds keys, and `task_title` the names
    as written. Other columns are kept, with names in lower case. A task with only test rows is
    among the corpus's `unseen_tasks`.

    Args:
        path: A table, or ASVspoof 2019, ASVspoof 5 or In-the-Wild as distributed; or several.
        task_column: The column that names the tasks, if it is not `task`.
        default_task: The task of a lone manifest without that column; by default `1`. Among
            several, each such manifest is a task named after it.
        genuine_label: Which digit means genuine, if the labels are 0 and 1.
        root: The folder at which relative paths start; by default the manifest's own.
        test_on: Further tables or corpora, whose tasks are unseen. One that has a test split gives
            only that.

    Raises:
        InputError: Listing everything that is wrong with the table.
    """
    corpus, problems = inspect_manifest(
        path, Reading(genuine_label, root, task_column), default_task, test_on
    )
    raise_problems(f"{corpus.source} cannot be used:", problems)
    return corpus


def inspect_manifest(
    path: Manifests, reading: Reading, default_task: str | None = None, test_on: Manifests = ()
) -> tuple[Corpus, list[str]]:
    """`read_manifest`'s corpus and problems, for a caller that looks for more before it stops."""
    paths = _paths(path)
    listings, tested = (
        [found for each in given for found in read_listings(each, reading, ("label",))]
        for given in (paths, _paths(test_on))
    )
    # A task's name seeds its training, so a corpus to test on must not change it.
    alone, distinct = len(listings) == 1, _distinct_names(listings)
    parts, problems, remarks, damaged = [], [], list[str](), set[str]()
    published = set[str]()
    for listing, name in zip(listings, distinct, strict=True):
        if alone:
            name = default_task or (name if listing.is_asvspoof else "1")
        elif listing.is_one_split:
            raise InputError(
                f"{listing.source} looks like one split, and each manifest must hold whole tasks. "
                "Merge the tables into one with a split column, or give ASVspoof's folder."
            )
        rows, faults, tasks = _check_cells(listing, reading.task_column, name)
        damaged |= tasks
        problems += faults if alone else [f"{listing.source}, {fault}" for fault in faults]
        remarks += listing.remarks
        if _is_shared(rows).any():
            remarks.append(
                f"The genuine rows of {listing.source.name} name no task, so all tasks use them."
            )
            rows = _share_genuine(listing.source, rows, keeps_splits=not listing.is_asvspoof)
        if listing.is_asvspoof and not _splits_fit(rows):
            remarks.append(
                f"The partitions of {listing.name} do not fit its tasks, and are redrawn."
            )
            rows = rows.assign(partition=rows["split"], split="")
        if listing.is_asvspoof:
            published |= set(map(task_key, rows["task_title"].unique()))
        parts.append(
            rows if alone or listing.is_asvspoof else rows.assign(id=name + "/" + rows["id"])
        )
    listed = {title for part in parts for title in part["task_title"].unique()}
    further = _distinct_names(listings + tested)[len(listings) :]
    for listing, name in zip(tested, further, strict=True):
        rows, faults, tasks = _for_testing(listing, reading.task_column, name)
        damaged |= tasks
        problems += [f"{listing.source}, {fault}" for fault in faults]
        problems += [
            f"{listing.source} is only to be tested on, but its task {title!r} is also in a "
            "manifest to train on: rename it, or list its rows there as that task's test split"
            for title in sorted(listed.intersection(rows["task_title"]))
        ]
        if left_out := listing.rows["path"].nunique() - rows["path"].nunique():
            remarks.append(f"Of {name}, {left_out:,} files outside the test split are not used.")
        if listing.is_asvspoof:
            published |= set(map(task_key, rows["task_title"].unique()))
        parts.append(rows[~rows["task_title"].isin(listed)])
    table = pd.concat(parts, ignore_index=True).fillna("")
    source = paths[0] if len(paths) == 1 else Path(os.path.commonpath(map(Path.absolute, paths)))
    only_tested = (table["split"] == "test").groupby(table["task_title"], sort=False).all()
    unseen = list(only_tested.index[only_tested])
    learned = _in_order(list(only_tested.index[~only_tested]), any(x.is_asvspoof for x in listings))
    names = learned + unseen
    _check_size(source, len(table), len(names))
    if unseen and not learned and not damaged:
        problems.append(
            "it has only test rows, so there is nothing to learn: add a task with training rows, "
            "empty the split cells to have them drawn, or use `cljax score` on it"
        )
    keys = {name: task_key(name) for name in names}
    if len(set(keys.values())) < len(keys):
        problems.append("One task has the name that another gets as its key. Rename it.")
    table["task"] = table["task_title"].map(keys)

    table["split"], unsplit, split_remarks = fill_splits(table)
    # What a task lacks may be in the rows that could not be read.
    problems += [problem for task, problem in unsplit.items() if task not in damaged]
    table = table[OWN_COLUMNS + [name for name in table if name not in OWN_COLUMNS]]
    rest = table[~table["task_title"].isin({*unsplit, *damaged})]
    whole = [name for name in names if name not in unsplit and name not in damaged]
    to_learn, to_test = (tuple(keys[x] for x in whole if x in kind) for kind in (learned, unseen))
    problems += split_problems(Corpus(source, rest, to_learn, unseen_tasks=to_test))
    remarks += _case_remarks(names) + split_remarks
    corpus = Corpus(
        source,
        table,
        tuple(keys[name] for name in learned),
        remarks=tuple(remarks),
        is_own=True,
        published_tasks=tuple(sorted(published)),
        unseen_tasks=tuple(keys[name] for name in unseen),
    )
    return corpus, problems


def listed_files(
    path: Path | str, *, genuine_label: GenuineLabel = None, root: Path | str | None = None
) -> pd.DataFrame:
    """Each file of a manifest once: `id`, an absolute `path`, and `label` if all have one."""
    parts = []
    for source, _, rows, *_ in read_listings(Path(path), Reading(genuine_label, root)):
        tables.refuse_cells(
            source, rows["path"], rows["path"] == "", "Fill it in or delete the row."
        )
        part = rows[["id", "path"]]
        if "label" in rows and not tables.is_among(rows["label"], _UNLABELLED).any():
            part = part.assign(label=tables.parse_labels(source, rows["label"]))
            relabelled = part.duplicated("path") & ~part.duplicated(["path", "label"])
            tables.refuse_cells(source, rows["path"], relabelled, _RELABELLED)
        parts.append(part)
    return pd.concat(parts, join="inner").drop_duplicates("path", ignore_index=True)


def _paths(given: Manifests) -> list[Path]:
    return [Path(given)] if isinstance(given, str | Path) else [Path(each) for each in given]


def _for_testing(
    listing: Listing, task_column: str | None, name: str
) -> tuple[pd.DataFrame, list[str], set[str]]:
    """As `_check_cells`, with the rows of its test split, or else with all as test rows."""
    has_column = tables.canonical(task_column or "") in listing.rows
    rows, faults, damaged = _check_cells(listing, task_column if has_column else None, name)
    tested = rows["split"] == "test"
    rows = (rows[tested | (rows["split"] == "")] if tested.any() else rows).assign(split="test")
    if _is_shared(rows).any():
        rows = _share_genuine(listing.source, rows, keeps_splits=True)
    return rows if listing.is_asvspoof else rows.assign(id=name + "/" + rows["id"]), faults, damaged


def _distinct_names(listings: Sequence[Listing]) -> list[str]:
    """Each listing's name, or its folder's where several are called the same."""
    names = [listing.name for listing in listings]
    for fuller in (lambda file: f"{file.parent.name}/{file.stem}", str):
        names = [
            fuller(listing.source.resolve()) if names.count(name) > 1 else name
            for listing, name in zip(listings, names, strict=True)
        ]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{repeated[0]} is given twice. Give each manifest once.")
    return names


def _check_size(source: Path, rows: int, tasks: int) -> None:
    if tasks > MAX_TASKS:
        raise InputError(
            f"{source} has {tasks:,} tasks, over the limit of {MAX_TASKS}. A task is a group of "
            "recordings that are learned together: check the task column, or merge some."
        )
    if rows > MAX_ROWS:
        raise InputError(
            f"The tasks of {source} have {rows:,} rows, over the limit of {MAX_ROWS:,}. Use a "
            "part of the recordings, or fewer tasks if they share their genuine ones."
        )


def _is_shared(rows: pd.DataFrame) -> pd.Series:
    """All genuine rows if they name no task, as in a column of attacks; otherwise none."""
    genuine, names = rows["label"] == GENUINE, rows["task_title"]
    words = tables.NOTHING | {
        word for word, label in tables.LABEL_WORDS.items() if label == GENUINE
    }
    of_genuine, of_spoofs = names[genuine], names[rows["label"] == SPOOF]
    apart = len(of_spoofs) > 0 and not set(of_genuine.unique()) & set(of_spoofs.unique())
    return genuine & bool(apart and tables.is_among(of_genuine, words).all())


def _share_genuine(source: Path, rows: pd.DataFrame, *, keeps_splits: bool) -> pd.DataFrame:
    """Gives every task the genuine rows. One with only test spoofs gets only the test rows."""
    genuine, spoofs = rows[rows["label"] == GENUINE], rows[rows["label"] == SPOOF]
    tasks = spoofs.groupby("task_title", sort=False)
    _check_size(source, len(spoofs) + tasks.ngroups * len(genuine), tasks.ngroups)
    parts = []
    for name, own in tasks:
        is_unseen = keeps_splits and (own["split"] == "test").all()
        shared = genuine[genuine["split"] == "test"] if is_unseen else genuine
        parts.append(pd.concat([own, shared.assign(task_title=name)]).sort_index(kind="stable"))
    return pd.concat(parts)


def _check_cells(
    listing: Listing, task_column: str | None, default_task: str
) -> tuple[pd.DataFrame, list[str], set[str]]:
    """The readable rows in one form, all faults, and the tasks that have unreadable rows."""
    cells, column = listing.rows, tables.canonical(task_column or "task")
    if task_column and column not in cells:
        raise InputError(
            f"{listing.source} has no column {task_column!r}. Give `task_column=` one of "
            f"{', '.join(cells.columns)}."
        )
    blank = pd.Series("", cells.index)
    tasks, splits = cells.get(column, blank + default_task), cells.get("split", blank)
    reserved = [*_RESERVED_COLUMNS, "task"]
    rows = cells.drop(columns="task") if column == "task" and column in cells else cells
    rows = rows.rename(columns={name: f"manifest_{name}" for name in reserved}).assign(
        label=tables.label_codes(cells["label"]),
        split=splits.map({x: tables.SPLIT_WORDS.get(x.lower(), "") for x in splits.unique()}),
        speaker=cells.get("speaker", blank),
        task_title=tasks.map({x: unicodedata.normalize("NFC", x) for x in tasks.unique()}),
    )
    no_path, no_label = rows["path"] == "", rows["label"] < 0
    no_task = (tasks == "") & ~_is_shared(rows)
    no_split = (rows["split"] == "") & rows["task_title"].isin(tasks[splits != ""].unique())
    first_use = ~rows["path"].duplicated()
    again = rows[rows["path"].duplicated(keep=False) & ~no_path]
    in_task = again.duplicated(["path", "task_title"])
    relabelled = again["path"].duplicated() & ~again.duplicated(["path", "label"]) & ~in_task
    checks = [
        (cells["path"], no_path, "Fill it in or delete the row."),
        (cells["label"], no_label, tables.LABEL_REMEDY),
        (tasks, no_task, "Name the row's task."),
        (splits, no_split & (splits != ""), "Write train, dev (or val) or test (or eval)."),
        (splits, no_split & (splits == ""), "Fill in all of a task's splits, or none of them."),
        (again["path"], in_task, "It is listed above in the same task. Keep one of the rows."),
        (again["path"], relabelled, _RELABELLED),
        (rows["id"], rows["id"].duplicated() & first_use, "Give each file an id of its own."),
    ]
    faults = [fault for check in checks for fault in tables.cell_problems(*check)]
    unread = no_path | no_label | no_task | no_split
    return rows[~unread], faults, set(rows["task_title"][unread])


def _splits_fit(rows: pd.DataFrame) -> bool:
    """Whether there are training and held-out data, and each task has both classes in all."""
    cells = rows[["task_title", "split", "label"]].drop_duplicates()
    splits = set(cells["split"])
    return {"train"} < splits and len(cells) == cells["task_title"].nunique() * len(splits) * 2


def _in_order(names: Sequence[str], is_asvspoof: bool) -> list[str]:
    """Numbered tasks and ASVspoof's codes in their own order, and others as they first appear."""
    if all(name.isascii() and name.isdecimal() for name in names):
        return sorted(names, key=lambda name: (float(name), name))
    codes = is_asvspoof and len({len(name) for name in names}) == 1
    return sorted(names) if codes else list(names)


def _case_remarks(names: Sequence[str]) -> list[str]:
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(name.casefold(), []).append(repr(name))
    return [
        f"{' and '.join(alike)} differ only in case, and are taken as different tasks."
        for alike in spellings.values()
        if len(alike) > 1
    ]
