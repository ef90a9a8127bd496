import json

import flax.linen as nn
import numpy as np
import pytest

from cljax.cli import main
from cljax.diagnostics.throughput import TableWork, Workload, table_work
from cljax.models.output import Output
from cljax.presets.remasc import SMALL
from cljax.sweeps.timing import Job, Timing, race
from cljax.systems import malrad


def test_race_interleaves_takes_medians_and_keeps_the_warm_up_apart():
    now, calls = [0.0], []

    def taking(name, *seconds):
        left = iter(seconds)

        def run():
            calls.append(name)
            now[0] += next(left)

        return run

    jobs = {
        "a": Job(taking("a", 50, 2, 90, 4), 2),
        "b": Job(taking("b", 7, 5, 6), 1, taking("w", 9)),
    }
    assert race(jobs, 3, lambda: now[0]) == {"a": Timing(2, 50), "b": Timing(6, 9)}
    assert "".join(calls) == "awababab"


def test_study_has_the_prefix_trees_trainings_and_steps():
    work, batches = table_work(), 48 + 305 + 120 + 173
    assert work.trainings == 5 * (4 + 4 * 60 + 11)
    # Each task is learnt after 15 different prefixes, and noted after 10.
    assert work.steps["tsb"] == 5 * 50 * 15 * batches
    assert work.steps["ewc"] == work.steps["gpm"] == work.steps["tsb"] + 5 * 10 * batches
    assert work.steps["naive"] > 5 * 50 * (16 + 7) * batches
    epochs = {lanes: steps // (5 * 50 * batches) for lanes, steps in work.steps_by_lanes.items()}
    assert epochs == {5: 1 + 7, 15: 4 * 3, 30: 4 * 12}
    passes = 1 + 3 * 15 + (3 * 2 + 6 * 3 + 6 * 4)
    assert work.scored == 5 * (50 * 936 * (passes + 7) + 4538 * (4 * passes + 11))


def test_methods_without_a_time_of_their_own_get_naives():
    work = TableWork(3, {"naive": 3600, "ewc": 3600, "gpm": 3600}, 7200)
    assert work.hours({"naive": 1.0, "gpm": 3.0}, 0.5) == 6


def test_narrow_calls_pay_more_of_what_lanes_share():
    work = TableWork(3, {"naive": 7200}, 0, {5: 3600, 30: 3600})
    assert work.hours({"naive": 1.0}, 0, lanes=10, call_seconds=5) == pytest.approx(1.5 + 1)


def test_timed_lanes_carry_their_methods_notes():
    workload = Workload(SMALL, gpm_rank=64)
    bases = workload.lane("gpm").start.notes["bases"]
    assert max(map(len, bases.values())) == 64
    assert all(np.any(basis, axis=1).all() for basis in bases.values())
    assert workload.lane("ewc").start.notes["fisher"].keys() == bases.keys()
    assert len(workload.lane("tsb").start.memory["beamformers"]) == 1


class Linear(nn.Module):
    """Stands in for M-ALRAD, which takes long to compile."""

    @nn.compact
    def __call__(self, waveforms, *, train):
        return Output(nn.Dense(2)(waveforms[:, 0, :50]), {}, {})


@pytest.mark.slow
def test_bench_prints_rates_and_the_hours_that_follow_from_them(capsys, monkeypatch):
    monkeypatch.setattr(malrad, "MAlrad", lambda *_: Linear())
    main(["bench", "--lanes", "2"])
    assert "over 2 lanes" in (text := capsys.readouterr().out)
    assert "1,275 trainings" in text
    main(["bench", "--json"])
    figures = json.loads(capsys.readouterr().out)
    assert figures["lanes"].keys() == {"naive", "gpm"}
    assert figures["trained_per_second"]["gpm"] == 8 * figures["steps_per_second"]["gpm"] > 0
    seconds = {method: 1 / rate for method, rate in figures["steps_per_second"].items()}
    hours = table_work().hours(seconds, 1 / figures["scored_per_second"])
    assert figures["study_hours"] == pytest.approx(hours)


def test_bench_refuses_no_lanes(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", "--lanes", "0"])
    assert "--lanes must be above 0" in capsys.readouterr().err
