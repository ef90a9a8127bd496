import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backbone_reference import normal, relative_error
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_backbones import tiny_config

from cljax.errors import InputError
from cljax.models.backbones import (
    XLS_R_300M,
    Prefix,
    PrefixSegment,
    attention,
    cast_weights,
    encode,
    front_end,
    random_backbone,
)
from cljax.models.backbones.layout import tensor_shapes

HIDDEN = normal(0, 2, 7, 16)
TOKENS = normal(1, 2, 2, 3, 16)


@functools.cache
def tiny(family="xls-r", **changes):
    backbone = random_backbone(tiny_config(family, **changes), jax.random.key(0))
    return backbone.config, backbone.weights


def token_gradient(config, **options):
    def loss(tokens, weights):
        return (encode(config, weights, HIDDEN, tokens=tokens, **options).hidden * HIDDEN).sum()

    return jax.grad(loss)


def test_prefix_of_projected_tokens_equals_those_tokens():
    config, weights = tiny("wav2vec2")
    key, value = (weights["layers"]["attention"][name] for name in ("key", "value"))
    rows = np.concatenate(
        [
            TOKENS @ np.array(p["kernel"]).mT[:, None] + p["bias"][:, None, None]
            for p in (key, value)
        ],
        2,
    )
    expected = encode(config, weights, HIDDEN, tokens=TOKENS).hidden
    segments = [PrefixSegment(0, rows[:1]), PrefixSegment(1, rows[1:])]
    assert relative_error(encode(config, weights, HIDDEN, prefix=segments).hidden, expected) < 1e-5


@pytest.mark.parametrize("family", ["xls-r", "wavlm", "w2v-bert"])
def test_prefix_logits_act_like_keys_and_only_in_their_layers(family):
    config, weights = tiny(family)
    values = normal(2, 1, 4, 16)

    @jax.jit
    def run(logit):
        def choose(values, queries):
            return Prefix(values, logits=jnp.full((2, 4), logit), aux=queries.mean(1))

        return encode(config, weights, HIDDEN, prefix=[PrefixSegment(1, values, choose)])

    zero_keys = [PrefixSegment(1, np.concatenate([0 * values, values], 1))]
    both = jax.jit(lambda: [encode(config, weights, HIDDEN, prefix=p) for p in (None, zero_keys)])
    (plain, keyed), prefixed = both(), run(0.0)
    assert relative_error(prefixed.hidden, keyed.hidden) < 1e-5
    assert relative_error(run(-1e9).hidden, plain.hidden) < 1e-5
    assert relative_error(prefixed.layer_means[0], plain.layer_means[0]) < 1e-5
    assert relative_error(prefixed.layer_means[1], plain.layer_means[1]) > 1e-2
    assert [aux.shape for aux in prefixed.aux] == [(1, 2, 2, 8)]


def test_gradient_through_a_prefix_chosen_from_queries_matches_finite_differences():
    config, weights = tiny()

    def choose(rows, queries):
        logits = jnp.einsum("bhd,nhd->bhn", queries.mean(1), rows.reshape(-1, 2, 8))
        return Prefix(rows, logits=logits, aux=jnp.sin(logits))

    @jax.jit
    @jax.value_and_grad
    def loss(rows):
        encoded = encode(config, weights, HIDDEN, prefix=[PrefixSegment(0, rows, choose)])
        return (encoded.hidden * HIDDEN).sum() + encoded.aux[0].sum()

    rows = 0.3 * normal(3, 2, 4, 16)
    # Along the gradient, the difference stands well clear of the loss's rounding.
    step = 1e-2 * loss(rows)[1] / np.linalg.norm(loss(rows)[1])
    difference = (loss(rows + step)[0] - loss(rows - step)[0]) / 2
    assert (loss(rows)[1] * step).sum() == pytest.approx(float(difference), rel=1e-2)


@pytest.mark.slow
def test_lanes_recomputation_and_bfloat16_agree_with_the_plain_gradient():
    config, weights = tiny()
    plain = jax.jit(token_gradient(config))
    lanes = np.stack([TOKENS, -TOKENS])
    expected = np.stack([plain(tokens, weights) for tokens in lanes])
    mapped = jax.jit(jax.vmap(token_gradient(config, remat=True), (0, None)))
    assert relative_error(mapped(lanes, weights), expected) < 1e-5
    assert (
        1e-4 < relative_error(plain(TOKENS, cast_weights(weights, "bfloat16")), expected[0]) < 0.05
    )


@pytest.mark.parametrize("family", ["xls-r", "wav2vec2", "wavlm", "w2v-bert"])
@pytest.mark.slow
def test_an_accelerators_16_bit_activations_change_the_gradient_little(monkeypatch, family):
    config, weights = tiny(family)
    expected = jax.jit(token_gradient(config))(TOKENS, weights)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    found = jax.jit(token_gradient(config))(TOKENS, cast_weights(weights, "bfloat16"))
    assert 1e-4 < relative_error(found, expected) < 0.05


@pytest.mark.parametrize("prefix", [None, [PrefixSegment(0, normal(2, 2, 4, 16))]])
@pytest.mark.slow
def test_fused_attention_gets_the_same_problem(monkeypatch, prefix):
    config, weights = tiny()
    tokens, asked, stock = TOKENS[:, :, :2], [], jax.nn.dot_product_attention
    expected = jax.jit(token_gradient(config, prefix=prefix))(tokens, weights)

    def in_place_of_cudnn(*arrays, implementation, **lengths):
        asked.append(implementation)
        return stock(*arrays, **lengths)

    monkeypatch.setattr(attention, "cudnn_supports", lambda *_: True)
    monkeypatch.setattr(jax.nn, "dot_product_attention", in_place_of_cudnn)
    found = jax.jit(token_gradient(config, prefix=prefix))(tokens, weights)
    assert relative_error(found, expected) < 1e-5
    assert set(asked) == {"cudnn"}


def test_fused_attention_meets_the_shape_and_mapping_rules_of_cudnn(monkeypatch):
    config, weights = tiny()
    monkeypatch.setattr(attention, "cudnn_supports", lambda *_: True)
    version_check = "jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version"
    monkeypatch.setattr(version_check, lambda: 91_200)
    lanes = np.stack([TOKENS[:, :, :2]] * 3)
    gradient = jax.vmap(token_gradient(config, dtype="bfloat16"), (0, None))
    assert "dot_product_attention_bwd" in str(jax.make_jaxpr(gradient)(lanes, weights))


def test_attention_that_goes_to_cudnn_can_be_exported_for_any_platform(monkeypatch):
    config, weights = tiny(hidden_size=32, num_attention_heads=2)
    hidden = np.random.default_rng(0).normal(size=(2, 5, 32)).astype("f")

    def run(hidden):
        return encode(config, weights, hidden, dtype="bfloat16").hidden

    expected, program = jax.jit(lambda hidden: run(hidden))(hidden), jax.jit(run)
    monkeypatch.setattr(attention, "_on_recent_nvidia_gpu", lambda: True)
    version_check = "jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version"
    monkeypatch.setattr(version_check, lambda: 91_200)
    assert "dot_product_attention_fwd" in str(program.trace(hidden).jaxpr)
    with attention.portable_attention():
        exported = jax.export.export(program, platforms=("cpu", "cuda", "tpu"))(hidden)
    assert relative_error(exported.call(hidden), expected) < 0.01


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.slow
def test_backward_pass_keeps_no_copy_of_the_weights(dtype):
    config, weights = tiny(num_hidden_layers=16, hidden_size=256, intermediate_size=512)
    weights = cast_weights(weights, dtype)

    def loss(rows, weights):
        hidden = jnp.ones((1, 2, 256))
        return encode(config, weights, hidden, prefix=[PrefixSegment(1, rows)]).hidden.std()

    compiled = jax.jit(jax.grad(loss)).lower(np.ones((14, 2, 256), "f"), weights).compile()
    weight_bytes = sum(array.nbytes for array in jax.tree.leaves(weights["layers"]))
    assert compiled.memory_analysis().temp_size_in_bytes < weight_bytes / 3


@settings(max_examples=12)
@given(samples=st.integers(0, 70_000), family=st.sampled_from(["xls-r", "w2v-bert"]))
def test_frame_count_is_known_in_advance(samples, family):
    config, weights = tiny(family)
    clips = jax.ShapeDtypeStruct((1, samples), "float32")
    if config.frames(samples) == 0:
        with pytest.raises(InputError, match="longer clips"):
            jax.eval_shape(lambda x: front_end(config, weights, x), clips)
    else:
        features = jax.eval_shape(lambda x: front_end(config, weights, x), clips)
        assert features.shape == (1, config.frames(samples), 16)


def test_xls_r_has_its_nominal_size():
    assert XLS_R_300M.frames(64_600) == 201
    assert sum(map(np.prod, tensor_shapes(XLS_R_300M).values())) // 10**6 == 315


def test_prefix_past_the_last_layer_is_refused():
    with pytest.raises(InputError, match="deeper backbone"):
        encode(*tiny(), HIDDEN, prefix=[PrefixSegment(0, np.ones((6, 2, 16)))])
