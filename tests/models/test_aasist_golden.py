"""The full-size head against values that the authors' program computed."""

from functools import partial

import jax
import numpy as np
import optax
import pytest
from closeness import assert_close
from flax import traverse_util
from safetensors.numpy import load_file

from benchmarks.agreement import variables_from_torch
from cljax.errors import InputError
from cljax.models.aasist import Aasist, is_unused
from cljax.models.compute import Compute
from cljax.weights.aasist import torch_name

QUICK_COMPILE = {"xla_backend_optimization_level": 0}


@pytest.fixture(scope="module")
def weights(shared_data):
    return load_file(shared_data / "golden" / "aasist_weights.safetensors")


@pytest.fixture(scope="module")
def golden(shared_data):
    return load_file(shared_data / "golden" / "aasist_expected.safetensors")


@pytest.fixture(scope="module")
def gradients(golden):
    return {name[5:]: value for name, value in golden.items() if name.startswith("grad/")}


@pytest.fixture(scope="module")
def variables(weights):
    return variables_from_torch(weights)


@pytest.fixture(scope="module", params=["product", "native"])
def head(request):
    return Aasist(compute=Compute(convolution=request.param), dropout=False)


@pytest.fixture(scope="module")
def training_pass(head, variables, golden):
    def loss(params, batch_stats, features):
        output, updated = head.apply(
            {"params": params, "batch_stats": batch_stats},
            features,
            train=True,
            mutable="batch_stats",
        )
        losses = optax.softmax_cross_entropy_with_integer_labels(output.logits, golden["labels"])
        return losses.mean(), (output.logits, updated["batch_stats"])

    run = jax.jit(jax.grad(loss, has_aux=True), compiler_options=QUICK_COMPILE)
    grads, (logits, stats) = run(variables["params"], variables["batch_stats"], golden["features"])
    return {"grads": flat(grads), "logits": logits, "stats": flat(stats)}


@pytest.fixture(scope="module")
def torch_pass(weights, golden):
    torch = pytest.importorskip("torch")
    from benchmarks.baselines.aasist import Aasist as TorchAasist

    # On some processors, PyTorch's own float32 gradients are further off than the tolerance.
    model = TorchAasist(dropout=False).double()
    model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    features = torch.tensor(golden["features"]).double()
    with torch.no_grad():
        results = {"eval_logits": model.eval()(features), "short_logits": model(features[:, :49])}
    logits = model.train()(features)
    torch.nn.functional.cross_entropy(logits, torch.tensor(golden["labels"])).backward()
    grads = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    results |= {"train_logits": logits.detach(), "grads": grads, "state": dict(model.state_dict())}
    return jax.tree.map(torch.Tensor.numpy, results)


def flat(tree):
    return traverse_util.flatten_dict(tree, sep="/")


def assert_same_gradients(found, expected):
    # A bias in front of a batch norm or a softmax has no gradient but for rounding.
    zero = {name for name, grad in expected.items() if np.abs(grad).max() < 1e-12}
    assert_close({n: found[n] for n in zero}, {n: expected[n] for n in zero}, 2e-4, 1e-4)
    found, expected = ({n: x[n] for n in expected.keys() - zero} for x in (found, expected))
    assert_close(found, expected, 2e-3)
    # SELU's slope jumps at zero, so one input that rounds across it moves one value of a bias.
    assert_close(jax.tree.map(without_worst_value, found, expected), expected, 2e-4)


def without_worst_value(found, expected):
    errors = np.abs(found - expected)
    return np.where(errors == errors.max(), expected, found)


def infer(model, variables, features):
    run = jax.jit(partial(model.apply, train=False), compiler_options=QUICK_COMPILE)
    return run(variables, features).logits


def test_inference_logits(head, variables, golden):
    assert_close(infer(head, variables, golden["features"]), golden["eval_logits"], 2e-5)


def test_short_clip_with_a_frame_left_over(variables, golden, torch_pass):
    expected = torch_pass["short_logits"]
    assert_close(infer(Aasist(), variables, golden["features"][:, :49]), expected, 2e-5)


@pytest.mark.slow
def test_training_logits(training_pass, golden):
    assert_close(training_pass["logits"], golden["train_logits"], 5e-5)


@pytest.mark.slow
def test_every_gradient(training_pass, weights, gradients):
    expected = flat(variables_from_torch(weights | gradients)["params"])
    used = [path for path in expected if not is_unused(path)]
    assert sorted(map(torch_name, used)) == sorted(gradients)
    assert_same_gradients(training_pass["grads"], {path: expected[path] for path in used})
    assert not any(training_pass["grads"][path].any() for path in expected if is_unused(path))


def test_pytorch_baseline(torch_pass, golden, gradients):
    for name in ("eval_logits", "train_logits"):
        assert_close(torch_pass[name], golden[name], 5e-5)
    assert torch_pass["grads"].keys() == gradients.keys()
    assert_same_gradients(torch_pass["grads"], gradients)


@pytest.mark.slow
def test_running_statistics_move_as_in_pytorch(training_pass, torch_pass):
    stats = {path: value for path, value in training_pass["stats"].items() if not is_unused(path)}
    assert_close(stats, {path: torch_pass["state"][torch_name(path)] for path in stats}, 2e-5)


def test_each_stored_tensor_is_read_once(variables, weights):
    names = [torch_name(path) for tree in variables.values() for path in flat(tree)]
    assert sorted(names) == sorted(name for name in weights if "num_batches" not in name)


def test_faulty_tensors_are_named_together(weights):
    faulty = weights | {"pos_S": weights["pos_S"].mT, "LL.bias": np.full(128, np.nan)}
    del faulty["master2"]
    with pytest.raises(InputError, match="not the head's tensors") as caught:
        variables_from_torch(faulty)
    for problem in ("master2 is missing", "pos_S has the shape (1, 64, 42)", "LL.bias is not fin"):
        assert problem in str(caught.value)
