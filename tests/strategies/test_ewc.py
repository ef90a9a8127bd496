import chex
import jax
import numpy as np
import pytest
from toy import learn_in_turn, live_task

from cljax.optim.paths import by_path
from cljax.strategies.ewc import EWC


def fisher(strategy, **settings):
    task = live_task(strategy, 1, **settings)
    return strategy.note(task.untrained, task)["fisher"]


def squared_gradients(task, groups, train):
    def loss(params, rows):
        variables = {"params": params, "batch_stats": task.untrained.batch_stats}
        output, _ = task.model.apply(variables, task.read(rows), train=train, mutable=True)
        return -jax.nn.log_softmax(output.logits)[np.arange(len(rows)), task.labels[rows]].mean()

    each = [by_path(jax.grad(loss)(task.untrained.params, rows)) for rows in groups]
    return jax.tree.map(lambda *gradients: np.mean(np.square(gradients), axis=0), *each)


@pytest.mark.parametrize(("batch_size", "pool_rows"), [(2, 32), (8, 32), (7, 14)])
def test_fisher_is_the_mean_squared_utterance_gradient_at_any_batch_size(batch_size, pool_rows):
    expected = squared_gradients(live_task(EWC(), 1), np.arange(20)[:, None], train=False)
    found = fisher(EWC(), batch_size=batch_size, pool_rows=pool_rows)
    chex.assert_trees_all_close(found, expected, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize(("estimate", "train"), [("batches", False), ("training_batches", True)])
def test_published_fishers_square_the_batch_mean(estimate, train):
    expected = squared_gradients(live_task(EWC(), 1), [np.arange(20)], train)
    found = fisher(EWC(fisher=estimate), batch_size=20, pool_rows=20)
    chex.assert_trees_all_close(found, expected, rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize(("decay", "expected"), [(0.0, 4), (0.5, 5.25), (1.0, 7)])
def test_decay_weighs_older_tasks(decay, expected):
    notes = [{"fisher": {"w": np.float32(value)}} for value in (1, 2, 4)]
    assert EWC(decay=decay).recall(notes, ["w"])["fisher"]["w"] == expected


@pytest.mark.slow
def test_the_penalty_holds_important_parameters_near_the_anchor():
    def weighted_drift(strength):
        (_, first, note), (start, second, _) = learn_in_turn(EWC(strength=strength), 2)
        old, new = by_path(first.params), by_path(second.params)
        chex.assert_trees_all_equal(start.memory["anchor"], old)
        return sum((f * (new[path] - old[path]) ** 2).sum() for path, f in note["fisher"].items())

    assert weighted_drift(1e4) < weighted_drift(0.0) / 10
