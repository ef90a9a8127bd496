"""What the tests of the prompting methods share."""

import dataclasses

import numpy as np
from toy import learn_in_turn, live_task
from toy_speech import toy_speech

from cljax.models.backbones import XLS_R_300M
from cljax.models.output import Output
from cljax.models.speech import SpeechDetector
from cljax.strategies import Batch, State

EMPTY = State({}, {}, {}, {}, {})


def task_for(strategy, index=0, *, config=None, **constants):
    """A toy task. With a configuration its model only has that shape, and cannot be run."""
    task = live_task(strategy, index, benchmark=toy_speech())
    if config is None:
        return task
    network = dataclasses.replace(task.network, module=SpeechDetector(config), constants=constants)
    return dataclasses.replace(task, network=network)


def prompts_at(strategy, config=XLS_R_300M, **constants):
    """The prompts that a first task starts with on a backbone of some shape."""
    task = task_for(strategy, config=config, **constants)
    return strategy.start_task(EMPTY, task).params["prompts"]


def two_tasks(strategy, **schedule):
    """The start and end state of each."""
    return [s[:2] for s in learn_in_turn(strategy, 2, benchmark=toy_speech(), **schedule)]


def batch_for(strategy, index=1):
    task = task_for(strategy, index)
    return Batch(task.read(np.arange(8)), task.labels[:8], np.ones(8, "f"))


def step_in(strategy, state, epoch=0):
    return task_for(strategy).lane(state).step(np.int32(epoch), 0)


def handed_over(strategy, state, inputs, step=None):
    """What the method gives the model, and the intermediates that it adds."""
    seen = {}

    def model(state, inputs, step, **parts):
        seen.update(parts, step=step)
        return Output(None, {}, {}), None

    output, _ = strategy.forward(model, state, inputs, step)
    return seen | output.intermediates


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
