import dataclasses

import chex
import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from toy import live_task, toy, train

from cljax import Detector
from cljax.metrics.detection import eer
from cljax.optim.paths import by_path
from cljax.strategies import Batch, Strategy, settings
from cljax.train.devices import Hardware
from cljax.train.feed import Feed
from cljax.train.problem import Split
from cljax.train.schedule import Schedule
from cljax.train.step import begin, train_step
from cljax.train.task import Runner


def train_seeds(seeds, hardware=Hardware(), strategy=Strategy(), **settings):  # noqa: B008
    tasks = [live_task(strategy, 1, benchmark=toy(), seed=seed, **settings) for seed in seeds]
    return train(tasks, [task.untrained for task in tasks], hardware)


@pytest.mark.slow
def test_five_optimiser_steps_match_pytorch(shared_data):
    golden = load_file(shared_data / "golden" / "malrad_expected.safetensors")
    detector = Detector.from_torch(shared_data / "golden" / "malrad_weights.safetensors")
    lane = live_task(Strategy()).lane(detector.state)
    lane = dataclasses.replace(lane, schedule=Schedule(), class_weights=golden["class_weights"])
    batch = Batch(golden["waveforms"], golden["labels"].astype(np.int32), np.ones(4))
    progress, losses, step = jax.jit(begin)(lane)[0], [], jax.jit(train_step)
    for number in range(5):
        progress, terms = step(detector.network, lane, progress, batch, lane.step(0, number))
        losses.append(sum(terms.values()))
    np.testing.assert_allclose(losses, golden["losses"], rtol=1e-4)


def test_the_schedule_is_the_papers():
    epochs = np.arange(50)
    expected = 1e-5 + 9e-5 * (1 + np.cos(np.pi * epochs / 100)) / 2
    np.testing.assert_allclose(Schedule().rate(epochs), expected, rtol=1e-5)


def test_each_class_weighs_as_much_as_the_other_counts():
    assert Schedule().class_weights(np.array([0, 1, 1, 1])).tolist() == [3, 1]
    assert Schedule().class_weights(np.array([1, 1])).tolist() == [2, 1]


def test_the_earliest_best_epoch_is_carried_forward():
    (result,) = train_seeds([0], epochs=12)
    eers = [epoch["dev_eer"] for epoch in result.history]
    assert result.best_epoch == np.argmin(eers) < 11 and min(eers) < 0.15
    task = live_task(Strategy(), 1, benchmark=toy())
    output, _ = task.network(result.state, task.read(np.arange(20)), None)
    loss = optax.softmax_cross_entropy_with_integer_labels(output.logits, task.labels).mean()
    assert loss == pytest.approx(result.history[result.best_epoch]["dev_loss"], rel=1e-4)
    assert eer(output.logits[:, 0] - output.logits[:, 1], task.labels) == pytest.approx(min(eers))


def test_ties_can_go_to_the_lowest_loss():
    (result,) = train_seeds([0], epochs=12, break_ties_by_loss=True)
    figures = [(epoch["dev_eer"], epoch["dev_loss"]) for epoch in result.history]
    assert figures[result.best_epoch] == min(figures)
    assert sum(rate == min(figures)[0] for rate, _ in figures) > 1


@pytest.mark.parametrize("vectorise", [True, False])
@pytest.mark.slow
def test_a_lane_matches_its_seed_run_alone(vectorise):
    together = train_seeds([0, 1, 2], Hardware(vectorise=vectorise), epochs=1)
    for seed, lane in enumerate(together):
        chex.assert_trees_all_close(lane.state, train_seeds([seed], epochs=1)[0].state, atol=2e-5)
    assert together[0].history != together[1].history


@pytest.mark.parametrize("drop_last", [True, False])
@pytest.mark.slow
def test_streaming_gives_the_bits_of_a_resident_pool(drop_last):
    streamed, resident = (
        train_seeds([0, 1], pool_rows=rows, batch_size=6, drop_last=drop_last) for rows in (6, 24)
    )
    chex.assert_trees_all_equal([r.state for r in streamed], [r.state for r in resident])


@settings
class Counting(Strategy):
    def trains(self, path, task_index):
        return not path.startswith("beamformer")

    def observe(self, state, batch, output, step):
        return {"seen": state.running["seen"] + len(batch.labels)}


@pytest.mark.parametrize(("drop_last", "per_epoch"), [(True, 18), (False, 20)])
def test_frozen_parts_stay_and_running_state_goes_back_with_the_best_epoch(drop_last, per_epoch):
    task = live_task(Counting(), 1, batch_size=6, pool_rows=24, drop_last=drop_last, epochs=12)
    start = task.untrained._replace(running={"seen": np.int32(0)})
    (result,) = train([task], [start])
    assert result.state.running["seen"] == per_epoch * (result.best_epoch + 1)
    chex.assert_trees_all_equal(result.state.batch_stats, start.batch_stats)
    before, after = by_path(start.params), by_path(result.state.params)
    for path in before:
        assert np.array_equal(before[path], after[path]) == path.startswith("beamformer")


@given(st.integers(1, 40), st.integers(1, 5), st.integers(1, 4), st.integers(1, 3))
def test_a_feed_delivers_each_lanes_batches_in_order(utterances, size, slots, lanes):
    batches = np.random.default_rng(0).integers(
        utterances, size=(lanes, -(-utterances // size), size)
    )
    feed = Feed(Split(np.zeros(utterances, np.int32), lambda rows: 10 * rows), size * slots)
    chunks = list(feed.chunks(batches, None, size))
    delivered = [np.asarray(c.pool.inputs)[c.positions[:, : c.count]] for c in chunks]
    np.testing.assert_array_equal(np.concatenate(delivered, axis=1), 10 * batches)
    assert len({(c.pool.inputs.shape, c.positions.shape) for c in chunks}) == 1


def test_lanes_are_sized_to_memory():
    task = live_task(Strategy())
    runner = Runner(Hardware().layout(1, 4), task.network)
    lane_bytes = runner.lane_bytes(task.lane(task.untrained), np.zeros(6, "f"))
    assert lane_bytes > 4 * 4 * optax.tree.size(task.untrained.params)
    for memory, expected in ((0.1, 1), (10.5, 6), (1000, 16)):
        hardware = Hardware(lanes=16, vectorise=False, memory_gb=memory * lane_bytes / 1e9)
        assert hardware.lanes_per_device(lambda: lane_bytes, 0) == expected
