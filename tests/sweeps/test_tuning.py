import dataclasses
import math

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from toy import ToyModel

from cljax.models.compute import Compute
from cljax.sweeps import tuning
from cljax.train.devices import Hardware
from cljax.train.plan import Node
from cljax.train.problem import ArraySource, Network, Problem
from cljax.train.schedule import Schedule


class WithCompute(nn.Module):
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, x, *, train):
        return ToyModel(name="toy")(x, train=train)


TABLE = pd.DataFrame({"task": "1", "split": "train", "label": np.arange(100) % 2})
PROBLEM = Problem(Network(WithCompute()), TABLE, ArraySource(np.zeros((100, 8), "f")))
NODES = [Node("naive", ("1",), seed) for seed in range(2)]
LONG = Schedule(epochs=tuning.LEAST_TRAINED_UTTERANCES // 200)


def form(schedule, problem=PROBLEM):
    tuned = tuning.with_faster_form(problem, schedule, NODES, Hardware())
    return tuned.network.module.compute.convolution


@pytest.fixture
def accelerator(monkeypatch, tmp_path):
    monkeypatch.setenv("CLJAX_CACHE", str(tmp_path))
    monkeypatch.setattr(tuning, "on_cpu", lambda: False)


@pytest.mark.parametrize("faster", tuning.FORMS)
def test_a_long_sweep_finds_the_faster_form_and_a_short_one_remembers_it(
    faster, accelerator, monkeypatch
):
    tried = []

    def seconds(problem, schedule, lanes, hardware):
        tried.append((problem.network.module.compute.convolution, lanes))
        return 1 + (tried[-1][0] != faster)

    monkeypatch.setattr(tuning, "_step_seconds", seconds)
    short = dataclasses.replace(LONG, epochs=LONG.epochs - 1)
    assert form(short) is None and not tried
    assert form(LONG) == form(LONG) == form(short) == faster
    assert tried == [("native", 2), ("product", 2)]


def test_a_given_form_is_kept(accelerator):
    given = dataclasses.replace(
        PROBLEM, network=Network(WithCompute(Compute(convolution="product")))
    )
    assert tuning.with_faster_form(given, LONG, NODES, Hardware()) is given


def test_the_trial_runs_real_steps():
    hardware = Hardware(lanes=2, vectorise=True)
    assert 0 < tuning._step_seconds(PROBLEM, LONG, 2, hardware) < math.inf
