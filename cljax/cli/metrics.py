"""`cljax metrics`: detection metrics of a score file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tyro

from cljax.cli.flags import SCREEN


@dataclass(frozen=True)
class Options:
    """Prints the EER, minDCF, actDCF, Cllr and AUC of a score file."""

    file: tyro.conf.Positional[Path]
    """A table with `score` and `label` columns, or an ASVspoof score file.
    A higher score means genuine."""
    key: Path | None = None
    """An ASVspoof key or protocol file, if the score file has no labels."""
    score_column: str = "score"
    """The name of the column of scores or, without a header, its number from 1."""
    label_column: str = "label"
    """Likewise for the labels."""
    genuine_label: Literal[0, 1] | None = None
    """Which digit means genuine, if the labels are 0 and 1."""
    phase: str | None = None
    """Which phase of an ASVspoof 2021 key: eval, the default, progress or hidden."""
    by: str | None = None
    """Also give figures for each value of a column, such as attack, codec or its number."""
    asv_scores: Path | None = None
    """A speaker verifier's scores, as ASVspoof 2019 gives them, for the min t-DCF."""
    negate: bool = False
    """Negate the scores, for a file in which a higher score means spoof."""
    json: bool = False
    """Print one JSON object, with the EER as a fraction."""


_WHOLE = """Trials  {genuine:,} genuine, {spoof:,} spoof
EER     {eer:.6%}
        {eer_low:.2%} to {eer_high:.2%} (95% bootstrap interval over trials)
minDCF  {min_dcf:.6f}
actDCF  {act_dcf:.6f}
Cllr    {cllr:.6f}
AUC     {auc:.6f}"""
_TANDEM = "min t-DCF  {min_tdcf_2019:.6f} (2019's form), {min_tdcf_2021:.6f} (2021's form)"
_COLUMNS = {
    "Genuine": "{genuine:,}",
    "Spoof": "{spoof:,}",
    "EER": "{eer:.2%}",
    "95% interval": "{eer_low:.2%} to {eer_high:.2%}",
    "minDCF": "{min_dcf:.4f}",
    "actDCF": "{act_dcf:.4f}",
    "Cllr": "{cllr:.4f}",
}


def run(options: Options) -> None:
    from cljax.data.scores import read_trials, read_verifier
    from cljax.metrics.groups import figures, trials_by_group
    from cljax.metrics.tandem import Verifier, min_tdcf

    scores, labels, remarks, groups = read_trials(
        options.file,
        options.key,
        options.score_column,
        options.label_column,
        genuine_label=options.genuine_label,
        phase=options.phase,
        by=options.by,
    )
    scores = -scores if options.negate else scores
    values: dict[str, Any] = figures(scores, labels)
    if options.asv_scores:
        verifier = Verifier(*read_verifier(options.asv_scores))
        values["min_tdcf_2019"], values["min_tdcf_2021"] = min_tdcf(scores, labels, verifier)
    if groups is not None:
        each = trials_by_group(labels, groups)
        values["groups"] = {name: figures(scores[rows], labels[rows]) for name, rows in each}
    if options.json:
        print(json.dumps(values))
    else:
        _print(values, options.by)
    for remark in remarks:
        SCREEN.remark(remark)
    if values["eer"] > 0.5:
        SCREEN.remark(
            "The EER is above 50%. If a higher score means spoof, give --negate."
            + " If the labels mean the opposite, change --genuine-label instead."
            * (options.genuine_label is not None)
        )


def _print(values: dict[str, Any], by: str | None) -> None:
    from rich.table import Column, Table

    print("\n".join([_WHOLE, *[_TANDEM] * ("min_tdcf_2019" in values)]).format(**values))
    if by:
        table = Table(by, *(Column(name, justify="right") for name in _COLUMNS), box=None)
        for name, own in values["groups"].items():
            table.add_row(name, *(cell.format(**own) for cell in _COLUMNS.values()))
        print()
        SCREEN.table(table)
