"""The figures of Xie et al. (arXiv 2609.37586), and when they may stand beside ours.

They are quotations, in percent and of one seed. Nothing that cljax measures is computed from them.
"""

from typing import NamedTuple

from cljax.data.rami.manifests import PROTOCOL_FOLDERS
from cljax.presets.rami import PAPER
from cljax.studies.design import RFPROMPT, Conditions
from cljax.sweeps.experiment import Experiment
from cljax.systems import OnFrames
from cljax.train.plan import parse_orderings
from cljax.weights.backbones import load_config

DERIVED, INFERRED, UNCONFIRMED = "†", "‡", "§"
MARKS = {
    DERIVED: "computed from a published difference or mean",
    INFERRED: "the row that it belongs to is inferred",
    UNCONFIRMED: "unconfirmed, as it equals another row's",
}
NO_REAL_LOSS, NO_ORTHOGONALITY = "rfprompt(real_weight=0)", "rfprompt(orth_weight=0)"
UNIFORM_ROUTING, FULL_ORTHOGONALITY = "rfprompt(routing=uniform)", "rfprompt(inherit=false)"
DISTILLATION = "rfprompt(hold_real_by=distillation)"
WAVLM, W2V_BERT = "microsoft/wavlm-large", "facebook/w2v-bert-2.0"
XLS_R_1B, XLS_R_2B = "facebook/wav2vec2-xls-r-1b", "facebook/wav2vec2-xls-r-2b"
BACKBONES = (PAPER.backbone, WAVLM, W2V_BERT, XLS_R_1B, XLS_R_2B)
BUDGETS, TASK_FAKES = (100, 500, 1000), 2400
UTTERANCES_PER_CLASS = {"train": 9600, "dev": 9600, "test": 20_000}


class Quoted(NamedTuple):
    """A figure with the digits that the paper gives it, and any of `MARKS`."""

    percent: str
    marks: str = ""

    def __str__(self) -> str:
        return self.percent + self.marks


def _quoted(marks: str = "", **figures: str) -> dict[str, Quoted]:
    return {metric: Quoted(figure, marks) for metric, figure in figures.items()}


USUAL = Conditions(5, PAPER.backbone, None)
FIGURES: dict[tuple[str, Conditions], dict[str, Quoted]] = {
    (RFPROMPT, USUAL): _quoted(ae="10.110", common="10.110", pooled="10.370", af="4.560")
    | _quoted(task_1="10.40", task_2="8.40", task_3="13.12")
    | _quoted(DERIVED, task_4="8.52"),
    ("sequential", USUAL): _quoted(ae="13.130", common="13.130", pooled="13.445", af="6.433")
    | _quoted(task_1="14.50", task_3="18.78"),
    ("ewc", USUAL): _quoted(ae="12.255", common="12.255", pooled="12.805", af="5.827"),
    ("singleprompt", USUAL): _quoted(ae="11.665", common="11.665", pooled="12.105", af="5.593"),
    ("joint", USUAL): _quoted(DERIVED, pooled="9.420"),
    (RFPROMPT, USUAL._replace(protocol=1)): _quoted(INFERRED, common="16.400", pooled="16.430"),
    (RFPROMPT, USUAL._replace(protocol=2)): _quoted(INFERRED, common="15.675", pooled="15.900"),
    (RFPROMPT, USUAL._replace(protocol=4)): _quoted(common="11.035", pooled="11.330"),
    (NO_ORTHOGONALITY, USUAL): _quoted(DERIVED + UNCONFIRMED, pooled="12.805"),
    (UNIFORM_ROUTING, USUAL): _quoted(DERIVED, pooled="12.480"),
    (DISTILLATION, USUAL): _quoted(INFERRED, pooled="11.180"),
    (FULL_ORTHOGONALITY, USUAL): _quoted(INFERRED, pooled="12.355"),
    (RFPROMPT, USUAL._replace(distinct_fakes=100)): _quoted(pooled="12.375"),
    (RFPROMPT, USUAL._replace(backbone=WAVLM)): _quoted(pooled="12.920"),
    (RFPROMPT, USUAL._replace(backbone=W2V_BERT)): _quoted(pooled="10.040"),
    (RFPROMPT, USUAL._replace(backbone=XLS_R_1B)): _quoted(pooled="9.570"),
    (RFPROMPT, USUAL._replace(backbone=XLS_R_2B)): _quoted(pooled="9.550"),
}
RIVALS = {"sequential", "ewc", "rwm", "rego"}
AGAINST_RIVALS = {
    USUAL._replace(distinct_fakes=100): _quoted(rival="17.645", lead="5.270"),
    USUAL._replace(distinct_fakes=500): _quoted(lead="4.100"),
    USUAL._replace(distinct_fakes=1000): _quoted(lead="1.660"),
    USUAL: _quoted(lead="2.435"),
}
"""The pooled EER of the best of `RIVALS`, and RF-Prompt's lead over it."""
OVERLAP_RANGES = {"experts": "0.817 to 0.951", "residuals": "0.010 to 0.030"}


def departures(conditions: Conditions, experiment: Experiment) -> list[str]:
    """How a run differs from the paper's. Only one without any is compared with it."""
    corpus, system, spec = experiment.setup.corpus, experiment.setup.system, experiment.setup.spec
    assert isinstance(system, OnFrames)
    if corpus.simulated:
        return ["the data is simulated"]
    table, tasks = corpus.table, corpus.tasks
    uses = (
        table.assign(repeats=table.get("repeats", 1)).groupby(["split", "label"])["repeats"].sum()
    )
    pool = {(split, label): n for split, n in UTTERANCES_PER_CLASS.items() for label in (0, 1)}
    folder = PROTOCOL_FOLDERS[conditions.protocol]
    is_cut = system.layers is not None and system.layers != load_config(system.backbone).layers
    found = {
        "cljax drew the pool": spec.pool != "given",
        "the pool has other sizes": uses.to_dict() != pool,
        f"the protocol's folder is not {folder}": spec.about["protocol"] != folder,
        "the recipe is not `published`": spec.recipe != "published",
        "the head or the clips are smaller": (system.model, system.preprocessing)
        != (PAPER.model, PAPER.preprocessing),
        "the backbone is not one of the paper's, by its hub name": system.backbone not in BACKBONES,
        "the backbone is cut short": is_cut,
        "the schedule differs": system.schedule != PAPER.schedule,
        "the precision is not float32": system.compute.precision != "float32",
        "the tasks come in another order": parse_orderings(experiment.orderings, tasks) != [tasks],
    }
    return [departure for departure, applies in found.items() if applies]
