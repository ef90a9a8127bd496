"""`cljax metrics`: detection metrics of a score file."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import tyro


@dataclass(frozen=True)
class Options:
    """Prints the EER, minDCF, actDCF, Cllr and AUC of a score file."""

    file: tyro.conf.Positional[Path]
    """A table with `score` and `label` columns, or an ASVspoof score file.
    A higher score means genuine, and label 0 is genuine."""
    key: Path | None = None
    """An ASVspoof key or protocol file, if the score file has no labels."""
    score_column: str = "score"
    """The name of the column of scores."""
    label_column: str = "label"
    """The name of the column of labels."""
    negate: bool = False
    """Negate the scores, for a file in which a higher score means spoof."""
    json: bool = False
    """Print one JSON object, with the EER as a fraction."""


def run(options: Options) -> None:
    from cljax.data.scores import read_trials
    from cljax.metrics import detection

    scores, labels = read_trials(
        options.file, options.key, options.score_column, options.label_column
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
    if values["eer"] > 0.5:
        print(
            "The EER is above 50%. cljax takes label 0 and higher scores as genuine; "
            "--negate reverses the scores.",
            file=sys.stderr,
        )
