"""The methods that a command can name."""

import re

from cljax.strategies.adapt import Adapt
from cljax.strategies.analytic import Analytic
from cljax.strategies.base import Strategy
from cljax.strategies.ewc import EWC
from cljax.strategies.gpm import GPM
from cljax.strategies.kaprompt import KAPrompt
from cljax.strategies.lda import LDA
from cljax.strategies.lwf import LwF
from cljax.strategies.oiso import Oiso
from cljax.strategies.owm import OWM
from cljax.strategies.rainbow import Rainbow
from cljax.strategies.rawm import RAWM
from cljax.strategies.rego import RegO
from cljax.strategies.replay import DERPlusPlus, Replay
from cljax.strategies.rfprompt import RFPrompt
from cljax.strategies.routed import Routed
from cljax.strategies.rwm import RWM
from cljax.strategies.singleprompt import SinglePrompt
from cljax.strategies.smope import SMoPE
from cljax.strategies.tsb import TSB

STRATEGIES: dict[str, type[Strategy]] = {
    "naive": Strategy,
    "sequential": Strategy,
    "ewc": EWC,
    "gpm": GPM,
    "tsb": TSB,
    "lwf": LwF,
    "owm": OWM,
    "rawm": RAWM,
    "rwm": RWM,
    "rego": RegO,
    "oiso": Oiso,
    "singleprompt": SinglePrompt,
    "kaprompt": KAPrompt,
    "smope": SMoPE,
    "rainbow": Rainbow,
    "rfprompt": RFPrompt,
    "routed": Routed,
    "adapt": Adapt,
    "analytic": Analytic,
    "lda": LDA,
    "replay": Replay,
    "derpp": DERPlusPlus,
}
_REFERENCES = "single", "joint"


def register(name: str, strategy: type[Strategy]) -> None:
    """Makes a strategy available to every command, and to loading runs that used it."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"A method's name is lower-case letters, digits and _, not {name!r}.")
    taken_by = STRATEGIES.get(name, strategy)
    # A notebook cell that is run again defines the same class anew.
    if name in _REFERENCES or repr(taken_by) != repr(strategy):
        raise ValueError(f"The name {name!r} is taken. Choose another.")
    STRATEGIES[name] = strategy
