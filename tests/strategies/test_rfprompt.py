import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prompt_checks import EMPTY
from prompt_checks import task_for as task_for_shape
from toy import learn_in_turn, live_task
from toy_speech import toy_speech

from cljax.models import prompts
from cljax.models.backbones import XLS_R_300M, embed, encode
from cljax.models.backbones.frozen import normalise
from cljax.models.output import Output
from cljax.models.speech import SpeechDetector
from cljax.presets.rami import PUBLISHED_METHODS
from cljax.strategies import Batch, State
from cljax.strategies.rfprompt import RFPrompt, experts

METHOD = RFPrompt(real_tokens=2, fake_tokens=3)


@functools.cache
def task_for(strategy, index=0):
    return live_task(strategy, index, benchmark=toy_speech())


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.fixture(scope="module")
def tasks():
    """The start and end state of three tasks."""
    return [states[:2] for states in learn_in_turn(METHOD, 3, benchmark=toy_speech())]


def injected(strategy, state, step=None):
    """The tokens that reach the model, and the routing. The method is given only audio."""
    inputs, seen = task_for(strategy).read(np.arange(8)), {}

    def model(state, inputs, step, **parts):
        seen.update(parts)
        return Output(None, {}, {}), None

    output, _ = strategy.forward(model, state, inputs, step)
    return np.asarray(seen["tokens"]), output.intermediates["routing"], inputs["query"]


def loss_terms(strategy, state):
    task = task_for(strategy)
    batch = Batch(task.read(np.arange(4)), task.labels[:4], np.ones(4))
    step = task.lane(state).step(0, 0)
    return strategy.losses(
        jax.tree_util.Partial(strategy.forward, task.network), state, batch, None, step
    )


def test_a_task_trains_693002_parameters_at_the_papers_size():
    model = SpeechDetector(XLS_R_300M)
    inputs = {"encoded": jnp.zeros((1, 201, 1024))}
    head = jax.eval_shape(lambda: model.init(jax.random.key(0), inputs, train=False, backbone=None))
    task = task_for(RFPrompt())
    task = dataclasses.replace(task, network=dataclasses.replace(task.network, module=model))
    state = RFPrompt().start_task(State(head["params"], {}, {}, {}, {}), task)
    assert sum(x.size for x in jax.tree.leaves(state.params)) == 693_002


def test_the_signatures_of_independent_starts_are_nearly_orthogonal():
    def signature(index):
        task = dataclasses.replace(task_for_shape(METHOD, config=XLS_R_300M), seed=index)
        return unit(np.asarray(experts(METHOD.start_task(EMPTY, task))).mean((0, 1, 2)))

    assert abs(signature(0) @ signature(1)) < 0.15


@pytest.mark.slow
def test_old_experts_and_bases_keep_every_bit(tasks):
    finished = [np.asarray(experts(end)[-1]) for _, end in tasks]
    last = tasks[2][1]
    np.testing.assert_array_equal(last.memory["experts"], finished[:2])
    np.testing.assert_array_equal(
        last.memory["bases"], [start.memory["bases"][-1] for start, _ in tasks]
    )
    for start, end in tasks:
        assert not np.allclose(experts(start)[-1], experts(end)[-1])


@pytest.mark.slow
def test_an_expert_starts_from_the_nearest_one_with_a_small_orthogonal_residual(tasks):
    start, task = tasks[2][0], task_for(METHOD, 2)
    earlier, residual = start.memory["experts"], start.params["prompts"]["residual"]
    query = task.read(np.flatnonzero(task.labels))["query"].mean(0)
    base = earlier[np.argmax(unit(earlier.mean((1, 2))) @ query)]
    np.testing.assert_array_equal(start.memory["bases"][-1], base)
    lengths = [np.linalg.norm(x, axis=-1) for x in (residual, base)]
    np.testing.assert_allclose(lengths[0], 0.1 * lengths[1], rtol=1e-5)
    np.testing.assert_allclose(np.einsum("ltw,elsw->elts", residual, earlier), 0, atol=1e-6)
    assert max(loss_terms(METHOD, start).values()) < 1e-6


@pytest.mark.slow
def test_the_token_count_is_fixed_and_routing_follows_the_query(tasks):
    for _, state in tasks:
        tokens, routing, query = injected(METHOD, state)
        bank = np.asarray(experts(state))
        merit = np.exp(query @ unit(bank.mean((1, 2))).T / 0.1)
        weights = merit / merit.sum(1, keepdims=True)
        assert tokens.shape == (2, 8, 2 + 3, 16)
        np.testing.assert_allclose(routing, weights, atol=1e-5)
        np.testing.assert_array_equal(tokens[:, 0, :2], state.params["prompts"]["real"])
        np.testing.assert_allclose(tokens[:, 1, 2:], np.tensordot(weights[1], bank, 1), atol=1e-5)
    np.testing.assert_allclose(
        injected(dataclasses.replace(METHOD, routing="uniform"), state)[1], 1 / 3
    )


@pytest.mark.slow
def test_training_drops_a_tenth_of_the_tokens_entries(tasks):
    state = tasks[0][1]
    dropped, whole = (
        injected(METHOD, state, s)[0] for s in (task_for(METHOD).lane(state).step(0, 0), None)
    )
    assert 0.07 < (dropped == 0).mean() < 0.13
    np.testing.assert_allclose(dropped[dropped != 0], whole[dropped != 0] / 0.9, rtol=1e-5)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.slow
def test_both_losses_follow_their_definitions(tasks, layers):
    state = tasks[2][1]
    *old, new = np.asarray(experts(state), np.float64) - state.memory["bases"]
    q, o = np.linalg.qr(new.mT).Q, np.linalg.qr(np.concatenate(old, axis=1).mT).Q
    cosines = (
        unit(state.params["prompts"]["real"]) * unit(tasks[1][1].params["prompts"]["real"])
    ).sum(-1)
    terms = loss_terms(dataclasses.replace(METHOD, real_layers=layers, orth_layers=layers), state)
    assert terms["expert_overlap"] == pytest.approx(
        0.1 * np.mean((q.mT @ o)[:layers] ** 2), rel=1e-3
    )
    assert terms["real_drift"] == pytest.approx(np.mean(1 - cosines[:layers]), rel=1e-3)


@pytest.mark.slow
def test_distillation_moves_only_the_real_prompt(tasks):
    strategy = dataclasses.replace(METHOD, hold_real_by="distillation", distil_without_dropout=True)
    task_for(strategy)  # Made here, since it cannot be made under jit.
    drift = jax.jit(
        jax.value_and_grad(
            lambda params, state: loss_terms(strategy, state._replace(params=params))["real_drift"]
        )
    )
    (at_start, _), (at_end, gradients) = (drift(state.params, state) for state in tasks[1])
    assert abs(at_start) < 1e-6 < at_end and np.any(gradients["prompts"].pop("real"))
    assert optax.tree.norm(gradients) == 0


@pytest.mark.parametrize("decay_inherited", [False, True])
def test_weight_decay_sees_the_inherited_part_only_if_asked(decay_inherited):
    strategy = dataclasses.replace(METHOD, decay_inherited=decay_inherited, real_tokens=0)
    state = task_for(strategy).untrained
    for index in range(2):
        state = strategy.start_task(state, task_for(strategy, index))
    (trained,) = state.params["prompts"].values()
    expected = experts(state)[-1] - (not decay_inherited) * state.memory["bases"][-1]
    chex.assert_trees_all_close(trained, expected, atol=1e-6)


@pytest.mark.slow
def test_the_published_recipe_moves_wavlms_norm_ahead_of_the_layers():
    benchmark, strategy = toy_speech("wavlm-large"), RFPrompt(**PUBLISHED_METHODS["rfprompt"])
    task, (config, weights) = (
        live_task(strategy, benchmark=benchmark),
        (benchmark.system.backbone.config, benchmark.system.backbone.weights),
    )
    state, inputs = strategy.start_task(task.untrained, task), task.read(np.arange(2))
    output, _ = strategy.forward(task.network, state, inputs, None)
    tokens = np.concatenate([state.params["prompts"][part] for part in ("real", "expert")], 1)
    hidden = embed(config, weights, benchmark.system.arrays["features"][:2])
    hidden = normalise(weights["norm"], hidden, config.norm_epsilon)
    encoded = encode(config, weights, hidden, tokens=tokens[:, None], final_norm=False).hidden
    expected, _ = task.network(state, {"encoded": encoded}, None)
    np.testing.assert_allclose(output.logits, expected.logits, atol=1e-5)


@given(st.integers(0, 4), st.sampled_from([1e-8, 1e-3, 1.0, 100.0]), st.integers(0, 99))
def test_the_orthogonality_gradient_is_finite_at_any_rank(rank, scale, seed):
    rng = np.random.default_rng(seed)
    rows = scale * rng.normal(size=(2, 5, rank)) @ rng.normal(size=(2, rank, 32))
    basis = prompts.row_space(rng.normal(size=(2, 10, 32)))
    value, gradient = OVERLAP(rows.astype("f"), basis.astype("f"))
    assert np.isfinite(gradient).all() and -1e-3 <= value <= 0.11


OVERLAP = jax.jit(jax.value_and_grad(lambda rows, basis: prompts.overlap(rows, basis).mean()))
