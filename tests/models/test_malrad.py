import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from closeness import assert_close
from safetensors.numpy import load_file

from cljax.models.compute import Compute
from cljax.models.malrad import MAlrad, MAlradSizes
from cljax.weights.malrad import from_torch_names, read_malrad

LOSS_TERMS = ("cross_entropy", "orthogonality", "sparsity")
QUICK_COMPILE = {"xla_backend_optimization_level": 0}
SMALL = MAlradSizes(64, 8, (4, 8), (8, 8, 8), (4, 2, 2), 8)


@pytest.fixture(scope="module")
def golden(shared_data):
    return load_file(shared_data / "golden" / "malrad_expected.safetensors")


@pytest.fixture(scope="module")
def weights_file(shared_data):
    return shared_data / "golden" / "malrad_weights.safetensors"


def section(golden, prefix):
    return from_torch_names({k.removeprefix(prefix): v for k, v in golden.items() if prefix in k})


def assert_golden_step(golden, logits, terms, gradients, batch_stats, slack=1):
    assert_close(logits, golden["train_logits"], 5e-5 * slack)
    assert_close(terms, {name: golden[name] for name in LOSS_TERMS}, 5e-5 * slack)
    assert_close(batch_stats, section(golden, "after_forward/")["batch_stats"], 5e-5 * slack)
    expected = section(golden, "grad/")["params"]
    # A bias in front of a batch norm has no gradient, so only rounding is left to compare.
    bias = gradients["beamformer"]["conv_in"].pop("bias")
    assert_close(bias, expected["beamformer"]["conv_in"].pop("bias"), 0, floor=0.1)
    # Rounding in the FFT can change which of two near-equal bins is a maximum; that moves 5e-4.
    assert_close(gradients, expected, 1e-3 * slack, floor=1e-5)


def random_variables(model, waveforms):
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), waveforms, train=False))
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda x: rng.uniform(-0.3 if x.ndim > 1 else 0.2, 0.3, x.shape).astype("f"), shapes
    )


def test_parameter_count_is_the_papers():
    params = random_variables(MAlrad(), np.zeros((1, 4, 16000), "f"))["params"]
    assert optax.tree.size(params) == 249_501
    assert optax.tree.size(params["beamformer"]) == 9_416


@pytest.mark.parametrize("form", ["product", "native"])
def test_inference_matches_golden(golden, weights_file, form):
    sizes, _, variables = read_malrad(weights_file)
    apply = jax.jit(MAlrad(sizes, Compute(convolution=form)).apply, static_argnames="train")
    logits = apply(variables, golden["waveforms"], train=False).logits
    assert_close(logits, golden["eval_logits"], 5e-5)


@pytest.mark.parametrize("form", ["product", "native"])
@pytest.mark.slow
def test_training_matches_golden(golden, weights_file, form):
    sizes, _, variables = read_malrad(weights_file)

    def loss(params, waveforms):
        output, changed = MAlrad(sizes, Compute(convolution=form)).apply(
            {**variables, "params": params}, waveforms, train=True, mutable="batch_stats"
        )
        losses = optax.softmax_cross_entropy_with_integer_labels(output.logits, golden["labels"])
        terms = {name: 1e-6 * value for name, value in output.penalties.items()}
        weights = golden["class_weights"][golden["labels"]]
        terms["cross_entropy"] = jnp.average(losses, weights=weights)
        return sum(terms.values()), (output.logits, terms, changed["batch_stats"])

    step = jax.jit(jax.grad(loss, has_aux=True), compiler_options=QUICK_COMPILE)
    gradients, (logits, terms, batch_stats) = step(variables["params"], golden["waveforms"])
    assert_golden_step(golden, logits, terms, gradients, batch_stats)


@pytest.mark.parametrize("channels_last", [False, True])
def test_pytorch_baseline_matches_golden(golden, weights_file, channels_last):
    torch = pytest.importorskip("torch")
    from benchmarks.baselines import malrad as baseline

    model = baseline.MAlrad(channels_last=channels_last)
    state = load_file(weights_file)
    model.load_state_dict({k.removeprefix("model."): torch.tensor(v) for k, v in state.items()})
    spectra = baseline.stft(torch.tensor(golden["waveforms"]))
    assert_close(model.eval()(spectra)[0].detach(), golden["eval_logits"], 5e-5)
    logits, *penalties = model.train()(spectra)
    labels, weights = (torch.tensor(golden[name]) for name in ("labels", "class_weights"))
    terms = [torch.nn.functional.cross_entropy(logits, labels, weights), *penalties]
    sum(terms).backward()
    assert_golden_step(
        golden,
        logits.detach(),
        {name: term.item() for name, term in zip(LOSS_TERMS, terms, strict=True)},
        from_torch_names({k: v.grad.numpy() for k, v in model.named_parameters()})["params"],
        from_torch_names({k: v.numpy() for k, v in model.named_buffers()})["batch_stats"],
        # PyTorch's own float32 rounding is far larger in this layout.
        slack=20 if channels_last else 1,
    )


@pytest.mark.slow
def test_per_utterance_gradients_add_up_to_the_batchs():
    waveforms = np.random.default_rng(1).normal(size=(3, 7, 200)).astype("f")
    waveforms[1] = 0
    variables = random_variables(MAlrad(SMALL), waveforms)

    def gradient(compute, waveforms):
        def score(params):
            chosen = {**variables, "params": params}
            return MAlrad(SMALL, compute).apply(chosen, waveforms, train=False).logits[:, 0].sum()

        return jax.grad(score)(variables["params"])

    gradient = jax.jit(gradient, static_argnums=0, compiler_options=QUICK_COMPILE)
    singles = [gradient(Compute(convolution="product"), waveform[None]) for waveform in waveforms]
    total = jax.tree.map(lambda *parts: sum(map(np.asarray, parts)), *singles)
    assert_close(total, gradient(Compute(convolution="native"), waveforms), 2e-4)
