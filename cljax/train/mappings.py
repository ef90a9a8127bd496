"""Staying under Linux's limit on a process's memory mappings.

XLA maps each CPU kernel on its own, so one training step holds hundreds. Past the limit, 65,530
by default, loading the next program crashes the process.
"""

import gc
import sys
from pathlib import Path

import jax


def count_mappings() -> int:
    """How many this process holds."""
    return Path("/proc/self/maps").read_bytes().count(b"\n")


def drop_programs_if_crowded(share: float = 0.5) -> None:
    """Forgets all compiled programs once this share of the limit is in use.

    Those still needed come back from the compilation cache, or are compiled again.
    """
    if sys.platform != "linux":
        return
    if count_mappings() > share * int(Path("/proc/sys/vm/max_map_count").read_text()):
        jax.clear_caches()
        gc.collect()
