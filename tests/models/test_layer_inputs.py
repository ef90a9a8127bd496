import flax.linen as nn
import jax
import numpy as np
import pytest
from tiny_backbones import tiny_config

from cljax.models.aasist import AasistSizes
from cljax.models.compute import Compute
from cljax.models.layer_inputs import apply_watching_inputs
from cljax.models.layers import BatchNorm, Conv, conv_norm
from cljax.models.malrad import MAlrad, MAlradSizes
from cljax.models.output import Output
from cljax.models.own import Classifier
from cljax.models.recurrent import BidirectionalGRU
from cljax.models.speech import SpeechDetector
from cljax.optim.paths import by_path


class Small(nn.Module):
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, x):
        first = Conv(2, 3, (2, 3), row_padding=1, compute=self.compute, name="first")
        second = Conv(3, 4, (2, 3), 0, use_bias=False, compute=self.compute, name="second")
        norm, pixels = BatchNorm(3, name="norm"), x.transpose(2, 3, 0, 1)
        y = conv_norm(pixels, first, norm, jax.nn.tanh, second, train=False)
        return Output(y, {}, {"states": BidirectionalGRU(2, name="gru")(x[:, 0])})


def test_moments_are_those_of_what_each_kernel_multiplies():
    x = np.random.default_rng(0).normal(size=(3, 2, 4, 5)).astype("f")
    variables = jax.jit(Small().init)(jax.random.key(0), x)
    output = jax.jit(lambda: apply_watching_inputs(Small(), variables, x))()
    moments, states = output.intermediates["input_moments"], output.intermediates["states"]

    def products(rows):
        return np.einsum("abi,abj->ij", rows, rows)

    # For y = K^T x, the sum of y y^T is K^T (sum of x x^T) K.
    kernel = variables["params"]["second"]["kernel"].reshape(-1, 4)
    fused = jax.jit(Small().apply)(variables, x).logits[:, :, 0]
    found = kernel.T @ moments["second/kernel"] @ kernel
    np.testing.assert_allclose(found, products(fused), atol=1e-5)
    expected = {
        "gru/forward/input_kernel": x[:, 0],
        "gru/forward/hidden_kernel": states[:-1, :, :2],
        "gru/backward/hidden_kernel": states[1:, :, 2:],
    }
    for path, rows in expected.items():
        np.testing.assert_allclose(moments[path], products(rows), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "inputs", "arguments"),
    [
        (MAlrad(MAlradSizes(256, 8, (4, 8), (8, 8, 8), (8, 4, 2), 8)), np.zeros((2, 2, 512)), {}),
        (
            SpeechDetector(tiny_config("xls-r"), AasistSizes(12, (4, 8), 8, 8, 4)),
            {"encoded": np.zeros((2, 12, 16))},
            {"backbone": None},
        ),
    ],
)
def test_every_kernel_of_both_models_is_watched(model, inputs, arguments):
    def shapes():
        variables = model.init(jax.random.key(0), inputs, train=False, **arguments)
        output = apply_watching_inputs(model, variables, inputs, train=False, **arguments)
        return by_path(variables["params"]), output.intermediates["input_moments"]

    params, moments = jax.eval_shape(shapes)
    expected = {p: x.size // x.shape[-1] for p, x in params.items() if p.endswith("kernel")}
    assert {path: len(moment) for path, moment in moments.items()} == expected


def test_a_linen_convolution_is_watched_through_its_patches():
    class Body(nn.Module):
        @nn.compact
        def __call__(self, x, *, train):
            return nn.Conv(5, [3], strides=2, padding="VALID", name="conv")(x).mean(1)

    model, x = Classifier(Body()), np.random.default_rng(0).normal(size=(2, 9, 2)).astype("f")
    variables = model.init(jax.random.key(0), x, train=False)
    moments = apply_watching_inputs(model, variables, x, train=False).intermediates["input_moments"]
    patches = np.stack([x[0, start : start + 3].ravel() for start in range(0, 7, 2)])
    np.testing.assert_allclose(moments["body/conv/kernel"], patches.T @ patches, atol=1e-5)
