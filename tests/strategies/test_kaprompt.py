from functools import partial

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prompt_checks import (
    batch_for,
    prompts_at,
    softmax,
    task_for,
    two_tasks,
    unit,
)
from tiny_backbones import tiny_config

from cljax.models.output import Output
from cljax.presets.rami import PUBLISHED_METHODS
from cljax.strategies.kaprompt import KAPrompt
from cljax.strategies.prompted import nearest_key, with_prompts

METHOD, PUBLISHED = KAPrompt(), KAPrompt(**PUBLISHED_METHODS["kaprompt"])


@pytest.fixture(scope="module")
def tasks():
    return two_tasks(METHOD)


@pytest.fixture(scope="module")
def third(tasks):
    """A third task, in which the three keys are the queries of the batch's first utterances."""
    state = METHOD.start_task(tasks[1][1], task_for(METHOD, 2))
    *earlier, key = batch_for(METHOD).inputs["summary"][:3] * [[1], [9], [3]]
    own = jax.tree.map(lambda x: x + 1, state.params["prompts"]) | {"key": key.astype("f")}
    return with_prompts(state, own, slot_keys=np.float32(earlier))


def test_four_tasks_hold_258048_parameters_at_the_papers_size():
    own = prompts_at(METHOD)
    assert own["general"].size + 4 * (own["prefix"].size + own["key"].size) == 258_048


@pytest.mark.parametrize(("depth", "general", "task"), [(1, 0, 1), (2, 1, 1), (4, 2, 2), (9, 2, 3)])
def test_the_layers_fit_a_shallow_backbone(depth, general, task):
    own = prompts_at(METHOD, tiny_config(num_hidden_layers=depth))
    assert (len(own.get("general", ())), len(own["prefix"])) == (general, task)


@pytest.mark.slow
def test_finished_slots_and_the_old_head_keep_every_bit(tasks):
    (_, first), (start, second) = tasks
    np.testing.assert_array_equal(second.memory["slot_keys"], [first.params["prompts"]["key"]])
    chex.assert_trees_all_equal(
        second.memory["slot_prefixes"][0], first.params["prompts"]["prefix"]
    )
    chex.assert_trees_all_equal(
        second.memory["aligned_with"], {"params": first.params, "batch_stats": first.batch_stats}
    )
    for name, values in second.params["prompts"].items():
        assert not np.allclose(values, start.params["prompts"][name])


@pytest.mark.parametrize("first_fakes", [0, 1])
@pytest.mark.slow
def test_a_slot_starts_as_the_one_nearest_to_the_fakes(tasks, first_fakes):
    task, state = task_for(METHOD, 2), tasks[1][1]
    fakes = task.read(np.flatnonzero(task.labels))["summary"]
    keys = [fakes.mean(0), 5 * fakes[0]]
    state = with_prompts(state, state.params["prompts"] | {"key": keys[1]}, slot_keys=keys[:1])
    own = KAPrompt(parent_fakes=first_fakes).start_task(state, task).params["prompts"]
    np.testing.assert_array_equal(own["key"], keys[first_fakes])
    np.testing.assert_array_equal(own["prefix"], tasks[first_fakes][1].params["prompts"]["prefix"])


@pytest.mark.parametrize(("method", "classes"), [(METHOD, [1]), (PUBLISHED, [0, 1])])
@pytest.mark.slow
def test_both_losses_follow_their_definitions(tasks, third, method, classes):
    batch, own, old, seen = batch_for(METHOD), third.params["prompts"], tasks[1][1], {}
    logits = np.random.default_rng(0).normal(size=(8, 2))

    def model(state, inputs, step, prefix):
        seen.update(state=state, step=step, prefix=prefix)
        return Output(logits, {}, {}), None

    terms = method.losses(partial(method.forward, model), third, batch, None, None)
    queries = unit(batch.inputs["summary"])
    distances = 1 - queries[np.isin(batch.labels, classes)] @ unit(own["key"])
    assert terms["key_distance"] == pytest.approx(0.5 * distances.mean(), rel=1e-4)
    likelihoods = softmax(logits)[np.arange(8), batch.labels]
    assert terms["alignment"] == pytest.approx(-np.log(likelihoods).mean(), rel=1e-5)
    assert seen["step"] is None
    chex.assert_trees_all_equal(seen["state"][:2], old[:2])
    general, mixed = (segment.params for segment in seen["prefix"])
    np.testing.assert_array_equal(general, old.params["prompts"]["general"])
    for row, nearest in enumerate((queries @ queries[:2].T).argmax(1)):
        earlier = tasks[nearest][1].params["prompts"]["prefix"]
        np.testing.assert_allclose(mixed[:, row], (earlier + own["prefix"]) / 2, rtol=1e-6)


@given(st.integers(0, 999))
def test_the_nearest_key_ignores_the_keys_lengths(seed):
    rng = np.random.default_rng(seed)
    keys = rng.normal(size=(3, 16))
    assert list(nearest_key(keys[::-1], keys * 10 ** rng.uniform(-3, 3, (3, 1)))) == [2, 1, 0]
