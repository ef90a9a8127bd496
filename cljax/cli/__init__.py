"""The `cljax` command. Each subcommand is a module with `Options` and `run`."""

import importlib
import os
import sys
from collections.abc import Sequence

from cljax.errors import InputError

COMMANDS = {
    "remasc": "run the replay benchmark",
    "rami": "run the deepfake benchmark",
    "run": "run methods on your own recordings",
    "score": "score recordings with a trained detector",
    "update": "teach a trained detector one new task",
    "export": "write a detector as a self-contained artefact",
    "study": "run a study of the RF-Prompt paper, to its table or figure",
    "methods": "list the continual-learning methods",
    "simulate": "write a simulated corpus",
    "report": "make tables and figures from runs",
    "metrics": "compute EER, DCF and Cllr from a score file",
    "protocols": "build the five deepfake protocols",
    "bench": "time this machine, and project the full study",
    "cache": "show or empty the cache",
}
RESUMABLE = ("remasc", "rami", "run", "update", "study")
USAGE = "\n".join(
    [
        "usage: cljax COMMAND [--help]\n\nContinual learning for spoofed-speech detection.\n",
        *(f"  {name:<10} {summary}" for name, summary in COMMANDS.items()),
    ]
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a subcommand. Bad input ends in one message and exit status 2."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        return print(USAGE)
    if name not in COMMANDS:
        print(f"cljax: there is no command '{name}'.\n{USAGE}", file=sys.stderr)
        sys.exit(2)
    import tyro

    command = importlib.import_module(f"cljax.cli.{name}")
    try:
        command.run(tyro.cli(command.Options, args=rest, prog=f"cljax {name}"))
    except InputError as error:
        _stop(f"cljax: {error}", 2)
    except KeyboardInterrupt:
        resumes = " The same command goes on from what was finished." * (name in RESUMABLE)
        _stop(f"cljax: stopped.{resumes}", 130)
    except BrokenPipeError:
        os._exit(141)  # The reader has all it wants, and an orderly exit would write to it again.
    return None


def _stop(message: str, status: int) -> None:
    print(message, file=sys.stderr, flush=True)
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        # An orderly exit would wait minutes for the other hosts to exit too.
        os._exit(status)
    sys.exit(status)
