"""A user's Linen module gets everything, and a run folder never causes an import."""

import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import pytest
import soundfile
from own_recordings import manifest_rows, voice, write_recordings
from tiny_backbones import write_tiny_backbone

import cljax
from cljax import plugins
from cljax.cli import main
from cljax.errors import InputError
from cljax.strategies.ewc import EWC
from cljax.systems import SYSTEMS, OnWaveforms, register

PLUGIN = """
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp

from cljax.systems import OnFrames, OnWaveforms, register

Path(__file__).with_suffix(".imported").touch()


class Bands(nn.Module):
    widths: tuple[int, ...] = (8,)
    activate: object = nn.tanh

    @nn.compact
    def __call__(self, waveforms, *, train):
        spectra = jnp.abs(jnp.fft.rfft(waveforms[:, 0]))[:, 1:]
        x = jnp.log(spectra.reshape(len(spectra), 8, -1).mean(2) + 1e-3)
        return self.activate(nn.Dense(self.widths[0], name="hidden")(x - x.mean(1, keepdims=True)))


class Probe(nn.Module):
    @nn.compact
    def __call__(self, frames, *, train):
        x = nn.BatchNorm(use_running_average=not train, name="norm")(frames.mean(1))
        return nn.Dropout(0.1, deterministic=not train)(nn.Dense(4, name="hidden")(x))


register("bands", OnWaveforms(Bands()))
register("probe", OnFrames(Probe()))
"""
BRIEF = {"seconds": 0.5, "batch_size": 2, "references": False}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own_models")
    (folder / "my_models.py").write_text(PLUGIN)
    write_recordings(folder, manifest_rows(("a", "b")))
    write_recordings(folder / "later", manifest_rows(("c",)), seconds=0.7)
    cljax.load_plugins(folder / "my_models.py")
    yield folder
    SYSTEMS.pop("attending", None)
    del SYSTEMS["bands"], SYSTEMS["probe"], sys.modules["my_models"]


@pytest.fixture(scope="module")
def run(home):
    methods = [EWC(strength=10.0), "naive", "gpm", "lwf", "owm", "analytic(units=16)"]
    options = {"model": "bands", "method": methods, "epochs": 8, "learning_rate": 0.05}
    return cljax.sweep("run", home / "run", manifests=home / "manifest.csv", **options, **BRIEF)


def assert_scores_updates_and_exports(run, method, home, folder):
    clips = np.stack([voice(seed, 0.5, muffled=seed % 2).T for seed in range(900, 903)])
    new = cljax.update(run.find(method), home / "later" / "manifest.csv", folder / "new")
    assert new.find().sequence.ordering == ("a", "b", "c")
    main(["export", str(new.folder), "--out", str(folder / "exported")])
    program = bytearray((folder / "exported" / "detector.jaxexport").read_bytes())
    exported = jax.export.deserialize(program).call(clips)
    np.testing.assert_allclose(exported, new.detector().scores(clips), rtol=2e-2, atol=2e-2)


@pytest.mark.slow
def test_a_model_on_waveforms_learns_under_the_general_methods(run):
    assert run.results.query("step == 1")["method"].nunique() == 6
    losses = run.history.query("method == 'ewc(strength=10)' and prefix == 'a'")["cross_entropy"]
    assert losses.iloc[-1] < 0.75 * losses.iloc[0]
    assert run.params("naive", "a")["body"]["hidden"]["kernel"].shape == (8, 8)
    assert run.config["settings"]["model"] == {"widths": [8]}
    assert (run.folder / "report" / "report.html").is_file()


@pytest.mark.slow
def test_a_model_on_waveforms_scores_updates_and_exports(run, home, tmp_path):
    assert_scores_updates_and_exports(run, "ewc(strength=10)", home, tmp_path)


@pytest.mark.slow
def test_a_model_on_frames_can_also_be_prompted(home, tmp_path):
    options = {"backbone": write_tiny_backbone(tmp_path / "backbone"), "epochs": 1, **BRIEF}
    options |= {"manifests": home / "manifest.csv", "method": "naive,singleprompt"}
    run = cljax.sweep("run", tmp_path / "run", model="probe", **options)
    assert set(run.params("singleprompt", "a-b")) == {"body", "output", "prompts"}
    assert_scores_updates_and_exports(run, "singleprompt", home, tmp_path)


@pytest.mark.slow
def test_a_run_keeps_its_sizes_when_the_defaults_change(run, monkeypatch):
    clip, module = voice(900).T[None], SYSTEMS["bands"].small.model
    before = run.detector().scores(clip)
    monkeypatch.setitem(SYSTEMS, "bands", SYSTEMS["bands"])
    register("bands", OnWaveforms(module.clone(widths=(3,))))
    assert run.detector().scores(clip) == before


@pytest.mark.slow
def test_weights_that_no_longer_fit_the_code_are_refused(run, monkeypatch):
    class Renamed(type(SYSTEMS["bands"].small.model)):
        @nn.compact
        def __call__(self, waveforms, *, train):
            return nn.Dense(8, name="new")(waveforms[:, 0])

    monkeypatch.setitem(SYSTEMS, "bands", SYSTEMS["bands"])
    register("bands", OnWaveforms(Renamed()))
    with pytest.raises(InputError, match="Renamed does not fit its variables"):
        run.detector().scores(voice(900).T[None])


def test_a_method_that_needs_another_part_is_refused(home, tmp_path):
    with pytest.raises(InputError, match="tsb needs a beamformer"):
        cljax.sweep("run", tmp_path, manifests=home / "manifest.csv", model="bands", method="tsb")


@pytest.mark.slow
def test_only_the_user_causes_an_import(run, home):
    def score(*first):
        command = [sys.executable, "-m", "cljax", *first, "score", run.folder, "clip.wav"]
        return subprocess.run(command, cwd=home, capture_output=True, text=True)

    soundfile.write(home / "clip.wav", voice(900), 16_000)
    (home / "my_models.imported").unlink()
    refused = score()
    assert refused.returncode == 2 and "--plugin" in refused.stderr
    assert not (home / "my_models.imported").exists()
    assert score("--plugin", "my_models.py").stdout.startswith("id,path,score")


def test_an_installed_packages_entry_point_is_loaded(tmp_path, monkeypatch):
    (tmp_path / "shipped_plugin.py").write_text("")
    (tmp_path / "shipped-1.dist-info").mkdir()
    (tmp_path / "shipped-1.dist-info" / "METADATA").write_text("Name: shipped\nVersion: 1\n")
    points = "[cljax.plugins]\nshipped = shipped_plugin\n"
    (tmp_path / "shipped-1.dist-info" / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_installed", plugins._installed.__wrapped__)
    main(["methods"])
    assert sys.modules.pop("shipped_plugin")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone.py", "does not exist"), ("no.such", "Cannot import"), ("json.py", "is named like")],
)
def test_a_plugin_that_cannot_be_loaded_is_named(name, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "json.py").write_text("")
    with pytest.raises(InputError, match=cause):
        cljax.load_plugins(name)


@pytest.mark.slow
def test_a_file_without_speech_keeps_its_row_and_metrics_counts_it(run, tmp_path, capsys):
    noise = np.random.default_rng(0).normal(0, 0.1, 16_000)
    for name, sound in {"a": voice(900), "b": voice(901, muffled=True), "c": noise}.items():
        soundfile.write(tmp_path / f"{name}.wav", sound, 16_000)
    (tmp_path / "list.csv").write_text("path,label\na.wav,genuine\nb.wav,spoof\nc.wav,spoof\n")
    out = tmp_path / "scores.csv"
    with pytest.raises(SystemExit, match="1"):
        main(["score", str(run.folder), str(tmp_path / "list.csv"), "--out", str(out)])
    assert out.read_text().endswith("c.wav,,,0,1\n")
    main(["metrics", str(out)])
    assert "0 genuine and 1 spoofed trials" in capsys.readouterr().err


class Attending(nn.Module):
    collection: str = "params"

    @nn.compact
    def __call__(self, waveforms, *, train):
        self.variable(self.collection, "unused", lambda: np.zeros(1, "f"))
        frames = waveforms[:, 0].reshape(len(waveforms), 4, -1)[..., :4]
        if train:
            frames += 0.01 * jax.random.normal(self.make_rng("noise"), frames.shape)
        return nn.MultiHeadDotProductAttention(1, name="attention")(frames).mean(1)


@pytest.mark.parametrize(
    ("collection", "cause"),
    [("params", "cannot see the inputs of body/attention"), ("cache", "collection 'cache'")],
)
def test_what_would_be_lost_or_left_unprotected_is_refused(collection, cause, home, tmp_path):
    register("attending", OnWaveforms(Attending(collection)))
    options = {"model": "attending", "method": "gpm(bases=inputs)", "epochs": 1, **BRIEF}
    with pytest.raises(InputError, match=cause):
        cljax.sweep("run", tmp_path, manifests=home / "manifest.csv", **options)
