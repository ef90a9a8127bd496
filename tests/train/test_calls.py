"""How an accelerator's lanes are formed and prepared, on whichever device runs the tests."""

import dataclasses
import threading

import chex
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import SCHEDULE, live_task, toy, train

from cljax.optim import project_away
from cljax.runs.store import RunStore
from cljax.strategies.gpm import GPM
from cljax.sweeps.experiment import Experiment
from cljax.sweeps.folder import run_experiment
from cljax.train import devices, passes
from cljax.train.calls import Calls, Ready
from cljax.train.devices import Hardware, tree_bytes
from cljax.train.passes import in_teams
from cljax.train.plan import Node
from cljax.train.problem import Network

WIDE = Hardware(lanes=8, vectorise=True)


def protecting(task, rank, size=96):
    """The task's first state, with random directions for the hidden layer."""
    rows = np.linalg.qr(np.random.default_rng(rank).normal(size=(size, rank)))[0].T
    return task.untrained._replace(notes={"bases": {"hidden/kernel": rows.astype(np.float32)}})


@pytest.fixture(scope="module")
def task():
    return live_task(GPM(), 1, epochs=1)


def readies(task, ranks):
    lanes = (task.lane(protecting(task, rank)) for rank in ranks)
    return [Ready(Node("gpm", ("1",), seed), lane, None) for seed, lane in enumerate(lanes)]


@pytest.mark.slow
def test_lanes_of_different_ranks_train_together_as_they_do_alone(task):
    states = [protecting(task, rank) for rank in (40, 3)]
    together = train([task] * 2, states, WIDE)
    for state, lane in zip(states, together, strict=True):
        chex.assert_trees_all_close(lane.state, train([task], [state])[0].state, atol=1e-3)


@settings(max_examples=20, deadline=None)
@given(st.lists(st.sampled_from([2, 30, 90]), min_size=1, max_size=12), st.integers(1, 8))
def test_every_lane_gets_one_call_that_fits_the_device(task, ranks, room):
    plain, largest = 10_000, 2 * 90 * 96 * 4
    budget = room * (plain + largest)
    hardware = Hardware(99, (budget + 1) / devices.LANE_SHARE / 1e9, vectorise=True)
    calls = Calls(hardware, lambda lane: plain + tree_bytes(lane.directions), 0)
    formed = list(calls.form(readies(task, ranks), len(ranks)))
    assert [ready.node.seed for call in formed for ready in call] == list(range(len(ranks)))
    for call in formed:
        padded = max(tree_bytes(ready.lane.directions) for ready in call)
        assert calls.layout(call).per_device * (plain + 2 * padded) <= budget
    assert len(formed) == 1 or len(ranks) > room


def test_directions_do_not_count_against_the_hosts_memory(task, monkeypatch):
    lanes = readies(task, [90] * 6)
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(devices, "HOST_BYTES_FOR_LANES", tree_bytes(lanes[0].lane))
    assert len(list(Calls(Hardware(memory_gb=1), tree_bytes, 0).form(lanes, 6))) == 1


def test_a_call_just_short_of_a_compiled_width_is_padded_to_it(task):
    calls = Calls(Hardware(lanes=16, vectorise=False, split_batches=False), tree_bytes, 0)
    widths = [calls.layout(readies(task, [2]) * count).width for count in (16, 15, 8)]
    assert widths == [16, 16, 8]


def test_bases_in_16_bits_let_less_than_a_thousandth_of_a_step_through(task, monkeypatch):
    monkeypatch.setattr(Network, "stores_16_bits", True)
    for rank, size in ((96, 96), (60, 5000)):
        state = protecting(task, rank, size)
        (exact,), rounded = state.notes["bases"].values(), task.lane(state).start.notes["bases"]
        assert tree_bytes(rounded) == exact.nbytes // 2
        step = np.ones(rank, np.float32) @ exact
        left, _ = project_away(rounded).update({"hidden/kernel": step}, None)
        assert left["hidden/kernel"].dtype == np.float32
        assert np.linalg.norm(left["hidden/kernel"]) < 1e-3 * np.linalg.norm(step)


def logit_sums(probe, batch):
    return batch.weights @ probe.model(probe.state, batch.inputs, None)[0].logits


def hook(task, state):
    halved = state._replace(params=jax.tree.map(lambda x: x / 2, state.params))
    return [task.total(logit_sums, each) for each in (state, halved)], task.stack(logit_sums, state)


@pytest.mark.parametrize("pool_rows", [8, 32])
def test_passes_run_as_lanes_and_give_each_its_own_results(monkeypatch, pool_rows):
    tasks = [live_task(GPM(), 1, seed=seed, pool_rows=pool_rows) for seed in range(3)]
    alone = [hook(task, task.untrained) for task in tasks]
    run, lanes = passes._Pass.run, []

    def counted(self, members, *width):
        lanes.append(len(members))
        return run(self, members, *width)

    monkeypatch.setattr(passes._Pass, "run", counted)
    monkeypatch.setattr(passes, "STACKED_BATCHES", 3)
    together = in_teams([(task, task.untrained) for task in tasks], 4)
    found = [hook(task, task.untrained) for task in together]
    assert lanes == [3, 1, 3, 1, 1]
    chex.assert_trees_all_close(found, alone, atol=2e-2)


@pytest.mark.slow
def test_a_wide_sweep_reads_and_notes_once_and_mostly_while_it_trains(tmp_path, monkeypatch):
    benchmark = toy(schedule=dataclasses.replace(SCHEDULE, epochs=1))
    experiment = Experiment(benchmark, "gpm", "all", seeds=2, references=False)
    events = {"load_state": [], "load_note": [], "save_note": []}
    for name, seen in events.items():
        original = getattr(RunStore, name)

        def recorded(self, node, *rest, original=original, seen=seen):
            seen.append((node, threading.current_thread() is threading.main_thread()))
            return original(self, node, *rest)

        monkeypatch.setattr(RunStore, name, recorded)
    run_experiment(experiment, tmp_path, hardware=WIDE)
    assert not events.pop("load_note")
    for seen in events.values():
        nodes, in_foreground = zip(*seen, strict=True)
        assert len(set(nodes)) == len(nodes) >= 2 * (3 + 6)
        assert sum(in_foreground) < len(nodes) / 2
