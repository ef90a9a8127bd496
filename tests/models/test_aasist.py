import re
from collections import Counter
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import traverse_util
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from cljax.errors import InputError
from cljax.models.aasist import Aasist, AasistSizes, is_unused
from cljax.models.compute import Compute
from cljax.models.graph import Pool, selu

TINY = AasistSizes(12, block_widths=(4,), attention_width=4, graph_width=6, branch_width=5)
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def start(model, shape, key):
    return model.init(key, jnp.zeros(shape), train=False)


def abstract_variables(model, shape):
    return jax.eval_shape(partial(start, model, shape), jax.random.key(0))


def flat(tree):
    return traverse_util.flatten_dict(tree, sep="/")


@pytest.mark.parametrize(
    ("frames", "width", "count"), [(201, 1024, 447_242), (206, 768, 128 * 768 + 316_170)]
)
def test_parameter_count(frames, width, count):
    params = flat(abstract_variables(Aasist(), (1, frames, width))["params"])
    assert sum(leaf.size for leaf in params.values()) == count
    assert sum(leaf.size for path, leaf in params.items() if is_unused(path)) == 512
    assert not [path for path in params if re.search(r"[A-Z]|_\d", path)]


def test_initial_values():
    @quick_jit
    def drawn(key):
        params = start(Aasist(), (1, 3, 1024), key)["params"]
        nodes = params["branch1"]["layer1"]["nodes"]
        return (
            params["block4"]["conv2"]["kernel"],
            params["node_maker"]["positions"],
            params["branch1"]["master"],
            jnp.stack([nodes[f"{kind}_vector"] for kind in ("temporal", "cross", "spectral")]),
        )

    kernel, positions, master, vectors = map(np.asarray, drawn(jax.random.key(0)))
    assert np.abs(kernel).max() == pytest.approx((64 * 6) ** -0.5, rel=1e-3)
    assert positions.std() == pytest.approx(1, rel=0.05)
    assert master.std() == pytest.approx(1, rel=0.3)
    assert vectors.std() == pytest.approx((2 / 33) ** 0.5, rel=0.25)


def test_as_many_values_face_each_dropout_rate_as_in_pytorch():
    torch = pytest.importorskip("torch")
    from benchmarks.baselines.aasist import Aasist as TorchAasist

    ours, theirs, shape = Counter(), Counter(), (2, 20, 8)

    def record(method, args, kwargs, context):
        if isinstance(context.module, nn.Dropout) and kwargs.get("deterministic") is False:
            ours[context.module.rate] += args[0].size
        return method(*args, **kwargs)

    with nn.intercept_methods(record):
        jax.eval_shape(partial(Aasist().init, train=True), jax.random.key(0), np.zeros(shape))
    baseline = TorchAasist(shape[2])
    for module in baseline.modules():
        if isinstance(module, torch.nn.Dropout):
            module.register_forward_hook(lambda m, _, y: theirs.update({m.p: y.numel()}))
    baseline(torch.zeros(shape))
    assert ours == theirs
    assert set(ours) == {0.2, 0.3, 0.5}


@pytest.mark.slow
def test_lanes_learn_in_bfloat16_with_dropout_inside_a_loop():
    model, rng = Aasist(TINY, Compute(precision="bfloat16")), np.random.default_rng(0)
    labels = np.arange(32) % 2
    features = (rng.normal(size=(32, 10, 7)) + 2 * labels[:, None, None]).astype(np.float16)
    variables = jax.tree.map(
        lambda leaf: rng.uniform(-0.5, 0.5, leaf.shape).astype(np.float32),
        abstract_variables(model, features.shape),
    )

    def loss(params, key):
        output, _ = model.apply(
            variables | {"params": params},
            features,
            train=True,
            rngs={"dropout": key},
            mutable="batch_stats",
        )
        losses = optax.softmax_cross_entropy_with_integer_labels(output.logits, labels)
        return losses.mean(), (losses.mean(), output, params["output"])

    def step(params, key):
        grads, seen = jax.grad(loss, has_aux=True)(params, key)
        return jax.tree.map(lambda p, g: p - 0.2 * g, params, grads), seen

    train = quick_jit(jax.vmap(lambda keys: jax.lax.scan(step, variables["params"], keys)[1]))
    seen = train(jax.random.split(jax.random.key(0), (2, 80)))
    losses, output, last = jax.tree.map(np.asarray, seen)
    assert (losses[:, -10:].mean(1) < 0.25).all()
    assert (losses[:, 0] > 0.5).all()

    embedding = output.intermediates["embedding"]
    assert output.penalties == {}
    assert output.logits.dtype == embedding.dtype == np.float32
    expected = embedding @ last["kernel"] + last["bias"][:, :, None]
    np.testing.assert_allclose(output.logits, expected, atol=1e-4)
    # The last dropout zeroes half, and the one before it a few more.
    dropped = embedding == 0
    assert 0.5 < dropped.mean() < 0.7
    assert (dropped[0] != dropped[1]).mean() > 0.4


def test_too_few_frames_are_refused():
    with pytest.raises(InputError, match=r"got 2 frames.*longer clips"):
        abstract_variables(Aasist(), (1, 2, 8))


pool = quick_jit(partial(Pool().apply, drop=False))


@settings(max_examples=10)
@given(count=st.sampled_from([1, 7]), seed=st.integers(0, 1000), gain=st.sampled_from([1, 1000]))
def test_pool_keeps_the_best_half_in_order_even_when_scores_saturate(count, seed, gain):
    rng = np.random.default_rng(seed)
    nodes, kernel = rng.normal(size=(2, count, 3)), gain * rng.normal(size=(3, 1))
    kept = pool({"params": {"score": {"kernel": kernel, "bias": np.zeros(1)}}}, nodes)
    for x, found in zip(nodes, np.asarray(kept), strict=True):
        best = x[np.argsort(-(x @ kernel)[:, 0])[: max(count // 2, 1)]]
        np.testing.assert_allclose(found, best * expit(best @ kernel), atol=1e-4)


def test_selu_and_its_slope():
    x = np.array([-200, -5, -1e-3, 1e-3, 3, 200], np.float32)
    found, expected = (quick_jit(jax.vmap(jax.value_and_grad(f)))(x) for f in (selu, nn.selu))
    np.testing.assert_allclose(found, expected, atol=1e-6, rtol=1e-6)
