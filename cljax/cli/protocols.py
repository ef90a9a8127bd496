"""`cljax protocols`: build RAMI and its four sibling protocols."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from cljax.errors import raise_problems

CORPORA = ("asvspoof2019", "asvspoof5", "codecfake", "atadd")


@dataclass(frozen=True)
class Options:
    """Builds all five protocols from a locked pool, or from one drawn from the four corpora."""

    out: Path
    """A new or empty folder to write to."""
    pool: Path | None = None
    """A locked pool: the folder that holds master, protocol_a and protocol_b."""
    data_root: Path | None = None
    """Where the locked pool's relative audio paths start. By default RFPROMPT_DATA_ROOT."""
    asvspoof2019: Path | None = None
    """To draw a pool: the folder of ASVspoof 2019 LA."""
    asvspoof5: Path | None = None
    """To draw a pool: the folder of ASVspoof 5."""
    codecfake: Path | None = None
    """To draw a pool: the folder of Codecfake."""
    atadd: Path | None = None
    """To draw a pool: the folder of AT-ADD track 2."""
    mechanisms: Path | None = None
    """An edited copy of the table that gives each generator's mechanism."""
    seed: int = 2026
    """Decides which utterances are drawn."""
    train_size: int = 2400
    """Training utterances to draw for each real domain, and for each mechanism."""
    dev_size: int = 2400
    """The same for dev."""
    eval_size: int = 5000
    """The same for eval."""


def run(options: Options) -> None:
    from rich.console import Console

    from cljax.data.rami import DrawSettings, build_protocols, draw_protocols
    from cljax.data.rami.builder import AUDIT_FILE

    defaults = dataclasses.asdict(Options(options.out, options.pool))
    given = {k: v for k, v in dataclasses.asdict(options).items() if v != defaults[k]}
    flags = {name: f"--{name.replace('_', '-')}" for name in defaults}
    if options.pool:
        problems = [f"{flags[name]} is for drawing" for name in given if name != "data_root"]
    else:
        problems = [f"{flags[name]} is missing" for name in CORPORA if name not in given]
        problems += ["--data-root needs --pool"] if options.data_root else []
    raise_problems("Give either --pool, or the four corpora to draw a pool from:", problems)

    with Console(stderr=True).status("Building the protocols"):
        if options.pool:
            audit = build_protocols(options.pool, options.out, options.data_root)
        else:
            audit = draw_protocols(DrawSettings(**given), options.out)
    sizes = ", ".join(f"{count:,} {split}" for split, count in audit["utterances"].items())
    print(f"Wrote five protocols to {options.out}. Each holds the same pool: {sizes}.")
    print(f"{audit['note']} Counts and checksums are in {AUDIT_FILE}.")
    if shared := audit["speakers_in_several_splits"]:
        print(f"Note: {shared:,} of its speakers are in more than one split.")
