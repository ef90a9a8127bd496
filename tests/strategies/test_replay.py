import numpy as np
import pytest
from scipy.special import log_softmax
from toy import ToyModel, learn_in_turn, live_task, toy, toy_data
from toy_steps import after_tasks, batch_of, forward, points, steps

from cljax.strategies import Strategy, combine
from cljax.strategies.ewc import EWC
from cljax.strategies.replay import DERPlusPlus, Replay


def place_of(rows, task):
    """Where each row is in the task's training set, or -1."""
    same = (rows[:, None] == points(task)[None]).all(2)
    return np.where(same.any(1), same.argmax(1), -1)


@pytest.mark.parametrize(
    ("size", "shares"), [(12, [6, 6]), (7, [4, 3]), (1, [1, 0]), (99, [16, 20])]
)
def test_tasks_and_classes_share_the_buffer_equally(size, shares):
    tasks, state = after_tasks(Replay(buffer=size), 2)
    buffer = state.notes["buffer"]
    assert len(buffer["labels"]) == sum(shares)
    for task, share in zip(tasks, shares, strict=False):
        places = place_of(buffer["inputs"], task)
        labels = buffer["labels"][places >= 0]
        assert len(set(places) - {-1}) == share and labels.sum() == share // 2
        np.testing.assert_array_equal(labels, task.labels[places[places >= 0]])


def test_a_rare_class_is_found_in_a_task_that_streams():
    table, x = toy_data(train=200)
    table.loc[(table["split"] == "train") & (table.index > 7), "label"] = 0
    task = live_task(Replay(buffer=8), benchmark=toy(table, x, model=ToyModel()))
    kept = task.strategy.note(task.untrained, task)["buffer"]
    assert sorted(place_of(kept["inputs"], task)[kept["labels"] == 1]) == [1, 3, 5, 7]


@pytest.mark.parametrize("strategy", [Replay(buffer=6), DERPlusPlus(6, alpha=0.3, beta=0.7)])
def test_the_loss_is_the_papers(strategy):
    (first, task), state = after_tasks(strategy, 1)
    batch, lane = batch_of(task, [0, 1, 2, 4]), task.lane(state)
    ((*_, terms),) = steps(task, state, [batch])
    step, class_weights = lane.step(0, 0), lane.class_weights[batch.labels]
    seen = strategy.rehearse(state, batch, step)
    old = np.asarray(seen.inputs[4:])
    assert (place_of(old, first) >= 0).all()
    logits = np.asarray(task.network(state, seen.inputs, step)[0].logits)
    labels = np.concatenate([batch.labels, first.labels[place_of(old, first)]])
    losses = -log_softmax(logits, 1)[np.arange(len(labels)), labels]
    beta = getattr(strategy, "beta", 1.0)
    expected = np.average(losses[:4], weights=class_weights) + beta * losses[4:8].mean()
    if isinstance(strategy, DERPlusPlus):
        expected += 0.3 * np.square(logits[8:] - forward(state, old[4:])[1]).mean()
    total = terms["cross_entropy"] + terms.get("logit_error", 0)
    assert total * (1 + beta) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_replay_remembers_a_task_that_the_next_contradicts():
    table, x = toy_data(train=64)
    second = (table["task"] == "2").to_numpy()
    # The first task's axis now points the other way, and the last one tells the tasks apart.
    x[second, 0] -= 6 * table["label"].to_numpy()[second] - 3
    x[second, -1] += 6
    settings = {"benchmark": toy(table, x, model=ToyModel()), "epochs": 8}
    held_out = ((table["task"] == "1") & (table["split"] != "train")).to_numpy()

    def errors(strategy):
        *_, (_, state, _) = learn_in_turn(strategy, 2, **settings)
        return np.mean(forward(state, x[held_out])[1].argmax(1) != table["label"][held_out])

    assert max(errors(Replay(40)), errors(DERPlusPlus(40))) < errors(Strategy()) - 0.2


def test_a_combination_keeps_audio_if_a_member_does():
    assert combine([EWC(), Replay()]).keeps_audio and not EWC().keeps_audio
