"""The six prompting methods against the RF-Prompt authors' modules, on a batch of a third task."""

import functools
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import pytest
from closeness import assert_close
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors.numpy import load_file

from cljax.models.aasist import Aasist
from cljax.models.output import Output
from cljax.models.speech import SpeechDetector, frozen_inputs
from cljax.presets.rami import PUBLISHED_METHODS
from cljax.strategies import STRATEGIES, Batch, State, Step
from cljax.strategies.gradients import cross_entropy
from cljax.strategies.prompted import with_prompts
from cljax.train.problem import Network
from cljax.weights.backbones import load_backbone

pytestmark = pytest.mark.slow

METHODS = ("rfprompt", "singleprompt", "oiso", "kaprompt", "smope", "rainbow")
INPUTS = ("features", "query", "embedded", "summary")
TOLERANCE = 1e-4


class Frames(nn.Module):
    def __call__(self, frames, *, train):
        return Output(frames, {}, {})


class Headless(SpeechDetector):
    """Gives the backbone's output as its logits, so that all methods share one compiled head."""

    @nn.nowrap
    def head(self):
        return Frames()


@functools.partial(jax.jit, static_argnames="train")
def classify(variables, frames, train):
    output, changed = Aasist(dropout=False).apply(
        variables, frames, train=train, mutable="batch_stats"
    )
    return output.logits, changed["batch_stats"]


def detector(network, state, inputs, step, **parts):
    output, _ = network(state, inputs, None, **parts)
    params = {name: part for name, part in state.params.items() if name != "prompts"}
    variables = {"params": params, "batch_stats": state.batch_stats}
    logits, batch_stats = classify(variables, output.logits, step is not None)
    return output._replace(logits=logits), batch_stats


class Replayed:
    """A generator that draws the authors' rows, as shares of the range that is asked for."""

    def __init__(self, rows):
        self.shares = (rows / np.abs(rows).max() + 1) / 2

    def uniform(self, low, high, shape):
        return low + (high - low) * self.shares.reshape(shape)


@pytest.fixture(scope="module")
def folder(shared_data):
    return shared_data / "golden" / "prompting"


@pytest.fixture(scope="module")
def network(folder):
    backbone = load_backbone(folder / "backbone")
    return Network(Headless(backbone.config), {"backbone": backbone.weights})


@pytest.fixture(scope="module")
def front(network):
    inputs = functools.partial(frozen_inputs, network.module.config, INPUTS)
    return functools.partial(jax.jit(inputs), network.constants["backbone"])


def learn_two_tasks(method, golden, head, task):
    """Runs the method's hooks on the authors' prompts. Gives each task's start, and the state."""
    state, starts = State(head["params"], head["batch_stats"], {}, {}, {}), []
    for index in range(3):
        name = f"task{index + 1}"
        state = method.start_task(state, SimpleNamespace(index=index, **task))
        starts.append(state)
        own_head = flatten_dict(head) | flatten_dict(golden.get(f"{name}_head", {}))
        state = state._replace(**unflatten_dict(own_head))
        evolution = {"evolution": golden["evolution"]} if "evolution" in golden else {}
        state = with_prompts(state, golden[name] | evolution)
        if "counts" in golden:
            state = state._replace(running={"expert_counts": np.int32(golden["counts"][name])})
        if evolution:
            state = state._replace(running={"evolved": np.True_})
        if index < 2:
            state = method.finish_task(state, None)
    return starts, state


def one_batch(method, network, state, batch, epoch):
    """What inference and a training step compute, under the golden files' names."""
    model = functools.partial(method.forward, functools.partial(detector, network))
    step = Step(2, epoch, jax.random.key(0))

    def loss(params):
        now = state._replace(params=params)
        output, batch_stats = model(now, batch.inputs, step)
        terms = {"cross_entropy": cross_entropy(output, batch)}
        terms |= method.losses(model, now, batch, output, step)
        return sum(terms.values()), (terms, output, batch_stats)

    (total, (terms, output, stats)), gradient = jax.value_and_grad(loss, has_aux=True)(state.params)
    observed = method.observe(state, batch, output, step)
    # An epoch is scored with the kind of prefix that its steps trained.
    running = observed if "evolved" in observed else state.running
    scored, _ = model(state._replace(running=running), batch.inputs, None)
    trained = {"batch_stats": stats, "counts": observed.get("expert_counts")}
    return {
        "eval": {"logits": scored.logits, "routing": scored.intermediates.get("routing")},
        "train": {"logits": output.logits, "routing": output.intermediates.get("routing")}
        | trained,
        "loss": terms | {"total": total},
        "gradient": gradient,
    }


@pytest.mark.parametrize("name", METHODS)
def test_the_published_method_is_the_authors(name, folder, network, front):
    golden, head = (
        unflatten_dict(load_file(folder / f"{stem}.safetensors"), sep="/")
        for stem in (name, "head")
    )
    undropped = {"dropout": 0.0} if name in ("rfprompt", "rainbow") else {}
    method = STRATEGIES[name](**PUBLISHED_METHODS.get(name, {}), **undropped)
    inputs, labels = jax.device_get(front(golden["waveforms"])), np.int32(golden["labels"])
    task = {
        "model": network.module,
        "constants": network.constants,
        "labels": labels,
        "read": lambda rows: {key: values[rows] for key, values in inputs.items()},
        "rng": lambda: Replayed(golden["draw"]) if "draw" in golden else np.random.default_rng(0),
    }
    starts, state = learn_two_tasks(method, golden, head, task)
    batch = Batch(inputs, labels, np.ones(len(labels), np.float32))
    found = one_batch(method, network, state, batch, 5)
    start = starts[0 if name == "oiso" else 2]
    found["start"] = start.params["prompts"] | {"flags": start.memory.get("expert_flags")}
    if "base_epoch" in golden:
        found["base_epoch"] = one_batch(method, network, state, batch, 4)

    results = ("start", "eval", "train", "base_epoch", "loss", "gradient")
    expected = flatten_dict({part: golden[part] for part in results if part in golden}, sep="/")
    found = flatten_dict(found, sep="/")
    assert {path for path in found if path.startswith("loss/")} <= expected.keys()
    assert_close({path: found[path] for path in expected}, expected, TOLERANCE)
