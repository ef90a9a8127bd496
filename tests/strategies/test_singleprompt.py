import numpy as np
import pytest
from prompt_checks import prompts_at, two_tasks
from tiny_backbones import tiny_config

from cljax.errors import InputError
from cljax.strategies.singleprompt import SinglePrompt

METHOD = SinglePrompt()


@pytest.fixture(scope="module")
def tasks():
    return two_tasks(METHOD)


def test_the_prefix_has_245760_small_parameters_at_the_papers_size():
    prefix = prompts_at(METHOD)["prefix"]
    assert prefix.size == 245_760 and 0.0199 < np.abs(prefix).max() <= 0.02
    assert len(prompts_at(SinglePrompt(layers=24), tiny_config())["prefix"]) == 2


def test_one_prefix_passes_from_task_to_task_and_trains_in_each(tasks):
    a, b, c, d = (state.params["prompts"]["prefix"] for states in tasks for state in states)
    np.testing.assert_array_equal(b, c)
    assert (a != b).all() and (c != d).all()


@pytest.mark.parametrize("length", [0, 10**9])
def test_an_empty_or_enormous_prefix_is_refused(length):
    with pytest.raises(InputError, match=r"length must be (above 0|at most 1024)"):
        SinglePrompt(length=length)
