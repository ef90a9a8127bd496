"""Either benchmark's model and schedule on a user's own recordings."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from cljax.data.audio import Preprocessing
from cljax.data.cache import Progress
from cljax.data.labels import GenuineLabel
from cljax.data.listings import Reading
from cljax.data.manifest import Manifests, inspect_manifest
from cljax.data.rami import task_titles
from cljax.data.speechless import without_speechless
from cljax.data.survey import MAX_CHANNELS, refuse_shortcuts, shortcut_remarks, survey_audio
from cljax.errors import raise_problems
from cljax.models.compute import Compute
from cljax.runs import rami, remasc
from cljax.runs.config import Config
from cljax.runs.experiment import stored_config
from cljax.runs.features import Caching
from cljax.strategies.registry import STRATEGIES
from cljax.train.training import Training
from cljax.weights.backbones import load_config

Model = Literal["malrad", "aasist"]
BENCHMARK_OF: dict[Model, str] = {"malrad": "remasc", "aasist": "rami"}
MIN_SECONDS, MAX_SECONDS = 0.5, 30.0
SAMPLE_RATE_HZ = Preprocessing().sample_rate_hz

# The presets are for simulated clips, and hear too little of real speech.
REMASC_SCALES = {
    "small": dataclasses.replace(
        remasc.SMALL,
        samples=SAMPLE_RATE_HZ,
        training=dataclasses.replace(
            remasc.SMALL.training,
            epochs=10,
            orthogonality_weight=2e-11,  # The term grows with the square of the frames.
            break_ties_by_loss=True,  # A small dev set often has no errors after one epoch.
        ),
    ),
    "paper": remasc.PAPER,
}
RAMI_SCALES = {
    "small": dataclasses.replace(rami.SMALL, samples=2 * SAMPLE_RATE_HZ),
    "paper": rami.PAPER,
}


@dataclasses.dataclass(frozen=True)
class OwnRemasc(remasc.Remasc):
    """M-ALRAD on a manifest."""

    def identity(self) -> Config:
        return super().identity() | {"own_data": True, "task_titles": task_titles(self.corpus)}


@dataclasses.dataclass(frozen=True)
class OwnRami(rami.Rami):
    """A frozen backbone and AASIST on a manifest."""

    @property
    def preprocessing(self) -> Preprocessing:
        return self.scale.preprocessing

    def identity(self) -> Config:
        return super().identity() | {"own_data": True}


def load_own(
    manifest: Manifests,
    *,
    task_column: str | None = None,
    genuine_label: GenuineLabel = None,
    root: Path | str | None = None,
    model: Model | None = None,
    methods: str = "",
    scale: Literal["small", "paper"] = "small",
    seconds: float | None = None,
    microphones: int | None = None,
    backbone: str | None = None,
    layers: int | None = None,
    adjust_training: Callable[[Training], Training] = lambda training: training,
    compute: Callable[[Model], Compute] = lambda model: Compute(),
    caching: Caching | None = None,
) -> OwnRemasc | OwnRami:
    """Checks a manifest and its audio's headers, and sets up a model for them.

    Args:
        manifest: As for `cljax.data.manifest.read_manifest`, like the next three.
        model: By default the one that `microphones`, `backbone`, `layers` or `methods` needs.
            Failing that, `malrad` if every recording has several channels, and else `aasist`.
        methods: The list that will be trained. It only guides the choice of model.
        scale: `paper` takes the sizes and the schedule of the model's paper.
        seconds: How much of each recording's speech is heard, in place of the scale's.
        microphones: The channels that M-ALRAD takes; by default the most that a recording has.
        backbone: A Hugging Face name or a folder, in place of the scale's.
        layers: How many of the backbone's first layers to keep, in place of the scale's.
        adjust_training: Changes the scale's schedule.
        compute: Gives the arithmetic for the model that is chosen.
        caching: How the backbone's results are kept.

    Raises:
        InputError: Listing what is wrong with the table and with the audio.
    """
    needs: dict[str, Model] = {}
    if model:
        needs[f"--model {model}"] = model
    for flag, value in (("--backbone", backbone), ("--layers", layers)):
        needs |= {} if value is None else {flag: "aasist"}
    needs |= {} if microphones is None else {"--microphones": "malrad"}
    needs |= _needs_of_methods(methods)
    _check_settings(needs, seconds, microphones)

    corpus, problems = inspect_manifest(manifest, Reading(genuine_label, root, task_column))
    headers, faults = survey_audio(corpus.table)
    raise_problems(f"{corpus.source} cannot be used:", problems + faults)
    corpus = dataclasses.replace(corpus, remarks=corpus.remarks + shortcut_remarks(headers))
    model = next(iter(needs.values()), "malrad" if headers["channels"].min() > 1 else "aasist")
    samples = round(seconds * SAMPLE_RATE_HZ) if seconds else None

    if model == "malrad":
        usual = REMASC_SCALES[scale]
        preprocessing = Preprocessing(
            samples=samples or usual.samples,
            microphones=microphones or int(headers["channels"].max()),
            # M-ALRAD decides at the last frame, and learns little through a silent tail.
            pad="repeat",
            fit_channels=True,
            speech=True,
        )
        refuse_shortcuts(headers, preprocessing, corpus.source)
        about = {"fewest_channels": int(headers["channels"].min())}
        corpus = dataclasses.replace(corpus, about=about)
        training = adjust_training(usual.training)
        return OwnRemasc(corpus, preprocessing, usual.sizes, training, compute=compute(model))
    base = RAMI_SCALES[scale]
    chosen = dataclasses.replace(
        base,
        backbone=backbone or base.backbone,
        layers=base.layers if layers is None else layers,
        samples=samples or base.samples,
        training=adjust_training(base.training),
        speech=True,
    )
    refuse_shortcuts(headers, chosen.preprocessing, corpus.source)
    config = load_config(chosen.backbone, layers=chosen.layers)
    data = dict.fromkeys(("pool", "protocol", "distinct_fakes"))
    return OwnRami(corpus, data, chosen, config, "default", compute(model), caching or Caching())


def ready_for(
    benchmark: OwnRemasc | OwnRami,
    folder: Path,
    on_progress: Progress | None = None,
    *,
    listen: bool = True,
) -> OwnRemasc | OwnRami:
    """Leaves out the files without speech, unless a run that hears each file's start goes on.

    Args:
        benchmark: From `load_own`.
        folder: The run's, which may be new.
        on_progress: Follows the search for speech.
        listen: If false, no audio is read and no file is left out.
    """
    stored = stored_config(folder)
    if not stored or stored["settings"]["preprocessing"].get("speech"):
        if not listen:
            return benchmark
        corpus = without_speechless(benchmark.corpus, benchmark.preprocessing, on_progress)
        return dataclasses.replace(benchmark, corpus=corpus)
    starts = dataclasses.replace(benchmark.preprocessing, speech=False)
    remarks = benchmark.corpus.remarks + starts.remarks
    corpus = dataclasses.replace(benchmark.corpus, remarks=remarks)
    if isinstance(benchmark, OwnRami):
        scale = dataclasses.replace(benchmark.scale, speech=False)
        return dataclasses.replace(benchmark, corpus=corpus, scale=scale)
    return dataclasses.replace(benchmark, corpus=corpus, preprocessing=starts)


def _needs_of_methods(methods: str) -> dict[str, Model]:
    """The named methods that run on one model only. Reading the list properly comes later."""
    names = re.findall(r"\w+", re.sub(r"\([^)]*\)", "", methods.lower()))
    return {
        f"the method {name}": model
        for name in names
        for model, benchmark in BENCHMARK_OF.items()
        if name in STRATEGIES and set(STRATEGIES[name].benchmarks) == {benchmark}
    }


def _check_settings(
    needs: dict[str, Model], seconds: float | None, microphones: int | None
) -> None:
    wishes = "; ".join(f"{what} goes with {model}" for what, model in needs.items())
    faults = {
        f"a run has one model, but {wishes}. Leave one side out": len(set(needs.values())) > 1,
        f"--seconds must be from {MIN_SECONDS:g} to {MAX_SECONDS:g}": seconds is not None
        and not MIN_SECONDS <= seconds <= MAX_SECONDS,
        f"--microphones must be from 1 to {MAX_CHANNELS}": microphones is not None
        and not 1 <= microphones <= MAX_CHANNELS,
    }
    raise_problems("This cannot be trained:", [fault for fault, found in faults.items() if found])
