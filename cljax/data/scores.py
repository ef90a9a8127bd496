"""Score files and their keys: tables with a header, or ASVspoof's headerless files."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from cljax.data import labels, tables
from cljax.data.corpus import GENUINE
from cljax.errors import InputError

_ALIASES = {
    **dict.fromkeys(("cm_score", "score_real"), "score"),
    **dict.fromkeys(("cm_label", "key"), "label"),
    **dict.fromkeys(("filename", "file_name", "utt_id", "file", "flac_file"), "id"),
    **dict.fromkeys(("utt", "utterance", "trial", "trial_id"), "id"),
    "audio_path": "path",
}
_OPTIONAL = ("id", "path", "task", "phase", "decision")
# ASVspoof 2021's keys hold several sets of trials, and its published figures are on the first.
_PHASES = ("eval", "progress", "hidden", "hidden_track")
_AUDIO_SUFFIX = re.compile(r"\.(wav|flac|mp3|m4a|aac|ogg|opus|webm|aiff?|sph)$", re.IGNORECASE)
_SAMPLED_ROWS = 1000
_ONCE = "List each trial once."
# ASVspoof's files have no header, and the number of columns tells them apart.
_LAYOUTS = {
    len(names): names
    for names in map(
        str.split,
        (
            "id attack label score",
            "speaker id environment attack label",
            "speaker id codec transmission attack label trim phase",
            "speaker id gender codec quality seed configuration attack label unused",
            "speaker id room microphone distance attacker_room attacker_microphone replay_device "
            "attacker_distance label trim phase",
            "speaker id codec source attack label trim phase vocoder task team genders language",
        ),
    )
}
_VERIFIER_KEYS = ("target", "nontarget", "spoof")


class Trials(NamedTuple):
    """One score and one label (0 is genuine) per trial, and which trials were left out.

    Attributes:
        groups: Each trial's cell in the column that was asked for.
    """

    scores: Float[np.ndarray, " trial"]
    labels: Int[np.ndarray, " trial"]
    remarks: tuple[str, ...] = ()
    groups: np.ndarray | None = None


def read_trials(
    path: Path,
    key: Path | None = None,
    score_column: str = "score",
    label_column: str = "label",
    *,
    genuine_label: labels.GenuineLabel = None,
    phase: str | None = None,
    by: str | None = None,
) -> Trials:
    """Reads scores, with labels from the same file or from a key, whose trials all need a score.

    Args:
        path: The scores.
        key: The trials and their labels.
        score_column: Its name or, in a file without a header, its number from 1.
        label_column: Likewise.
        genuine_label: Which digit means genuine, if the labels are 0 and 1.
        phase: Which of the key's phases to take. By default `eval`, in ASVspoof 2021's keys.
        by: A further column beside the labels, such as `attack`, by name or number.
    """
    score, label = {"score": score_column}, {"label": label_column}
    label |= {"group": by} if by else {}
    source = key or path
    if key is None:
        # Beside scores, an unnamed column of 0 and 1 is as likely to hold decisions.
        rows, remarks = _in_phase(
            path, _read(path, score | label, allow_digits=genuine_label is not None), phase
        )
        rows, left_out = _each_once(path, rows)
    else:
        scored = _read(path, score, with_ids=True)
        rows, remarks = _in_phase(key, _read(key, label, allow_digits=True, with_ids=True), phase)
        rows, left_out = _with_scores(path, scored, key, rows)
    codes = tables.parse_labels(source, labels.in_words(source, rows["label"], genuine_label))
    cells = rows["score"].set_axis(rows.get("score_line", rows.index))
    decided = ((rows["score"] != "") | ("decision" not in rows)).to_numpy()
    if not decided.all():
        genuine = (codes[~decided] == GENUINE).sum()
        left_out.append(
            f"Left out, having no score and no decision: {genuine:,} genuine and "
            f"{(~decided).sum() - genuine:,} spoofed trials."
        )
    if len(np.unique(codes[decided])) < 2:
        raise InputError(f"{source} needs both genuine and spoofed trials. Check its labels.")
    scores, groups = tables.parse_numbers(path, cells[decided]), rows.get("group")
    groups = None if groups is None else groups.to_numpy()[decided]
    return Trials(scores, codes[decided], (*remarks, *left_out), groups)


def read_verifier(path: Path) -> list[np.ndarray]:
    """The target, nontarget and spoof scores in ASVspoof's file of `source key score` lines."""
    table = tables.read_headerless(path, min_width=3)
    keys, scores = table.iloc[:, -2].str.lower(), table.iloc[:, -1]
    remedy = f"Each line must end in one of {', '.join(_VERIFIER_KEYS)}, and then a score."
    tables.refuse_cells(path, keys, ~keys.isin(_VERIFIER_KEYS), remedy)
    if lacking := [key for key in _VERIFIER_KEYS if not (keys == key).any()]:
        raise InputError(f"{path} has no {lacking[0]} trials. Give all of the verifier's scores.")
    return [tables.parse_numbers(path, scores[keys == key]) for key in _VERIFIER_KEYS]


def _read(
    path: Path, columns: dict[str, str], *, allow_digits: bool = False, with_ids: bool = False
) -> pd.DataFrame:
    """The columns under their usual names, found by the header or else by their cells."""
    columns = {usual: tables.canonical(name) for usual, name in columns.items()}
    by = columns.pop("group", None)
    hint = "" if with_ids else " For labels in another file, pass `key=`."
    hint = f"`score_column=` and `label_column=` take other names, or a column's number.{hint}"
    no_header = f"{path} does not show which column holds what. {hint}"
    if not any(name.isdecimal() for name in columns.values()):
        try:
            return _read_by_header(path, columns, with_ids, by)
        except tables.NoHeaderError as error:
            no_header = f"{error} {hint}"
    try:
        table = tables.read_headerless(path)
    except InputError as error:
        raise InputError(f"{no_header} Read without a header: {error}") from error

    sample, found = table.iloc[:: len(table) // _SAMPLED_ROWS + 1], {}
    if by:
        usual_names = _LAYOUTS.get(table.shape[1], ())
        named = dict(zip(usual_names, table, strict=False))
        found["group"] = _group_column(path, table, by, named)
    for usual, name in sorted(columns.items(), key=lambda item: not item[1].isdecimal()):
        if name.isdecimal():
            fitting = [f"column {name}"] if f"column {name}" in table else []
        elif usual == "score":
            fitting = _score_columns(sample[table.columns], with_ids)
        else:
            fitting = _label_columns(sample[table.columns], allow_digits)
        if len(fitting) != 1:
            raise InputError(no_header)
        found[usual] = table.pop(fitting[0])
    for name in table.columns:
        if _holds_phases(sample[name]):
            found["phase"] = table.pop(name)
    if ids := _id_column(table, pd.DataFrame(found), with_ids):
        found["id"] = table[ids]
    elif with_ids:
        raise InputError(f"{path} has no column of trial ids. Add one, to match scores and labels.")
    return pd.DataFrame(found)


def _read_by_header(
    path: Path, columns: dict[str, str], with_ids: bool, by: str | None
) -> pd.DataFrame:
    optional = [name for name in _OPTIONAL if name not in columns.values()]
    table = tables.read_table(path, list(columns.values()), optional, _ALIASES, allow_blanks=True)
    rows = table.filter(optional).assign(**{usual: table[name] for usual, name in columns.items()})
    if by:
        rows["group"] = _group_column(path, table, by, {tables.canonical(n): n for n in table})
    if "decision" in rows and not labels.has_fixed_meaning(path):
        rows = rows.drop(columns="decision")  # Only cljax's own empty scores are meant.
    if "id" not in rows and "path" in rows:
        rows["id"] = rows["path"]
    if with_ids and "id" not in rows:
        raise InputError(f"{path} has no 'id' column. Add one, to match scores and labels.")
    return rows


def _group_column(path: Path, table: pd.DataFrame, by: str, named: dict[str, Any]) -> pd.Series:
    known = {str(number): name for number, name in enumerate(table, start=1)} | named
    if by not in known:
        choices = ", ".join([*named, f"a number from 1 to {table.shape[1]}"])
        raise InputError(f"{path} has no column {by!r}. Give `by=` one of: {choices}.")
    return table[known[by]]


def _score_columns(sample: pd.DataFrame, with_ids: bool) -> list[str]:
    """The columns of numbers, less those that look like ids, counts or decisions."""
    numbers = sample.map(lambda cell: tables.number_or_nan(cell.replace(",", ".")))
    counts = numbers.count()
    numbers = numbers.loc[:, (counts == counts.max()) & numbers.iloc[0].notna()]
    for likelier in (
        (numbers % 1 > 0).any(),
        ~numbers.isin([0, 1]).all(),
        sample.map(lambda cell: "." in cell).any(),
        pd.Series(not with_ids or name != "column 1" for name in sample).set_axis(sample.columns),
    ):
        if likelier[numbers.columns].any():
            numbers = numbers.loc[:, likelier[numbers.columns]]
    return list(numbers.columns)


def _label_columns(sample: pd.DataFrame, allow_digits: bool) -> list[str]:
    # ASVspoof writes "bonafide" in the attack column too, so the best match decides.
    words = sample.map(lambda cell: tables.canonical(cell) in tables.LABEL_WORDS)
    if words.any(axis=None) or not allow_digits:
        return list(sample.columns[(words.sum() == words.sum().max()) & words.iloc[0]])
    return list(sample.columns[sample.map(labels.is_digit).all()])


def _id_column(others: pd.DataFrame, found: pd.DataFrame, needed: bool) -> str | None:
    """The most varied column. Speakers and attacks repeat more, and have shorter names."""
    if others.empty:
        return None
    name = max(others, key=lambda name: (others[name].nunique(), len(others[name].iloc[0])))
    ids = others[name]
    if needed:
        return str(name)
    # Two lists run together name each trial twice, and must still be found out.
    varied = 2 * ids.nunique() >= len(found.assign(id=ids).drop_duplicates())
    plain = tables.is_among(ids[ids.duplicated()], tables.NOTHING | set(tables.LABEL_WORDS))
    return str(name) if varied and not plain.any() and not ids.map(labels.is_digit).all() else None


def _holds_phases(cells: pd.Series) -> bool:
    return 2 * int(tables.is_among(cells, set(_PHASES)).sum()) > len(cells)


def _in_phase(path: Path, rows: pd.DataFrame, phase: str | None) -> tuple[pd.DataFrame, list[str]]:
    phases = rows["phase"].str.lower() if "phase" in rows else pd.Series([], dtype=str)
    found = sorted(phases.unique())
    if _holds_phases(phases):
        tables.refuse_cells(path, phases, ~phases.isin(_PHASES), "Write eval, progress or hidden.")
    if phase is None and not (len(found) > 1 and _holds_phases(phases)):
        return rows, []
    phase = (phase or _PHASES[0]).lower()
    if phase not in found:
        remedy = f"Give `phase=` one of {', '.join(found)}." if found else "Leave `phase=` out."
        raise InputError(f"{path} has no trials of the phase {phase!r}. {remedy}")
    others = ", ".join(name for name in found if name != phase)
    remarks = [f"These are the trials of the {phase} phase, without {others}."]
    return rows[phases == phase], remarks * bool(others)


def _each_once(path: Path, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Refuses a repeated trial, unless it is there because several tasks share it."""
    if "id" not in rows:
        return rows, []
    trial = list(rows.filter(["id", "path"]))
    again = rows.filter([*trial, "task"]).duplicated() & (rows["id"] != "")
    tables.refuse_cells(path, rows["id"], again, _ONCE)
    # Elsewhere, each task may number its own trials.
    same = trial if labels.has_fixed_meaning(path) else [*trial, "score", "label"]
    shared = rows.duplicated(same) & (rows["id"] != "")
    remarks = [f"Trials that tasks share count once, which leaves out {shared.sum():,} rows."]
    return rows[~shared], remarks * bool(shared.any())


def _with_scores(
    path: Path, scored: pd.DataFrame, key: Path, keyed: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """The key's rows with their scores. A dropped trial would bias every metric."""
    tables.refuse_cells(key, keyed["id"], keyed["id"].duplicated(), _ONCE)
    scored, _ = _each_once(path, scored.assign(label=""))
    attempts = []
    for column, loosely in (("id", False), ("id", True), ("path", True)):
        if column not in scored:
            continue
        pair = scored[column], keyed["id"]
        names, wanted = _comparable(*pair) if loosely else pair
        if not (names.is_unique and wanted.is_unique):
            continue
        places = pd.Index(names).get_indexer(wanted)
        if (places >= 0).all():
            chosen = scored.iloc[places].filter(["score", "decision"])
            chosen = chosen.assign(score_line=chosen.index).set_axis(keyed.index)
            extra = len(scored) - len(keyed)
            remarks = [f"{extra:,} more trials were scored, and are left out."] * bool(extra)
            return chosen.join(keyed.filter(["label", "group"])), remarks
        attempts.append(keyed["id"][places < 0])
    tables.refuse_cells(path, scored["id"], scored["id"].duplicated(), _ONCE)
    unscored = min(attempts, key=len)
    raise InputError(
        f"{key} has {len(unscored):,} without a score, such as {unscored.iloc[0]!r}, among its "
        f"{len(keyed):,} trials. Score them all, under the same ids: {path} starts with "
        f"{scored['id'].head(1).tolist()}."
    )


def _comparable(*ids: pd.Series) -> list[pd.Series]:
    """Ids without an audio suffix, and without the leading folders that only one list has."""
    parts = [
        [_AUDIO_SUFFIX.sub("", name).replace("\\", "/").removeprefix("./").split("/") for name in x]
        for x in ids
    ]
    depth = min(max(map(len, each), default=1) for each in parts)
    return [pd.Series(["/".join(name[-depth:]) for name in each]) for each in parts]
