"""The papers' benchmarks and own data: each a corpus reader, a system and settings."""

from typing import NamedTuple


class Benchmark(NamedTuple):
    """How a benchmark's results are reported.

    Attributes:
        numbered_tasks: What its tasks are, where they have plain numbers.
        pools_scores: Its paper gives the pooled EER and average forgetting, and no transfer.
    """

    title: str = ""
    numbered_tasks: str = "task"
    pools_scores: bool = False


BENCHMARKS = {
    "remasc": Benchmark("ReMASC", numbered_tasks="environment"),
    "rami": Benchmark("RAMI", pools_scores=True),
}
