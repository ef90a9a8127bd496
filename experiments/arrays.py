"""Replay detection as ReMASC's four microphone arrays arrive one at a time.

    python experiments/arrays.py --method naive,routed
    python experiments/arrays.py --method naive,routed --orderings all --data ReMASC.zip

The arrays have 2, 4, 6 and 7 microphones, at 44.1 or 16 kHz. One M-ALRAD reads seven channels at
16 kHz, and those that an array lacks are silent. `--environments 1,4` keeps the environments that
all four arrays recorded in full, so that the array is all that changes. The other settings are
those of experiments/remasc.py.

Without --data, a small model runs on a simulated corpus. docs/remasc.md has the details.
"""

import sys

from cljax.cli import main

if __name__ == "__main__":
    main(["remasc", "--tasks", "devices", *sys.argv[1:]])
