"""The fast layers against `lax.conv` and batch norm as textbooks give it, in float64."""

from dataclasses import replace
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from closeness import assert_close
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

from cljax.models import compute, winograd
from cljax.models.compute import Compute
from cljax.models.convolution import to_pixels, to_planes
from cljax.models.crnn import PoolingBlock
from cljax.models.layers import BatchNorm, Conv, conv_norm, conv_norm_planes, elu
from cljax.models.pooling import max_pool
from cljax.models.tiles import Tiling

quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def plain_conv(x, params, row_padding=None):
    rows, columns = params["kernel"].shape[:2]
    padding = [(rows // 2 if row_padding is None else row_padding,) * 2, (columns // 2,) * 2]
    layout = ("NCHW", "HWIO", "NCHW")
    y = lax.conv_general_dilated(x, params["kernel"], (1, 1), padding, dimension_numbers=layout)
    return y + params["bias"][:, None, None]


def plain_norm(y, variables, train):
    params, stats = variables["params"]["norm"], variables["batch_stats"]["norm"]
    mean, variance = stats["mean"], stats["var"]
    if train:
        mean, variance = y.mean((0, 2, 3)), y.var((0, 2, 3))
        unbiased = y.var((0, 2, 3), ddof=1)
        stats = {
            "mean": 0.9 * stats["mean"] + 0.1 * mean,
            "var": 0.9 * stats["var"] + unbiased / 10,
        }
    standard = (jnp.moveaxis(y, 1, 3) - mean) / jnp.sqrt(variance + 1e-5)
    z = jnp.moveaxis(standard * params["scale"] + params["bias"], 3, 1)
    return z, {"batch_stats": {"norm": stats}}


class Sandwich(nn.Module):
    """Two convolutions round a norm, as a stage on `planes` or `pixels`, or as `layers`."""

    channels: tuple[int, int, int] = (2, 8, 2)
    taps: tuple[int, int] = (3, 3)
    paddings: tuple[int | None, int | None] = (None, None)
    compute: Compute = Compute()
    way: str = "planes"

    @nn.compact
    def __call__(self, x, train):
        inputs, width, outputs = self.channels
        first = Conv(inputs, width, self.taps, self.paddings[0], compute=self.compute, name="conv")
        last = Conv(width, outputs, self.taps, self.paddings[1], compute=self.compute, name="last")
        norm = BatchNorm(width, name="norm")
        x = x.transpose(2, 3, 0, 1)
        if self.way == "planes":
            y = to_pixels(conv_norm_planes(to_planes(x), first, norm, elu, last, train=train))
        elif self.way == "pixels":
            y = conv_norm(x, first, norm, elu, last, train=train)
        else:
            y = last(elu(norm(first(x), train=train)))
        return y.transpose(2, 3, 0, 1)


class Pooling(nn.Module):
    width: int
    bins: int
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, x, train):
        block = PoolingBlock(self.width, self.bins, self.compute)
        nn.share_scope(self, block)
        return block(x.transpose(1, 2, 0, 3), train=train).transpose(2, 0, 1, 3)


def plain(module, variables, x, train):
    params = variables["params"]
    if isinstance(module, Sandwich):
        z, changed = plain_norm(plain_conv(x, params["conv"], module.paddings[0]), variables, train)
        return plain_conv(jax.nn.elu(z), params["last"], module.paddings[1]), changed
    z, changed = plain_norm(plain_conv(x, params["conv"]), variables, train)
    window = (1, 1, module.bins, 1)
    highest = lax.reduce_window(jax.nn.elu(z), -jnp.inf, lax.max, window, window, "VALID")
    total = lax.reduce_window(jax.nn.elu(z), 0.0, lax.add, window, window, "VALID")
    return highest + total / module.bins, changed


def fast(module, variables, x, train):
    return module.apply(variables, x, train=train, mutable=["batch_stats"])


def with_gradients(forward, module, train):
    def loss(params, x, batch_stats):
        y, changed = forward(module, {"params": params, "batch_stats": batch_stats}, x, train)
        return (y * np.sin(np.arange(y.size)).reshape(y.shape)).sum(), (y, changed)

    gradient = jax.grad(loss, (0, 1), has_aux=True)
    return lambda variables, x: gradient(variables["params"], x, variables["batch_stats"])


def reference(module, variables, x, train=True):
    with jax.enable_x64():
        arguments = jax.tree.map(lambda a: np.asarray(a, np.float64), (variables, x))
        return jax.device_get(quick_jit(with_gradients(plain, module, train))(*arguments))


def example(module, shape, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=shape).astype("f")
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), x, train=False))
    variables = jax.tree.map(
        lambda a: rng.uniform(-1 if a.ndim > 1 else 0.5, 1, a.shape).astype("f"), shapes
    )
    return variables, x


def check(module, variables, x, train=True, tolerance=2e-5, floor=2e-4):
    found = quick_jit(with_gradients(fast, module, train))(variables, x)
    assert_close(found, reference(module, variables, x, train), tolerance, floor)


CASES = {
    "odd batch": (Sandwich(), (3, 2, 7, 5)),
    "one utterance": (Sandwich(), (1, 2, 6, 4)),
    "seven microphones": (Sandwich((14, 8, 14)), (4, 14, 5, 3)),
    "one frame": (Sandwich(), (2, 2, 5, 1)),
    "even kernel": (Sandwich((4, 4, 4), (2, 3), (1, 0)), (4, 4, 5, 6)),
    "pointwise": (Sandwich((3, 8, 3), (1, 1)), (2, 3, 4, 4)),
    "separate layers": (Sandwich(way="layers"), (3, 2, 7, 5)),
    "separate even kernels": (Sandwich((4, 6, 3), (2, 3), (1, 0), way="layers"), (2, 4, 5, 6)),
    "separate pointwise": (Sandwich((3, 8, 3), (1, 1), way="layers"), (2, 3, 4, 4)),
    "residual": (Sandwich((3, 6, 5), (2, 3), (1, 0), way="pixels"), (2, 3, 7, 10)),
    "residual within a cell": (Sandwich((1, 4, 4), (2, 3), (1, 0), way="pixels"), (3, 1, 1, 2)),
    "recompute": (Sandwich(compute=Compute(recompute=True)), (3, 2, 7, 5)),
    "pooling with a remainder": (Pooling(12, 4), (3, 3, 9, 5)),
    "pooling single bins": (Pooling(6, 1), (4, 5, 3, 3)),
    "ten outputs": (Sandwich((3, 8, 10), (1, 1)), (2, 3, 4, 4)),
}


@pytest.fixture(params=["product", "native"])
def cases(request):
    """`CASES` with one form of convolution."""
    return {
        name: (replace(module, compute=replace(module.compute, convolution=request.param)), shape)
        for name, (module, shape) in CASES.items()
    }


@pytest.mark.parametrize("case", CASES)
def test_training_matches_the_textbook(cases, case):
    module, shape = cases[case]
    check(module, *example(module, shape))


@pytest.mark.parametrize(
    "case", ["pointwise", "even kernel", "residual", "pooling with a remainder"]
)
def test_inference_matches_the_textbook(cases, case):
    module, shape = cases[case]
    check(module, *example(module, shape), train=False)


@pytest.mark.parametrize("cells", [1, 2, 6])
def test_a_kernels_cotangent_is_the_same_in_tiles_of_any_size(monkeypatch, cells):
    module, shape = CASES["residual"]
    monkeypatch.setattr(winograd, "TILE_BYTES", cells * 4 * 24 * shape[0] * 6)
    check(module, *example(module, shape))


@given(st.integers(1, 4), st.integers(0, 1), st.integers(0, 99))
def test_max_pooling_sends_the_gradient_to_the_first_highest(size, axis, seed):
    x = np.random.default_rng(seed).integers(0, 3, (7, 7)).astype("f")
    window = (size, 1) if axis == 0 else (1, size)
    pools = (
        lambda x: max_pool(x, size, axis),
        lambda x: lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID"),
    )
    (found, pull_back), (expected, pull_back_expected) = (jax.vjp(pool, x) for pool in pools)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(pull_back(found + 1)[0], pull_back_expected(found + 1)[0])


@pytest.fixture(params=["product in tiles of a row", "product in one tile", "native"])
def form(request, monkeypatch):
    monkeypatch.setattr(compute, "on_cpu", lambda: "row" in request.param)
    monkeypatch.setattr(compute, "CPU_TILE_BYTES", 1)
    return request.param.split()[0]


@pytest.mark.parametrize("shared_input", [False, True])
def test_lanes_under_vmap_are_independent(form, shared_input):
    module, shape = Sandwich(compute=Compute(convolution=form)), (3, 2, 7, 5)
    lanes = [example(module, shape, seed) for seed in range(2)]
    variables, x = jax.tree.map(lambda *parts: np.stack(parts), *lanes)
    mapped = jax.vmap(with_gradients(fast, module, True), (0, None if shared_input else 0))
    found = quick_jit(mapped)(variables, x[1] if shared_input else x)
    second = jax.tree.map(lambda a: np.asarray(a)[1], found)
    assert_close(second, reference(module, *lanes[1]), 2e-5, 2e-4)


def test_each_utterance_of_each_lane_has_its_own_gradient():
    module = Sandwich(compute=Compute(convolution="native"))
    lanes = [example(module, (3, 2, 7, 5), seed) for seed in range(2)]
    variables, x = jax.tree.map(lambda *parts: np.stack(parts), *lanes)
    of_utterances = jax.vmap(with_gradients(fast, module, False), (None, 0))
    found = quick_jit(jax.vmap(of_utterances))(variables, x[:, :, None])
    expected = reference(module, lanes[1][0], x[1, 2:], train=False)
    assert_close(jax.tree.map(lambda a: np.asarray(a)[1, 2], found), expected, 2e-5, 2e-4)


@pytest.mark.parametrize("case", ["odd batch", "pointwise", "pooling single bins"])
def test_bfloat16_only_rounds(form, case, monkeypatch):
    # Outside a loop, the CPU lacks some of the bfloat16 products that accelerators have.
    if Compute().tile_limit() is None:
        rounded = Compute.operand
        monkeypatch.setattr(Compute, "operand", lambda *a: rounded(*a).astype(jnp.float32))
    module, shape = CASES[case]
    module = replace(module, compute=Compute("bfloat16", form))
    variables, x = example(module, shape)
    found = quick_jit(with_gradients(fast, module, True))(variables, x)
    gradients, (_, statistics) = found
    assert {leaf.dtype for leaf in jax.tree.leaves((gradients, statistics))} == {np.dtype("f")}
    assert_close(found, reference(module, variables, x), 3e-2, 1e-4)


def test_tied_maxima_count_once(cases):
    module, shape = cases["pooling with a remainder"]
    variables, x = example(module, shape)
    arguments = variables, np.zeros_like(x)
    (found, _), _ = quick_jit(with_gradients(fast, module, False))(*arguments)
    (expected, _), _ = reference(module, *arguments, train=False)
    assert_close(found, expected, 2e-5)


@pytest.mark.parametrize(("offset", "spread"), [(0, 0), (-13.8, 0), (100, 1)])
def test_statistics_survive_silence_and_offsets(cases, offset, spread):
    # A pointwise kernel meets no zero padding, which would itself add variance.
    module = replace(cases["odd batch"][0], taps=(1, 1))
    variables, x = example(module, (4, 2, 65, 32))
    variables["batch_stats"]["norm"]["var"] *= 0
    x = offset + spread * x
    _, found = quick_jit(fast, static_argnums=(0, 3))(module, variables, x, True)
    _, (_, expected) = reference(module, variables, x)
    assert_close(found, expected, 1e-4, 1e-9)


@given(st.integers(0, 2**32 - 1))
def test_rounding_by_hand_is_bfloat16s(seed):
    bits = np.random.default_rng(seed).integers(0, 0x7F80_0000, 64, dtype=np.uint32)
    bits[:16] = bits[:16] & 0xFFFF_0000 | 0x8000  # exactly halfway
    x = np.concatenate([bits.view("f"), -bits.view("f"), np.array([np.inf, np.nan], "f")])
    rounded = np.asarray(Compute("bfloat16").operand(jnp.asarray(x)))
    np.testing.assert_array_equal(rounded.astype("f"), x.astype(jnp.bfloat16).astype("f"))


@given(st.integers(1, 600), st.integers(1, 50), st.integers(1, 5000), st.integers(1, 8))
def test_tiles_cover_the_rows_within_the_limit(height, row_bytes, limit, group):
    tiling = Tiling.fit(height, row_bytes, limit, group)
    assert tiling.rows * tiling.count >= height
    assert tiling.rows % group == 0
    assert tiling.rows * row_bytes <= limit or tiling.rows == group
