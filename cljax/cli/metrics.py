"""`cljax metrics`: detection metrics of a score file."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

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
    negate: bool = False
    """Negate the scores, for a file in which a higher score means spoof."""
    json: bool = False
    """Print one JSON object, with the EER as a fraction."""


def run(options: Options) -> None:
    from cljax.data.scores import read_trials
    from cljax.metrics import detection

    scores, labels, remarks = read_trials(
        options.file,
        options.key,
        options.score_column,
        options.label_column,
        genuine_label=options.genuine_label,
        phase=options.phase,
    )
    scores = -scores if options.negate else scores
    metrics = (detection.eer, detection.min_dcf, detection.act_dcf, detection.cllr, detection.auc)
    values = {metric.__name__: metric(scores, labels) for metric in metrics}
    values |= {"genuine": int((labels == 0).sum()), "spoof": int((labels == 1).sum())}
    if options.json:
        print(json.dumps(values))
    else:
        print(
            "Trials  {genuine:,} genuine, {spoof:,} spoof\nEER     {eer:.6%}\n"
            "minDCF  {min_dcf:.6f}\nactDCF  {act_dcf:.6f}\nCllr    {cllr:.6f}\n"
            "AUC     {auc:.6f}".format(**values)
        )
    for remark in remarks:
        SCREEN.remark(remark)
    if values["eer"] > 0.5:
        print(
            "cljax: The EER is above 50%. If a higher score means spoof, give --negate."
            + " If the labels mean the opposite, change --genuine-label instead."
            * (options.genuine_label is not None),
            file=sys.stderr,
        )
