"""Building the five protocols from a locked pool."""

import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cljax.data.corpus import CLASS_NAMES, GENUINE, SPOOF
from cljax.data.output import new_folder
from cljax.data.rami import manifests
from cljax.data.rami.manifests import PROTOCOL_FOLDERS, SPLIT_OF_MANIFEST, TASK_COUNT, Manifest
from cljax.data.rami.pool import ORIGIN_MARKER, ORIGIN_NOTES, pool_origin
from cljax.data.sampling import apportion, shuffled
from cljax.errors import InputError, raise_problems

LAYOUT_OF_PROTOCOL = {1: "a", 2: "b", 3: "b", 4: "a", 5: "b"}
REALS_BY_DATASET, REALS_MATCHING_FAKES = (1, 2), 3
# Part of protocol 3's definition, not a setting.
DEALING_SEED = 2026
AUDIT_FILE = "audit.json"


def build_protocols(
    pool: Path | str, out: Path | str, data_root: Path | str | None = None
) -> dict[str, Any]:
    """Writes all five protocols and their audit, which is also returned. No audio is read.

    Args:
        pool: The folder that holds `master`, `protocol_a` and `protocol_b`.
        out: A new or empty folder. It appears whole or not at all.
        data_root: Where relative audio paths start, as in `read_protocol`. Such paths are kept.
            Paths that start at their manifest are rewritten to lead to the same file from `out`.
    """
    with new_folder(out) as folder:
        return write_protocols(Path(pool).expanduser(), folder, data_root)


def write_protocols(
    pool: Path, folder: Path, data_root: Path | str | None = None
) -> dict[str, Any]:
    """`build_protocols` into a folder that exists, and may hold the pool itself."""
    pool, folder = pool.resolve(), folder.resolve()
    raise_problems(
        f"{pool} is not a locked pool. Give the folder that holds master, protocol_a and "
        "protocol_b:",
        [
            f"{name} is missing"
            for name in ("master", "protocol_a", "protocol_b")
            if not (pool / name).is_dir()
        ],
    )
    origin = pool_origin(pool)
    root = manifests.choose_data_root(data_root, use_variable=origin != "simulated")
    master = manifests.read_view([pool / "master"])
    layouts = {
        name: manifests.read_view(
            manifests.task_folders(pool / f"protocol_{name}"), ("dataset", "task_id")
        )
        for name in "ab"
    }
    views = {f"protocol_{name}": manifests.identities(view, root) for name, view in layouts.items()}
    utterances = views.pop("protocol_b")
    views["master"] = manifests.identities(master, root)
    raise_problems(
        f"The views of {pool} must list the same utterances. Mend these rows:",
        [
            problem
            for name, view in views.items()
            for problem in manifests.differences(utterances, view, ("protocol_b", name))
        ],
    )
    datasets = _dataset_order(pool, layouts)
    protocols = {
        number: _regroup(number, layouts, datasets) for number in sorted(LAYOUT_OF_PROTOCOL)
    }
    raise_problems(
        f"Every task needs both classes in every split. Add utterances to {pool}:",
        [
            f"protocol {number} would have no {word} speech in {path.parent.name}/{path.name}"
            for number, protocol in protocols.items()
            for path, _, _, rows in protocol
            for label, word in CLASS_NAMES.items()
            if not (rows["label"] == label).any()
        ],
    )

    moved = _files_found_from_manifests(utterances, views["master"]) if root is None else {}
    for manifest in master:
        _write(manifest, folder / "master", moved, is_copy=True)
    for number, protocol in protocols.items():
        for manifest in protocol:
            task_folder = folder / PROTOCOL_FOLDERS[number] / manifest.path.parent.name
            _write(manifest, task_folder, moved, is_copy=number > REALS_MATCHING_FAKES)
    for name, targets in [
        (ORIGIN_MARKER, [".", *PROTOCOL_FOLDERS.values()]),
        ("generator_taxonomy.csv", ["."]),
    ]:
        for target in targets if (pool / name).is_file() else []:
            shutil.copyfile(pool / name, folder / target / name)

    sources = [manifest.path for view in (master, *layouts.values()) for manifest in view]
    audit = {
        "origin": origin,
        "note": ORIGIN_NOTES[origin],
        "utterances": {
            split: int((utterances["split"] == split).sum()) for split in SPLIT_OF_MANIFEST
        },
        "speakers_in_several_splits": _shared_speakers(layouts["b"]),
        **_read_back(folder, utterances, root),
        "source_sha256": _checksums(sources, pool),
    }
    (folder / AUDIT_FILE).write_text(json.dumps(audit, indent=1))
    return audit


def _dataset_order(pool: Path, layouts: dict[str, list[Manifest]]) -> list[str]:
    """The dataset of each task's fakes in layout a."""
    by_task: list[set[str]] = [set() for _ in range(TASK_COUNT)]
    for _, task, _, rows in layouts["a"]:
        by_task[task].update(rows.loc[rows["label"] == SPOOF, "dataset"].unique())
    datasets = [name for names in by_task for name in names]
    if {len(names) for names in by_task} != {1} or len(set(datasets)) != TASK_COUNT:
        raise InputError(
            f"The four tasks of {pool / 'protocol_a'} have fakes from "
            f"{[sorted(names) for names in by_task]}. Give each task the fakes of one dataset."
        )
    raise_problems(
        f"The dataset column must be one of {', '.join(datasets)}. Mend these rows:",
        [
            f"{path}, line {line}: {name}"
            for view in layouts.values()
            for path, _, _, rows in view
            for line, name in rows.loc[~rows["dataset"].isin(datasets), "dataset"].items()
        ],
    )
    return datasets


def _regroup(
    number: int, layouts: dict[str, list[Manifest]], datasets: list[str]
) -> list[Manifest]:
    """A protocol's manifests. Fakes stay where its layout has them."""
    layout = LAYOUT_OF_PROTOCOL[number]
    if number > REALS_MATCHING_FAKES:
        return layouts[layout]
    regrouped = []
    for split in SPLIT_OF_MANIFEST:
        files = [manifest for manifest in layouts[layout] if manifest.split == split]
        rows = pd.concat([file.rows for file in files], ignore_index=True).fillna("")
        tasks = np.repeat(range(TASK_COUNT), [len(file.rows) for file in files])
        for own_task, dataset in enumerate(datasets):
            of_dataset = rows["dataset"] == dataset
            reals = rows[of_dataset & (rows["label"] == GENUINE)]
            fakes = np.bincount(tasks[of_dataset & (rows["label"] == SPOOF)], minlength=TASK_COUNT)
            # A dataset without fakes is reported later, as a task of layout a that has none.
            if number in REALS_BY_DATASET or not fakes.any():
                tasks[reals.index] = own_task
            else:
                dealt = shuffled(reals, "utt_id", f"{DEALING_SEED}|{split}|{dataset}")
                quotas = apportion(len(reals), fakes.tolist())
                tasks[dealt.index] = np.repeat(range(TASK_COUNT), quotas)
        for file in files:
            own = rows[tasks == file.task].assign(task_id=f"{layout.upper()}{file.task}")
            regrouped.append(file._replace(rows=own.sort_values("utt_id")))
    return regrouped


def _files_found_from_manifests(utterances: pd.DataFrame, master: pd.DataFrame) -> dict[str, str]:
    """The file of each id whose path starts at its manifest's folder.

    The authors' paths start at a data root that need not be set yet. Those read the same at
    every depth, and lead to no file from a manifest.
    """
    relative = utterances[~utterances["audio_path"].map(os.path.isabs)]
    depends_on_depth = (relative["audio_path"] != master["audio_path"][relative.index]).any()
    if depends_on_depth or any(map(os.path.exists, relative["file"])):
        return relative["file"].to_dict()
    return {}


def _write(manifest: Manifest, folder: Path, files: dict[str, str], *, is_copy: bool) -> None:
    rows, target = manifest.rows, folder / manifest.path.name
    old_paths = rows["audio_path"].tolist()
    paths = [
        Path(os.path.relpath(files[name], folder)).as_posix() if name in files else path
        for name, path in zip(rows["utt_id"].tolist(), old_paths, strict=True)
    ]
    if is_copy and paths == old_paths:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(manifest.path, target)
    else:
        manifests.write_manifest(rows.assign(audio_path=paths), target)


def _read_back(folder: Path, utterances: pd.DataFrame, root: Path | None) -> dict[str, Any]:
    """Checks the written files against the pool, and counts their rows."""
    counts, paths = [], []
    for number, name in PROTOCOL_FOLDERS.items():
        protocol = manifests.read_view(manifests.task_folders(folder / name), ("dataset",))
        raise_problems(
            f"{name} did not read back as the pool. Check these rows for unusual characters:",
            manifests.differences(
                utterances, manifests.identities(protocol, root), ("the pool", name)
            ),
        )
        for path, _, split, rows in protocol:
            paths.append(path)
            by_class = {
                word: dict(
                    sorted(rows["dataset"][rows["label"] == label].value_counts().to_dict().items())
                )
                for word, label in (("real", GENUINE), ("fake", SPOOF))
            }
            counts.append({"protocol": number, "task": path.parent.name, "split": split} | by_class)
    return {
        "read_back_equal_to_pool": list(PROTOCOL_FOLDERS.values()),
        "counts": counts,
        "manifest_sha256": _checksums(paths, folder),
    }


def _shared_speakers(view: list[Manifest]) -> int | None:
    """How many of the named speakers are in more than one split; None if none is named."""
    rows = pd.concat(manifest.rows.assign(split=manifest.split) for manifest in view).fillna("")
    if "speaker" not in rows or (rows := rows[~rows["speaker"].isin(["", "-"])]).empty:
        return None
    return int((rows.groupby(["dataset", "speaker"])["split"].nunique() > 1).sum())


def _checksums(paths: list[Path], start: Path) -> dict[str, str]:
    return {
        path.relative_to(start).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in paths
    }
