import json
import os

import jax
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import harness
from cljax.sweeps.timing import Timing


def test_tuned_is_the_fastest_variant_and_ratios_are_theirs_over_ours():
    torch = {"torch eager": Timing(0.6), "slow": Timing(0.9), "fast": Timing(0.3, 20)}
    section = harness.Section("T", "", harness.against_torch("naive step", Timing(0.15), torch))
    assert json.loads(harness.to_json([section])) == [
        {"name": "naive step", "baseline": "torch eager", "ratio": 4},
        {"name": "naive step", "baseline": "torch tuned", "ratio": 2},
    ]
    line = "| naive step | 150 ms | torch tuned | 300 ms | 2.00 | 0.0 / 20.0 | best: fast |"
    assert line in harness.to_markdown(section)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)).map(sorted)))
def test_overlapping_spans_count_once(spans):
    covered = {second for start, end in spans for second in range(start, end)}
    assert harness.covered_seconds(spans) == len(covered)


def test_only_a_call_that_compiles_has_compile_time():
    double = jax.jit(lambda x: 2 * x)
    first, second = (harness.compile_time_apart(lambda: double(1.0)) for _ in range(2))
    assert first.warm_up_seconds > 0 == second.warm_up_seconds


def test_a_workers_environment_is_its_own():
    with harness.worker({"BENCHMARK_MARK": "set"}) as worker:
        assert worker.call(os.getenv, "BENCHMARK_MARK") == "set"
        assert "BENCHMARK_MARK" not in os.environ
