"""Continual deepfake detection on RAMI (Xie et al., arXiv 2609.37586).

    python experiments/rami.py --method rfprompt
    python experiments/rami.py --method rfprompt,sequential,ewc,joint --data PROTOCOLS

Four families of fakes arrive one at a time, beside an even mix of real speech. A frozen XLS-R
300M reads four seconds, and AASIST classifies its output. Each task gets 50 epochs of Adam in
batches of 32, and the epoch with the lowest dev EER goes on to the next. `cljax.presets.rami` holds
these settings.

Without --data, two layers of wav2vec2-base run on simulated fakes, in minutes on two cores.
docs/rami.md gives the figures to expect.
"""

import sys

from cljax.cli import main

if __name__ == "__main__":
    main(["rami", *sys.argv[1:]])
