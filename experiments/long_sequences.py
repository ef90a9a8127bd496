"""Replay detection over fourteen or more tasks, in sampled orderings.

    python experiments/long_sequences.py --method naive,routed
    python experiments/long_sequences.py --method naive,routed --data ReMASC.zip

A task is one of ReMASC's arrays in one environment. Fourteen of the sixteen have both classes.
Five orderings are sampled, and `--orderings random:20` adds fifteen to the same run. Each
ordering would need a joint model for every prefix, so references are trained only with
`--references`. The other settings are those of experiments/arrays.py.

Without --data, a small model runs on sixteen simulated tasks. docs/remasc.md has the details.
"""

import sys

from cljax.cli import main

if __name__ == "__main__":
    main(
        ["remasc", "--tasks", "cells", "--orderings", "random:5", "--no-references", *sys.argv[1:]]
    )
