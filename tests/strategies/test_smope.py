import jax
import numpy as np
import optax
import pytest
from prompt_checks import prompts_at, task_for, two_tasks
from tiny_backbones import tiny_config

from cljax.errors import InputError
from cljax.models.output import Output
from cljax.presets.rami import PUBLISHED_METHODS
from cljax.strategies.smope import Choice, SMoPE

METHOD = SMoPE()


@pytest.fixture(scope="module")
def tasks():
    return two_tasks(METHOD)


def with_counts(state, counts):
    return state._replace(running={"expert_counts": np.asarray(counts, np.int32)})


def made_up_choice():
    """Scores `[layer, batch, head, expert]` whose five lowest were chosen."""
    scores = np.random.default_rng(1).normal(size=(2, 3, 2, 25)).astype("f")
    chosen = np.float32(scores.argsort(-1).argsort(-1) < 5)
    return scores, chosen, Output(None, {}, {"prefix_aux": (Choice(scores, chosen),)})


def test_the_experts_have_307200_parameters_at_the_papers_size():
    assert optax.tree.size(prompts_at(METHOD)) == 307_200
    assert prompts_at(METHOD, tiny_config())["keys"].shape == (2, 2, 25, 8)


@pytest.mark.slow
def test_counts_follow_the_choice_unless_published(tasks):
    state, (scores, chosen, output) = tasks[0][1], made_up_choice()
    unpenalised = (-scores).argsort(-1).argsort(-1) < 5
    for method, added in ((METHOD, chosen), (SMoPE(**PUBLISHED_METHODS["smope"]), unpenalised)):
        counts = jax.jit(method.observe)(state, None, output, None)["expert_counts"]
        np.testing.assert_array_equal(counts, state.running["expert_counts"] + added.sum(1))


@pytest.mark.slow
def test_counts_are_never_reset_and_old_keys_keep_every_bit(tasks):
    (_, first), (start, second) = tasks
    np.testing.assert_array_equal(start.running["expert_counts"], first.running["expert_counts"])
    added = (second.running["expert_counts"] - first.running["expert_counts"]).sum(-1)
    assert set(added.flat) in [{5 * 20 * epochs} for epochs in (1, 2, 3)]
    np.testing.assert_array_equal(second.memory["old_expert_keys"], first.params["prompts"]["keys"])
    assert not np.allclose(second.params["prompts"]["keys"], first.params["prompts"]["keys"])


@pytest.mark.slow
def test_an_expert_is_flagged_for_good_at_the_mean_of_the_used_ones(tasks):
    task = task_for(METHOD, 1)
    state = METHOD.start_task(with_counts(tasks[0][1], [[[0, 0, 2, 4, 6]]]), task)
    assert state.memory["expert_flags"].tolist() == [[[False, False, False, True, True]]]
    state = METHOD.start_task(with_counts(state, [[[90, 0, 2, 4, 6]]]), task)
    assert state.memory["expert_flags"].tolist() == [[[True, False, False, True, True]]]


def test_more_active_experts_than_there_are_is_refused():
    with pytest.raises(InputError, match="active must be at most 3, not 5"):
        SMoPE(experts=3)
