import dataclasses
import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from tiny_recordings import SAMPLES, SIZES

from cljax import Detector
from cljax.data.audio import Preprocessing
from cljax.detect import export
from cljax.errors import InputError
from cljax.systems.malrad import MAlradSystem

WITHOUT_CLJAX = """
import sys
sys.modules.update(cljax=None, flax=None, optax=None)
import jax, numpy
program = jax.export.deserialize(bytearray(open("out/detector.jaxexport", "rb").read()))
numpy.save("scores.npy", program.call(numpy.load("waveforms.npy")))
"""


@pytest.fixture(scope="module")
def detector():
    system = MAlradSystem(SIZES, Preprocessing(samples=SAMPLES, microphones=2))
    state = system.network.initialise(0, system.blank().row(()))
    return Detector(system, state, threshold=0.25, batch_size=4)


def waveforms(count):
    """At very different levels, the first of them silence."""
    noise = np.random.default_rng(0).normal(size=(count, 2, SAMPLES))
    return (noise * (np.arange(count) ** 4)[:, None, None]).astype(np.float32)


@pytest.mark.slow
def test_the_program_needs_only_jax_and_normalises_a_batch_of_any_size(detector, tmp_path):
    export.export_detector(detector, tmp_path / "out", clips_per_step=2)
    np.save(tmp_path / "waveforms.npy", waveforms(5))
    subprocess.run([sys.executable, "-c", WITHOUT_CLJAX], cwd=tmp_path, check=True)
    expected = detector.scores(waveforms(5)[1:])
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), [np.nan, *expected], atol=1e-6)
    assert np.diff(np.sort(expected)).min() > 1e-5

    description = json.loads((tmp_path / "out/detector.json").read_text())
    assert (description["threshold"], description["input"]) == (0.25, ["batch", 2, SAMPLES])
    assert description["versions"]["jax"] == jax.__version__
    assert "cljax export" in description["if_it_does_not_load"]
    assert Preprocessing(**description["preprocessing"]) == detector.preprocessing
    np.testing.assert_array_equal(
        load_file(tmp_path / "out/weights.safetensors")["params/beamformer/conv_in/kernel"],
        detector.state.params["beamformer"]["conv_in"]["kernel"],
    )
    with pytest.raises(InputError, match="already exists"):
        export.export_detector(detector, tmp_path / "out")


@pytest.mark.slow
def test_weights_too_large_to_embed_are_an_argument(detector, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "MAX_EMBEDDED_BYTES", 100)
    standard = dataclasses.replace(detector.preprocessing, normalise="standard")
    system = dataclasses.replace(detector.system, preprocessing=standard)
    detector = dataclasses.replace(detector, system=system)
    with pytest.raises(InputError, match="`embed_weights=False`"):
        export.export_detector(detector, tmp_path)
    export.export_detector(detector, tmp_path, embed_weights=False)
    program = jax.export.deserialize(bytearray((tmp_path / export.PROGRAM_FILE).read_bytes()))
    shifted = waveforms(3) + 1
    found = program.call(shifted, load_file(tmp_path / export.WEIGHTS_FILE))
    np.testing.assert_allclose(found, [np.nan, *detector.scores(shifted[1:])], atol=1e-6)
