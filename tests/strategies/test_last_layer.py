import functools

import numpy as np
import pytest
from scipy.special import softmax
from toy import SCHEDULE, live_task
from toy_steps import after_tasks, batch_of, forward, points, steps

from cljax.errors import InputError
from cljax.models.output import Output
from cljax.presets.rami import PUBLISHED_METHODS
from cljax.strategies import STRATEGIES, Batch, Strategy
from cljax.strategies.owm import OWM
from cljax.strategies.rawm import RAWM
from cljax.strategies.rego import RegO, memory_weights
from cljax.strategies.rwm import RWM
from cljax.train.methods import parse_methods

ROWS = [[0, 2, 4, 1], [3, 5, 7, 6], [8, 9, 10, 11]]
IDENTITY = np.eye(8)


def unit(x):
    return x / np.linalg.norm(x)


def complement(p):
    return unit(IDENTITY - p @ np.linalg.inv(p.T @ p + 1e-6 * IDENTITY) @ p.T)


def beta(name, labels, logits):
    if name == "rwm":
        turns = np.arcsin(softmax(logits[np.arange(len(labels)), labels].astype(float)))
        return np.tan(np.pi / 4 + (turns[labels == 0].sum() - turns[labels == 1].sum()) / 2)
    return {"owm": 0, "rawm": (np.sum(labels == 0) + 1) / (np.sum(labels == 1) + 1)}[name]


@functools.cache
def plain_step(rows):
    task = live_task(Strategy(), 2)
    return next(steps(task, task.untrained, [batch_of(task, list(rows))]))[1]


def adam_steps(gradients, rate=SCHEDULE.learning_rate):
    first = second = 0
    for t, g in enumerate(gradients, start=1):
        first, second = 0.9 * first + 0.1 * g, 0.999 * second + 0.001 * g**2
        yield -rate * first / (1 - 0.9**t) / (np.sqrt(second / (1 - 0.999**t)) + 1e-8)


def kernel_gradients(embedding, logits, labels):
    return embedding[:, :, None] * (softmax(logits, 1) - np.eye(2)[labels])[:, None]


def published_steps(name, **changes):
    """The start, and each step's labels, output, unedited gradient and movement."""
    strategy = STRATEGIES[name](**PUBLISHED_METHODS[name], **changes)
    tasks, state = after_tasks(strategy, 1, clip_norm=0.0, weight_decay=0.0)
    batches, found = [batch_of(tasks[-1], rows) for rows in ROWS], []
    for batch, (output, moved, _, _) in zip(batches, steps(tasks[-1], state, batches), strict=True):
        each = kernel_gradients(output.intermediates["embedding"], output.logits, batch.labels)
        found.append((batch.labels, output, each.mean(0), moved))
    return state, found


@pytest.mark.parametrize(
    ("name", "strategy"), [("owm", OWM()), ("rawm", RAWM(weight=0.0)), ("rwm", RWM())]
)
def test_the_applied_step_is_multiplied_by_the_projector_of_all_earlier_inputs(name, strategy):
    # Batches of 3 leave both earlier tasks a padded one.
    tasks, state = after_tasks(strategy, 2, batch_size=3)
    earlier = [forward(state, points(task))[0] for task in tasks[:2]]
    rows = np.concatenate([h / np.sqrt(len(h)) for h in earlier])
    alpha = 0.1 * np.sum(rows**2) / 8
    p = IDENTITY - rows.T @ np.linalg.inv(rows @ rows.T + alpha * np.eye(len(rows))) @ rows
    q = unit(np.linalg.inv(p @ p.T + 1e-10 * IDENTITY))
    for chosen in ROWS[:2]:
        batch = batch_of(tasks[-1], chosen)
        output, moved, _, _ = next(steps(tasks[-1], state, [batch]))
        b, plain = beta(name, batch.labels, output.logits), plain_step(tuple(chosen))
        np.testing.assert_allclose(moved, (p + b * q) @ plain / max(b, 1), atol=2e-6)
        if name == "owm":
            assert np.linalg.norm(rows @ moved) < np.linalg.norm(rows @ plain) / 4


@pytest.mark.parametrize(("name", "changes"), [("owm", {}), ("rawm", {"weight": 0.0}), ("rwm", {})])
@pytest.mark.slow
def test_the_published_projector_takes_in_each_batch_and_edits_the_gradient(name, changes):
    _, found = published_steps(name, **changes)
    p, edited = IDENTITY, []
    for labels, output, gradient, _ in found:
        mean = output.intermediates["embedding"].mean(0)
        p = unit(np.linalg.inv(np.linalg.inv(p) + np.outer(mean, mean)))
        edited.append((p + beta(name, labels, output.logits) * complement(p)) @ gradient)
    np.testing.assert_allclose([step[-1] for step in found], list(adam_steps(edited)), atol=2e-5)


@pytest.mark.parametrize(("label", "expected"), [(0, 100), (1, 0)])
def test_one_dominant_utterance_takes_rwms_beta_to_its_limit(label, expected):
    logits = np.float32([[90, 90], [0, 0]])
    found = RWM().beta(Batch(None, np.array([label, 1 - label]), None), Output(logits, {}, {}))
    assert found == pytest.approx(expected, abs=0.01)


def steered(update, reference, genuine, fake, share):
    along = reference * np.vdot(update, reference) / np.vdot(reference, reference)
    across = update - along
    mixed = share * along + (1 - share) * across
    return np.select([genuine & fake, genuine, fake], [mixed, along, across], update)


def class_gradients(state, task):
    each = kernel_gradients(*forward(state, points(task)), task.labels)
    return each[task.labels == 0], each[task.labels == 1]


def test_rego_steers_the_step_by_utterance_importance_and_the_old_tasks_gradient():
    tasks, state = after_tasks(RegO(), 2, batch_size=3)
    masks = np.zeros((2, 8, 2), bool)
    for task in tasks[:2]:
        for mask, each in zip(masks, class_gradients(state, task), strict=True):
            mask[np.argsort(np.mean(each**2, axis=(0, 2)))[-2:]] = True
    assert (masks[0] & masks[1]).any() and (masks[0] ^ masks[1]).any()
    old = np.concatenate(class_gradients(state, tasks[1])).mean(0)
    _, moved, _, _ = next(steps(tasks[-1], state, [batch_of(tasks[-1], ROWS[0])]))
    expected = steered(plain_step(tuple(ROWS[0])), old, *masks, share=0.75)
    np.testing.assert_allclose(moved, expected, atol=2e-6)


def test_published_rego_follows_its_own_last_gradient():
    state, found = published_steps("rego")
    edited = [state.notes["old_gradient"]]
    for labels, _, gradient, _ in found:
        edited.append(steered(gradient, edited[-1], *state.notes["regions"], np.mean(labels == 0)))
    np.testing.assert_allclose(
        [step[-1] for step in found], list(adam_steps(edited[1:])), atol=2e-5
    )


def test_published_importance_squares_each_classs_batch_mean():
    strategy = RegO(importance="batches")
    task = live_task(strategy, batch_size=16)
    expected = [each.mean(0) ** 2 for each in class_gradients(task.untrained, task)]
    found = strategy.note(task.untrained, task)["class_importance"]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize(("tasks", "kept"), [(3, True), (4, False)])
def test_an_entry_that_only_the_first_task_marked_is_released_by_the_fifth(tasks, kept):
    np.testing.assert_allclose(memory_weights(3), [0.161, 0.296, 0.544], atol=1e-3)
    marks = [np.tile(np.eye(8)[min(task, 1)].reshape(4, 2), (2, 1, 1)) for task in range(tasks)]
    notes = [{"class_importance": mark, "old_gradient": None} for mark in marks]
    assert RegO().recall(notes, ())["regions"][:, 0].tolist() == [[kept, True]] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("owm+rego", "last layer's update"),
        ("rawm+rwm", "last layer's update"),
        ("owm(ridge=0)", "ridge must be above 0"),
        ("lwf(temperature=0)", "temperature must be above 0"),
        ("rego(quantile=75)", "quantile must be at most 1"),
    ],
)
def test_impossible_requests_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_methods(text, (), SCHEDULE, {})
