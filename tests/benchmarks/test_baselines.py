import dataclasses

import jax
import numpy as np
import pytest

from benchmarks.noise_corpus import write_noise_corpus
from cljax.data.audio import Preprocessing, decode
from cljax.data.remasc import read_remasc
from cljax.models.backbones import XLS_R_300M
from cljax.models.raw_aasist import RawAasist
from cljax.optim import principal_directions
from cljax.weights.raw_aasist import read_raw_aasist


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def batch(torch):
    torch.manual_seed(0)
    return torch.rand(2, 4, 600) - 0.5, torch.tensor([0, 1])


def after_a_task(method, batch):
    from benchmarks.baselines.learner import Learner

    learner = Learner(method)
    learner.finish_task([batch])
    learner.start_task(1, batch[0].new_ones(2))
    return learner


def test_directions_span_what_ours_do(torch):
    from benchmarks.baselines.learner import leading_directions

    samples = np.random.default_rng(0).normal(size=(9, 30)) * 0.5 ** np.arange(9)[:, None]
    theirs = leading_directions(torch.tensor(samples.T)).numpy()
    ours = principal_directions(samples, 0.97)
    assert len(ours) < 9
    np.testing.assert_allclose(theirs @ theirs.T, ours.T @ ours, atol=1e-8)


def test_gpm_removes_the_gradient_that_it_noted(batch):
    norms = {}
    for method in ("naive", "gpm"):
        learner = after_a_task(method, batch)
        learner.step(batch[0].flip(2), batch[1])
        norms[method] = learner.model.fc.weight.grad.flatten()
    basis = learner.bases[-2][:, 0]
    assert abs(norms["gpm"] @ basis) < 1e-4 * norms["gpm"].norm()
    assert abs(norms["naive"] @ basis) > 1e-3 * norms["naive"].norm()


def test_ewc_pulls_towards_its_anchor(batch):
    learner = after_a_task("ewc", batch)
    learner.anchor[-2] += 1e4
    learner.step(*batch)
    pull, fisher = -learner.model.fc.weight.grad, learner.fisher[-2]
    np.testing.assert_allclose(pull / pull.max(), fisher / fisher.max(), atol=1e-3)


def test_tsb_trains_only_the_new_beamformer(batch):
    learner = after_a_task("tsb", batch)
    learner.step(*batch)
    untrained = learner.untrained_beamformer.state_dict()
    unchanged = [
        all(value.equal(untrained[name]) for name, value in beamformer.state_dict().items())
        for beamformer in (*learner.beamformers, learner.model.bm_weights)
    ]
    assert unchanged == [True, False]


def test_procedure_reads_the_same_audio_and_trains_each_prefix_once_a_method(torch, tmp_path):
    from benchmarks.baselines.procedure import Procedure, load_clip

    table = read_remasc(write_noise_corpus(tmp_path / "corpus", 2, 8, 0.1)).table
    assert table["split"].value_counts().to_dict() == {"train": 16, "dev": 4, "test": 4}
    ours = decode(table["path"][0], Preprocessing(samples=600, microphones=4))
    np.testing.assert_allclose(load_clip(table["path"][0], 600), ours, atol=1e-4)
    procedure = Procedure(table, samples=600, epochs=1, device="cpu")
    results = procedure.run(["naive", "tsb"], [("1", "2"), ("1",)], tmp_path / "out")
    assert (procedure.trainings, len(results)) == (4, 8)


def test_raw_aasist_gives_our_logits_and_tuning_changes_none(torch):
    from benchmarks.baselines.aasist import RawAasist as TorchRawAasist
    from benchmarks.baselines.learner import Tuning, aasist_call

    torch.manual_seed(0)
    model, waveforms = TorchRawAasist(), torch.randn(2, 9000) * torch.tensor([[0.1], [1.0]])
    with torch.no_grad():
        model(waveforms)  # This moves the batch norms' statistics.
    tensors = {name: x.numpy().copy() for name, x in model.state_dict().items()}
    sizes, variables = read_raw_aasist(tensors, "the baseline")
    apply = jax.jit(RawAasist(sizes).apply, static_argnames="train")
    ours = apply(variables, waveforms.numpy()[:, None], train=False).logits
    for tuning in (Tuning(), Tuning(channels_last=True)):
        theirs = aasist_call(model.eval(), waveforms, tuning)()
        np.testing.assert_allclose(theirs.flip(1), ours, atol=1e-5)


def test_prompts_as_keys_and_values_give_the_gradients_of_full_tokens(torch):
    pytest.importorskip("transformers")
    from benchmarks.baselines import rfprompt

    sliver = {"layers": 2, "width": 32, "feed_forward_width": 16, "conv_channels": (8,) * 7}
    backbone = rfprompt.random_backbone(dataclasses.replace(XLS_R_300M, **sliver), "cpu", False)
    inputs = rfprompt.frozen_inputs(backbone, torch.randn(2, 4000))
    model = rfprompt.RFPrompt(2, 32)

    def gradient(through):
        torch.manual_seed(0)
        return torch.autograd.grad(model(backbone, through, *inputs, False), model.real)[0]

    full, lean = gradient(rfprompt.with_full_tokens), gradient(rfprompt.with_keys_and_values)
    assert (full - lean).norm() < 1e-2 * full.norm()
