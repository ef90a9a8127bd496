"""The RAMI benchmark: a frozen speech backbone and AASIST on four families of deepfakes."""

import dataclasses
from functools import partial

from cljax.data import rami
from cljax.data.simulation.fakes import preset_protocols
from cljax.errors import InputError
from cljax.presets.common import Placed, adjusted, experiment_of
from cljax.presets.options import RamiOptions
from cljax.runs.measures import GROUP_COLUMN
from cljax.runs.spec import RunSpec
from cljax.screen import Screen
from cljax.sweeps.experiment import Setup
from cljax.systems import aasist
from cljax.systems.base import MethodDefaults
from cljax.systems.frames import METHODS

PUBLISHED_METHODS: MethodDefaults = {
    **METHODS,
    "ewc": {"strength": 100.0, "decay": 1.0, "fisher": "batches"},
    **{name: {"projector": "running", "project": "gradient"} for name in ("owm", "rawm", "rwm")},
    "rego": {"importance": "batches", "reference": "previous_step", "project": "gradient"},
    "oiso": {"frozen_mode": "training"},
    "kaprompt": {"parent_fakes": 512, "fit_keys_to": "both"},
    "smope": {"count": "unpenalised"},
    "rainbow": {"conditioning": "mean", "fit_keys_to": "both", "key_start": "positive"},
    "rfprompt": {
        "final_norm": False,
        "early_norm": True,
        "real_layers": 24,
        "decay_inherited": True,
        "parent_fakes": 512,
    },
}
PAPER = aasist.PAPER
SMALL = dataclasses.replace(
    aasist.SMALL, preprocessing=dataclasses.replace(PAPER.preprocessing, samples=16_000)
)


def place(options: RamiOptions, screen: Screen) -> Placed:
    """Reads a protocol's manifests, after simulating the built-in ones if none is given."""
    if options.data is not None and options.speech is not None:
        raise InputError("`speech=` is for the simulated corpus. Leave it out, or `data=`.")
    with screen.progress() as show:
        simulating = partial(show, "Simulating the corpus")
        data = options.data or preset_protocols(options.speech, simulating)
    protocol = rami.find_protocol(data, options.protocol)
    corpus = rami.read_protocol(protocol, options.data_root)
    if (groups := rami.common_groups(protocol, corpus)) is not None:
        table = corpus.table.assign(**{GROUP_COLUMN: corpus.table["id"].map(groups)})
        corpus = dataclasses.replace(corpus, table=table)
    if options.distinct_fakes is not None:
        corpus = rami.limit_fakes(corpus, options.distinct_fakes, seed=0)
    spec = RunSpec(
        benchmark="rami",
        recipe=options.recipe,
        task_titles=corpus.task_titles,
        pool=rami.pool_origin(protocol),
        settings={"distinct_fakes": options.distinct_fakes},
        about={"protocol": protocol.name},
    )
    folder = options.folder("rami", corpus.simulated)
    system = adjusted(SMALL if options.is_small else PAPER, options, folder)
    setup = Setup(corpus, system, spec, PUBLISHED_METHODS if spec.recipe == "published" else None)
    return Placed(experiment_of(options, setup, seeds=1, references=False), folder)
