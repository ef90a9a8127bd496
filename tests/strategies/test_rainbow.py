import dataclasses

import chex
import jax
import numpy as np
import optax
import pytest
from prompt_checks import (
    batch_for,
    prompts_at,
    softmax,
    step_in,
    task_for,
    two_tasks,
    unit,
)

from cljax.strategies import combine
from cljax.strategies.ewc import EWC
from cljax.strategies.rainbow import Rainbow

METHOD = Rainbow(length=3, base_epochs=1)
own_prefix = jax.jit(Rainbow.own_prefix)


@pytest.fixture(scope="module")
def tasks():
    return two_tasks(METHOD)


def evolved(state, flag):
    return state._replace(running={"evolved": np.bool_(flag)})


def numpy_evolve(networks, layer, x, y):
    def linear(name, rows):
        return rows @ networks[name]["kernel"][layer] + networks[name]["bias"][layer]

    def norm(rows):
        return (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-5)

    q, k, v = linear("query", y), linear("key", x), linear("value", x)
    a, m = softmax(q @ k.T / 96**0.5) @ v, softmax(q.T @ k / 6**0.5)
    x = norm(x + linear("output", a @ m.T))
    return norm(x + linear("up", np.maximum(linear("down", x), 0)))


def test_the_parameter_counts_are_the_papers():
    own = prompts_at(Rainbow())
    assert 4 * (own["base"].size + own["key"].size) == 1_970_176
    assert optax.tree.size(own["evolution"]) == 12_247_104


@pytest.mark.slow
def test_the_key_reweights_the_rows_of_each_base_that_evolves(tasks):
    state = evolved(tasks[1][1], True)
    own = state.params["prompts"]

    def conditioned(task, layer):
        base = np.float64(tasks[task][1].params["prompts"]["base"][layer])
        return 6 * np.diag(softmax(base @ unit(own["key"]))) @ base

    def term(task, layer):
        return numpy_evolve(
            own["evolution"], layer, conditioned(task, layer), conditioned(1, layer)
        )

    prefix = np.asarray(own_prefix(METHOD, state, None))
    np.testing.assert_allclose(prefix, [term(1, 0), (term(0, 1) + term(1, 1)) / 2], atol=2e-5)


@pytest.mark.slow
def test_the_first_epochs_train_and_score_the_base(tasks):
    state = evolved(tasks[1][1], False)
    base = state.params["prompts"]["base"]
    early, late = (step_in(METHOD, state, epoch) for epoch in (0, 1))
    assert [METHOD.observe(state, None, None, s)["evolved"] for s in (early, late)] == [False, True]
    np.testing.assert_array_equal(own_prefix(METHOD, state, early), base)
    np.testing.assert_array_equal(own_prefix(METHOD, state, None), base)
    whole = own_prefix(METHOD, evolved(state, True), None)
    undropped = own_prefix(dataclasses.replace(METHOD, dropout=0.0), state, late)
    np.testing.assert_allclose(undropped, whole, atol=1e-5)
    assert not np.allclose(own_prefix(METHOD, state, late), whole, atol=1e-3)


@pytest.mark.slow
def test_resting_networks_get_no_decay_and_then_a_first_step_of_adam(tasks):
    task, state = task_for(METHOD), tasks[0][0]
    lane = task.lane(state)
    params = lane.moving(state).params
    gradients = jax.tree.map(np.ones_like, params)
    update = jax.jit(
        lambda adam, epoch: lane.optimiser(state, epoch).update(gradients, adam, params)
    )
    resting, adam = update(jax.jit(lane.optimiser(state, 0).init)(params), 0)
    moving, _ = update(adam, 1)
    path = "prompts/evolution/up/kernel"
    assert not np.any(resting[path]) and np.all(resting["prompts/base"])
    np.testing.assert_allclose(moving[path], -task.schedule.rate(1), rtol=1e-4)
    assert combine([EWC(), METHOD]).first_epoch(path) == 1


@pytest.mark.slow
def test_finished_slots_keep_every_bit(tasks):
    (_, first), (start, second) = tasks
    own = first.params["prompts"]
    slot = {"keys": own["key"], "bases": own["base"], "prefixes": first.memory["settled_prefix"]}
    for name, values in slot.items():
        np.testing.assert_array_equal(second.memory[f"slot_{name}"], [values])
    chex.assert_trees_all_equal(start.params["prompts"]["evolution"], own["evolution"])
    np.testing.assert_array_equal(second.memory["settled_prefix"], own_prefix(METHOD, second, None))
    assert not np.allclose(second.params["prompts"]["base"], start.params["prompts"]["base"])


@pytest.mark.slow
def test_training_turns_each_key_to_its_tasks_fakes(tasks):
    for index, (_, end) in enumerate(tasks):
        task = task_for(METHOD, index)
        fakes = unit(task.read(np.flatnonzero(task.labels))["summary"]).mean(0)
        assert unit(fakes) @ unit(end.params["prompts"]["key"]) > 0.8


@pytest.mark.slow
def test_genuine_speech_does_not_move_the_key(tasks):
    state, batch = tasks[1][1], batch_for(METHOD)
    fakes = batch.inputs["summary"][batch.labels == 1]
    (term,) = METHOD.losses(None, state, batch, None, None).values()
    cosines = unit(fakes) @ unit(state.params["prompts"]["key"])
    assert term == pytest.approx(-0.01 * cosines.mean(), rel=1e-4)
