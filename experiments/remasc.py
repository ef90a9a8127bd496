"""Domain-incremental replay detection on ReMASC (Neri and Casciotti).

    python experiments/remasc.py --method gpm --orderings all
    python experiments/remasc.py --method naive,ewc,gpm,tsb --orderings all --data ReMASC.zip

Four acoustic environments arrive one at a time, and earlier audio is gone. M-ALRAD reads one
second from the four microphones of device 2. Each environment gets 50 epochs of Adam in batches
of 8, and the epoch with the lowest dev EER goes on to the next. Five seeds run on every ordering,
beside single-task and joint references. `cljax.presets.remasc` holds these settings.

Without --data, a small model runs on a simulated corpus, in minutes on two cores.
docs/remasc.md gives the figures to expect.
"""

import sys

from cljax.cli import main

if __name__ == "__main__":
    main(["remasc", *sys.argv[1:]])
