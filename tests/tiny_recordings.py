"""Short recordings in tasks, and real runs on them with models that compile quickly."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import soundfile
from toy import ToyModel

from cljax.cli import main
from cljax.data.audio import Preprocessing
from cljax.data.manifest import read_manifest
from cljax.models.compute import Compute
from cljax.models.malrad import MAlradSizes
from cljax.runs.spec import RunSpec
from cljax.sweeps.experiment import Experiment, Setup
from cljax.sweeps.folder import run_experiment
from cljax.systems.malrad import MAlradSystem
from cljax.train.schedule import Schedule

RATE_HZ, SAMPLES = 16_000, 512
SIZES = MAlradSizes(64, 2, (2, 2), (2, 2, 2), (4, 2, 2), 2)
SCHEDULE = Schedule(epochs=2, batch_size=4, learning_rate=0.02, orthogonality_weight=1e-9)


def clip(task, label, number, microphones=2, samples=SAMPLES):
    """Noise, and in a spoof a tone that differs by task. The same on every machine."""
    noise = np.random.RandomState([task, label, number]).uniform(-1, 1, (samples, microphones))
    tone = np.sin(np.arange(samples) * np.pi / 2**task)[:, None]
    return np.round(4000 * noise + 6000 * label * tone).astype(np.int16)


def write_recordings(folder, tasks=(1, 2, 3), **shape):
    """Writes `task_N/` for each task. Returns their rows, with paths relative to the folder."""
    rows = []
    for task in tasks:
        (folder / f"task_{task}").mkdir(parents=True)
        for number in range(24):
            split, label = ("train", "dev", "test")[number // 8], number % 2
            path = f"task_{task}/{task}_{number:02}.wav"
            soundfile.write(folder / path, clip(task, label, number, **shape), RATE_HZ)
            rows.append((f"{task}_{number:02}", path, label, task, split))
    return pd.DataFrame(rows, columns=["id", "path", "label", "task", "split"])


def manifest(rows, path):
    rows.replace({"label": {0: "genuine", 1: "spoof"}}).to_csv(path, index=False)
    return path


def band_levels(waveforms):
    spectra = jnp.abs(jnp.fft.rfft(waveforms[:, 0]))[:, 1:]
    return jnp.log(spectra.reshape(len(spectra), 8, -1).mean(2) + 1e-3)


class CheapArrayModel(nn.Module):
    """Takes M-ALRAD's place."""

    sizes: MAlradSizes
    compute: Compute

    fixed_features = staticmethod(band_levels)

    @nn.compact
    def __call__(self, waveforms, *, train):
        model = ToyModel(dropout=0.1)
        nn.share_scope(self, model)
        return model(band_levels(waveforms), train=train)


def use_cheap_model(monkeypatch):
    monkeypatch.setattr("cljax.systems.malrad.MAlrad", CheapArrayModel)


def train(manifest, folder, methods, orderings="", seeds=1, references=False, spec=None, **changes):
    """The changes are the system's."""
    corpus = dataclasses.replace(read_manifest(manifest), simulated=True)
    system = MAlradSystem(SIZES, Preprocessing(RATE_HZ, SAMPLES, microphones=2), SCHEDULE)
    setup = Setup(
        corpus, dataclasses.replace(system, **changes), spec or RunSpec(benchmark="remasc")
    )
    run_experiment(Experiment(setup, methods, orderings, seeds, references), folder)
    return folder


def content(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def exported_scores(run, folder, waveforms, *options):
    main(["export", str(run), "--out", str(folder), *options])
    program = jax.export.deserialize(bytearray((folder / "detector.jaxexport").read_bytes()))
    return program.call(np.asarray(waveforms, np.float32))
