from functools import partial

import jax
import numpy as np
import pytest
import scipy.stats
from prompt_checks import EMPTY, handed_over, prompts_at, step_in, task_for, two_tasks
from tiny_backbones import tiny_config

from cljax.errors import InputError
from cljax.models.backbones import embed
from cljax.optim.paths import by_path
from cljax.presets.rami import PUBLISHED_METHODS
from cljax.strategies.oiso import Oiso


def changed(start, end):
    before, after = (by_path((state.params, state.batch_stats)) for state in (start, end))
    return {path[2:] for path in before if not np.array_equal(before[path], after[path])}


@pytest.mark.parametrize(("taps", "frames"), [(5, 9), (128, 7), (128, 150)])
def test_the_tokens_pass_through_the_positional_convolution_with_the_audio(taps, frames):
    shapes = (4, 2, taps), (5, 4), (2, frames, 4)
    kernel, leading, features = (np.random.default_rng(0).normal(size=s) / 3 for s in shapes)
    weights = {"position": {"kernel": kernel, "bias": 0.0}, "projection": {"kernel": kernel}}
    found = jax.jit(partial(embed, tiny_config()))(weights, features, leading=leading)
    joined, positions = np.vstack([leading, features[1]]), np.zeros((5 + frames, 4))
    padded = np.pad(joined, ((taps // 2, (taps - 1) // 2), (0, 0)))
    for output, source in np.ndindex(4, 2):
        positions[:, output] += np.correlate(
            padded[:, output // 2 * 2 + source], kernel[output, source]
        )
    expected = joined + positions * scipy.stats.norm.cdf(positions)
    np.testing.assert_allclose(found[1], expected, atol=1e-5)


def test_later_tasks_train_5442_parameters_at_the_papers_size():
    own = prompts_at(Oiso(), backbone={"position": {"kernel": np.zeros((1024, 64, 128), "f")}})
    sizes = {"prompts/leading": own["leading"].size, "output/kernel": 160 * 2, "output/bias": 2}
    sizes |= {"projection/kernel": 1024 * 128, "temporal_layer/output/bias": 64}
    assert sum(size for path, size in sizes.items() if Oiso().trains(path, 1)) == 5442


@pytest.mark.slow
def test_after_the_first_task_only_the_prompt_and_the_last_layer_change():
    first, second = (changed(*states) for states in two_tasks(Oiso()))
    assert second == {"prompts/leading", "output/kernel", "output/bias"}
    assert first - second == {
        "projection/kernel",
        *(f"norm/{name}" for name in ("scale", "bias", "mean", "var")),
    }


@pytest.mark.parametrize("published", [False, True])
def test_only_the_published_frozen_head_stays_in_training_mode(published):
    method = Oiso(**PUBLISHED_METHODS["oiso"] if published else {})
    first = method.start_task(task_for(method).untrained, task_for(method))
    second, step = method.start_task(first, task_for(method, 1)), step_in(method, first)
    assert handed_over(method, first, {}, step)["step"] is step
    assert (handed_over(method, second, {}, step)["step"] is step) == published
    frozen = task_for(method, 1).lane(second).frozen
    assert "norm/scale" in frozen and frozen.isdisjoint({"norm/mean", "norm/var"}) == published


def test_w2v_bert_is_refused_with_the_reason():
    with pytest.raises(InputError, match=r"oiso cannot run on W2V-BERT.*positional convolution"):
        Oiso().start_task(EMPTY, task_for(Oiso(), config=tiny_config("w2v-bert")))
