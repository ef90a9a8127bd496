"""The ReMASC benchmark: M-ALRAD on a sequence of environments or microphone arrays."""

import dataclasses
from functools import partial

from cljax.data.audio import Preprocessing
from cljax.data.remasc import MICROPHONES, chosen_devices, read_remasc
from cljax.data.simulation import ARRAYS_PRESET, PRESET, preset_corpus
from cljax.errors import InputError
from cljax.presets.common import Placed, adjusted, experiment_of
from cljax.presets.options import RemascOptions, joined, numbers
from cljax.runs.spec import RunSpec
from cljax.screen import Screen
from cljax.sweeps.experiment import Setup
from cljax.systems import malrad
from cljax.systems.base import MethodDefaults
from cljax.train.schedule import Schedule

ENVIRONMENTS = {"1": "outdoor", "2": "quiet room", "3": "lounge", "4": "car"}
PUBLISHED_METHODS: MethodDefaults = {
    "ewc": {"strength": 5000.0, "fisher": "training_batches"},
    "gpm": {"accumulate": False, "project": "gradient"},
}
PAPER, PAPER_SEEDS, SMALL_SEEDS = malrad.PAPER, 5, 2
# A short run needs a higher rate, and the paper's orthogonality term would swamp its first steps.
SMALL = dataclasses.replace(
    malrad.SMALL,
    preprocessing=Preprocessing(samples=2048, microphones=4),
    schedule=Schedule(epochs=5, learning_rate=5e-3, cosine_share=1.0, orthogonality_weight=1e-9),
)


def place(options: RemascOptions, screen: Screen) -> Placed:
    """Reads the corpus's lists, after simulating the built-in corpus if none is given."""
    devices = chosen_devices(numbers("device", options.device), options.tasks)
    preset = PRESET if options.tasks == "environments" else ARRAYS_PRESET
    if options.data is None and not set(devices) <= set(preset.devices):
        raise InputError(
            "The built-in corpus has device 2 only. Give `data=`, which cljax simulate can make "
            f"with `device={joined(devices)}`."
        )
    most, microphones = max(MICROPHONES[number] for number in devices), options.microphones
    if microphones is not None and not 1 <= microphones <= most:
        raise InputError(
            f"`microphones=` is {microphones}: give 1 to {most}, the most that the chosen "
            "devices have."
        )
    published = options.recipe == "published"
    with screen.progress() as show:
        data = options.data or preset_corpus(partial(show, "Simulating the corpus"), preset)
    corpus = read_remasc(
        data,
        device=devices,
        environments=numbers("environments", options.environments),
        tasks=options.tasks,
        carve_dev=not published,
        on_left_out=screen.remark,
    )
    name = "remasc" if options.tasks == "environments" else f"remasc-{options.tasks}"
    folder = options.folder(name + f"-{microphones}mic" * bool(microphones), corpus.simulated)
    system = adjusted(SMALL if options.is_small else PAPER, options, folder)
    counts = {MICROPHONES[number] for number in corpus.table["device"].unique()}
    heard = dataclasses.replace(
        system.preprocessing,
        microphones=microphones or max(counts),
        fit_channels=counts != {microphones or max(counts)},
        resampler="sinc" if published else "soxr",
    )
    spec = RunSpec(
        benchmark="remasc",
        recipe=options.recipe,
        selection="test" if published else "dev",
        task_titles={task: _title(task) for task in corpus.tasks},
    )
    system = dataclasses.replace(system, preprocessing=heard)
    setup = Setup(corpus, system, spec, PUBLISHED_METHODS if published else None)
    seeds = SMALL_SEEDS if options.is_small else PAPER_SEEDS
    return Placed(experiment_of(options, setup, seeds, options.references), folder)


def _title(task: str) -> str:
    """What people read for a key of `cljax.data.remasc.TASK_KEYS`."""
    if not task.startswith("d"):
        return ENVIRONMENTS.get(task, task)
    device, _, environment = task[1:].partition("e")
    place = ENVIRONMENTS.get(environment, f"environment {environment}")
    return f"device {device}, {place}" if environment else f"device {device}"
