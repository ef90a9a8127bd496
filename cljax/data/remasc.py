"""Reading ReMASC (Gong et al., Interspeech 2019), from a folder or a zip file."""

import dataclasses
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from cljax.data import tables
from cljax.data.audio import Preprocessing
from cljax.data.cache import CHANNELS_COLUMN, check_corpus
from cljax.data.corpus import GENUINE, SPOOF, Corpus, missing_classes
from cljax.data.splits import choose_dev_speakers, one_sided_tasks
from cljax.errors import InputError, raise_problems

MICROPHONES = {1: 2, 2: 4, 3: 6, 4: 7}
SPLIT_OF_PART = {"core": "train", "eval": "test"}
META_COLUMNS = (
    *("id", "type", "speaker", "environment", "position"),
    *("source_recorder", "playback", "device", "seconds"),
)
SOURCE_TYPE, GENUINE_TYPE, REPLAYED_TYPE = 1, 2, 3
SIMULATION_MARKER = "simulated.json"

TaskKind = Literal["environments", "devices", "cells"]
TASK_KEYS = {
    "environments": "{environment}",
    "devices": "d{device}",
    "cells": "d{device}e{environment}",
}
CELL = ["device", "environment"]

TEXT_TO_SPEECH = 3
ATTACK_NAMES = {False: "replayed human speech", True: "synthetic speech"}
# The real equipment, then its stand-in: the simulator does not model the products themselves.
SOURCE_NAMES = {
    1: ("Tascam DR-05", "field recorder"),
    2: ("iPod", "pocket player"),
    TEXT_TO_SPEECH: ("text-to-speech", "text-to-speech"),
}
LOUDSPEAKER_NAMES = {
    1: ("headphone", "headphone"),
    2: ("iPod", "pocket player"),
    3: ("Sony SRS-X11", "small portable"),
    4: ("Sony SRS-X5", "larger portable"),
    5: ("car", "car door"),
}

# Fixed, so that figures on the real device 2 stay comparable if the search is ever improved.
DEVICE_2_DEV_SPEAKERS = frozenset({"9", "10", "23", "24", "25", "39", "41", "47"})
DEVICE_2_CORE_SPEAKER_COUNT = 40


class Metadata(NamedTuple):
    """Some devices' rows of both `meta.csv` files, with their `part`, and where they lie."""

    rows: pd.DataFrame
    root: Path | PurePosixPath
    simulated: bool


def read_remasc(
    path: Path | str,
    *,
    device: int | Sequence[int] | None = None,
    environments: Sequence[int] | None = None,
    tasks: TaskKind = "environments",
    carve_dev: bool = True,
    on_left_out: Callable[[str], None] | None = None,
) -> Corpus:
    """Reads ReMASC's utterances and groups them into tasks.

    A cell is one device in one environment. Unless the tasks are one device's environments,
    cells that lack a class are left out, since there the room alone would give the label away.

    Args:
        path: A folder or zip file that holds `core` and `eval`, possibly inside one folder.
        device: One or more recording devices, 1 to 4. See `chosen_devices` for the default.
        environments: The environments to keep. None keeps all.
        tasks: What a task is. Their keys look like `3`, `d2` and `d2e3`.
        carve_dev: Whether to move some of `core`'s speakers from train to dev.
        on_left_out: Called with a sentence about each cell that is left out.

    Raises:
        InputError: The layout or metadata is wrong, or a task lacks a class.
    """
    if tasks not in TASK_KEYS:
        raise InputError(f"Tasks cannot be '{tasks}': give `tasks=` {' or '.join(TASK_KEYS)}.")
    path, devices = Path(path).expanduser().absolute(), chosen_devices(device, tasks)
    rows, root, simulated = read_metadata(path, devices)
    core_speakers = set(rows.loc[rows["part"] == "core", "speaker"].astype(str))
    recorded = sorted(set(rows["environment"]))
    kept = recorded if environments is None else sorted(set(environments))
    if not kept or not set(kept) <= set(recorded):
        raise InputError(
            f"{path}: device {_listed(devices)} has environments {_listed(recorded)}. "
            f"Choose `environments=` from those, not '{_listed(kept)}'."
        )
    rows = rows[rows["environment"].isin(kept)]
    if tasks != "environments" or len(devices) > 1:
        rows = _complete_cells(rows, path, on_left_out)
    table = _table(rows.reset_index(drop=True), root, tasks, simulated)
    by_cell = table.sort_values(["environment"] if tasks == "environments" else CELL)
    archive = path if path.is_file() else None
    corpus = Corpus(path, table, tuple(by_cell["task"].unique()), simulated, archive)

    if incomplete := {task for task, _, _ in missing_classes(corpus)}:
        hint = f"device {devices[0]} cannot be used there; {_leave_out(corpus, incomplete)}"
        # This always raises, and names any faulty audio in the same message.
        check_corpus(dataclasses.replace(corpus, leave_out_hint=hint), Preprocessing())
    if not carve_dev:
        return corpus
    return _carve_dev(corpus, devices == (2,) and len(core_speakers) == DEVICE_2_CORE_SPEAKER_COUNT)


def chosen_devices(
    device: int | Sequence[int] | None, tasks: TaskKind = "environments"
) -> tuple[int, ...]:
    """The devices, checked and in order. None is device 2 for environments, and otherwise all."""
    if device is None:
        return (2,) if tasks == "environments" else tuple(MICROPHONES)
    devices = tuple(sorted(set(np.atleast_1d(device).tolist())))
    unknown = [number for number in devices if number not in MICROPHONES]
    if unknown or not devices:
        raise InputError(f"There is no device {_listed(unknown)}: give `device=` 1, 2, 3 or 4.")
    return devices


def _table(
    rows: pd.DataFrame, root: Path | PurePosixPath, tasks: TaskKind, simulated: bool
) -> pd.DataFrame:
    genuine = rows["type"] == GENUINE_TYPE
    is_synthetic = rows["source_recorder"] == TEXT_TO_SPEECH

    def named(codes: pd.Series, names: dict[int, tuple[str, str]]) -> pd.Series:
        known = codes.map({code: pair[simulated] for code, pair in names.items()})
        return known.astype(object).fillna("code " + codes.astype(str)).mask(genuine, "")

    files = zip(rows["part"], rows["id"], strict=True)
    cells = zip(rows["device"], rows["environment"], strict=True)
    return pd.DataFrame(
        {
            "id": rows["id"],
            "path": [str(root / part / "data" / f"{name}.wav") for part, name in files],
            "label": np.where(genuine, GENUINE, SPOOF),
            "task": [TASK_KEYS[tasks].format(device=d, environment=e) for d, e in cells],
            "split": rows["part"].map(SPLIT_OF_PART),
            "speaker": rows["speaker"].astype(str),
            "attack": is_synthetic.map(ATTACK_NAMES).mask(genuine, ""),
            "source": named(rows["source_recorder"], SOURCE_NAMES).astype(str),
            "loudspeaker": named(rows["playback"], LOUDSPEAKER_NAMES).astype(str),
            CHANNELS_COLUMN: rows["device"].map(MICROPHONES),
        }
    ).join(rows[[*CELL, "position"]])


def _complete_cells(
    rows: pd.DataFrame, path: Path, on_left_out: Callable[[str], None] | None
) -> pd.DataFrame:
    """The rows of the cells that have both classes in both parts."""
    complete, reasons = [], []
    for (device, environment), cell in rows.groupby(CELL):
        present = set(zip(cell["part"], cell["type"], strict=True))
        lacking = [
            f"no {name} speech in {part}"
            for kind, name in ((GENUINE_TYPE, "genuine"), (REPLAYED_TYPE, "replayed"))
            for part in SPLIT_OF_PART
            if (part, kind) not in present
        ]
        if lacking:
            reasons.append(f"device {device} in environment {environment}: {', '.join(lacking)}")
        else:
            complete.append(cell)
    if not complete:
        raise_problems(
            f"{path} has nothing to use. Give other `device=` or `environments=`:", reasons
        )
    if on_left_out:
        for reason in reasons:
            on_left_out(f"Leaving out {reason}.")
    return pd.concat(complete).sort_index()


def read_metadata(path: Path, device: int | Sequence[int]) -> Metadata:
    """Finds and parses `core/meta.csv` and `eval/meta.csv`. No audio needs to be there."""
    devices = chosen_devices(device)
    root: Path | PurePosixPath
    try:
        if path.is_dir():
            names = [
                file.relative_to(path).as_posix()
                for pattern in ("*/meta.csv", "*/*/meta.csv")
                for file in path.glob(pattern)
            ]
            root = folder = path / _find_root(path, names)
            contents = [(folder / part / "meta.csv").read_bytes() for part in SPLIT_OF_PART]
            simulated = (folder / SIMULATION_MARKER).exists()
        else:
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
                root = _find_root(path, names)
                contents = [archive.read(str(root / part / "meta.csv")) for part in SPLIT_OF_PART]
            simulated = str(root / SIMULATION_MARKER) in names
    except (OSError, zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. "
            "Give ReMASC's folder, or its completely downloaded zip file."
        ) from error

    parts = []
    for part, content in zip(SPLIT_OF_PART, contents, strict=True):
        name = path / root / part / "meta.csv"
        rows = _parse_meta(name, content)
        rows = rows[(rows["type"] != SOURCE_TYPE) & rows["device"].isin(devices)]
        if absent := sorted(set(devices) - set(rows["device"])):
            raise InputError(
                f"{name} has no recordings by device {_listed(absent)}: give another `device=`. "
                "`cljax simulate` with `device=1,2,3,4` makes a corpus with all four."
            )
        parts.append(rows.assign(part=part))
    return Metadata(pd.concat(parts, ignore_index=True), root, simulated)


def _find_root(path: Path, names: Sequence[str]) -> PurePosixPath:
    metas = {PurePosixPath(name) for name in names if name.endswith("meta.csv")}
    roots = sorted(
        root
        for root in {meta.parent.parent for meta in metas}
        if all(root / part / "meta.csv" in metas for part in SPLIT_OF_PART)
    )
    if not roots:
        raise InputError(
            f"{path} does not hold both core/meta.csv and eval/meta.csv. "
            "Give the folder or zip file that has ReMASC's core and eval folders."
        )
    if len(roots) > 1 and roots[0] != PurePosixPath():
        raise InputError(f"{path} holds several corpora ({_listed(roots)}): give one of them.")
    return roots[0]


def _parse_meta(path: Path, content: bytes) -> pd.DataFrame:
    cells = tables.read_headerless(path, content, len(META_COLUMNS))
    cells = cells.iloc[:, : len(META_COLUMNS)].set_axis(META_COLUMNS, axis="columns")
    seconds = cells.pop("seconds")  # Not used, but a line without it may be cut short.
    whole = cells.apply(lambda column: column.str.fullmatch(r"[-+]?[0-9]{1,18}"))
    rows = cells.where(whole, "0").astype(np.int64)
    readable, types = whole.all(axis="columns"), (SOURCE_TYPE, GENUINE_TYPE, REPLAYED_TYPE)
    first_fault = ~whole & ((~whole).cumsum(axis="columns") == 1)
    checks = [
        *((cells[name], first_fault[name], "Write a whole number.") for name in cells),
        (seconds, readable & (seconds == ""), "Give the recording's length."),
        (cells["type"], readable & ~rows["type"].isin(types), "Write 1, 2 or 3."),
        (cells["id"], readable & rows["id"].duplicated(), "It is listed above too."),
    ]
    raise_problems(
        f"{path} must have no header, and the columns {', '.join(META_COLUMNS)}. "
        "Mend or delete these lines:",
        [problem for check in checks for problem in tables.cell_problems(*check)],
    )
    return rows.astype({"id": str})


def _carve_dev(corpus: Corpus, is_real_device_2: bool) -> Corpus:
    """The devices recorded side by side, so one choice of speakers must serve all of them."""
    table = corpus.table
    core = table[table["split"] == "train"]
    speakers = DEVICE_2_DEV_SPEAKERS
    # Balancing cells gives every grouping into tasks the same dev set.
    by_cell = core.assign(task=core["device"].astype(str) + " " + core["environment"].astype(str))
    if not is_real_device_2 or one_sided_tasks(by_cell, speakers):
        speakers = choose_dev_speakers(by_cell)
    if tasks := one_sided_tasks(core, speakers):
        raise InputError(
            f"{corpus.source}: core has too few speakers in task {_listed(tasks)} to put "
            f"both classes in train and in a speaker-disjoint dev set. Add speakers, or "
            f"{_leave_out(corpus, set(tasks))}."
        )
    in_dev = (table["split"] == "train") & table["speaker"].isin(speakers)
    return dataclasses.replace(corpus, table=table.assign(split=table["split"].mask(in_dev, "dev")))


def _leave_out(corpus: Corpus, tasks: set[str]) -> str:
    environments = corpus.table["environment"]
    others = sorted(set(environments) - set(environments[corpus.table["task"].isin(tasks)]))
    if not others:
        return "choose another `device=` or other `environments=`"
    return f"leave that environment out with `environments={_listed(others)}`"


def _listed(values: Sequence[object]) -> str:
    return ",".join(map(str, values))
