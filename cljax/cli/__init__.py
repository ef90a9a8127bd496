"""The `cljax` command. Each subcommand is a dataclass of options, beside a function `run`."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Union

import tyro

from cljax.cli import (
    bench,
    cache,
    export,
    methods,
    metrics,
    protocols,
    report,
    score,
    simulate,
    training,
    update,
)
from cljax.cli.flags import as_flags
from cljax.errors import InputError
from cljax.plugins import load_plugins
from cljax.presets.options import Listed, Methods

COMMANDS: dict[str, type] = {
    "remasc": training.Remasc,
    "rami": training.Rami,
    "run": training.Run,
    "score": score.Options,
    "update": update.Options,
    "export": export.Options,
    "study": training.Study,
    "methods": methods.Options,
    "simulate": simulate.Options,
    "report": report.Options,
    "metrics": metrics.Options,
    "protocols": protocols.Options,
    "bench": bench.Options,
    "cache": cache.Options,
}
_Command: Any = Union[
    *(Annotated[kind, tyro.conf.subcommand(n, prefix_name=False)] for n, kind in COMMANDS.items())
]
_RULES = tyro.constructors.ConstructorRegistry()


@_RULES.primitive_rule
def _list_as_text(info: Any) -> Any:
    if info.type not in (Listed, Listed | None, Methods):
        return None
    return tyro.constructors.PrimitiveConstructorSpec(
        1, "LIST", lambda words: words[0], lambda _: True, lambda value: [str(value)]
    )


@dataclass(frozen=True)
class _Main:
    """Continual learning for spoofed-speech detection."""

    command: Annotated[_Command, tyro.conf.arg(name="")]
    plugin: Annotated[
        tyro.conf.UseAppendAction[tuple[str, ...]], tyro.conf.arg(metavar="FILE_OR_MODULE")
    ] = ()
    """Python code that registers your own models or methods."""


def parse(arguments: Sequence[str]) -> _Main:
    """Reads a command line."""
    return tyro.cli(_Main, args=arguments or ["--help"], prog="cljax", registry=_RULES)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a subcommand. Bad input ends in one message and exit status 2."""
    command = None
    try:
        parsed = parse(sys.argv[1:] if arguments is None else arguments)
        command = parsed.command
        load_plugins(*parsed.plugin)
        sys.modules[type(command).__module__].run(command)
    except InputError as error:
        _stop(f"cljax: {as_flags(str(error))}", 2)
    except KeyboardInterrupt:
        resumes = isinstance(command, training.TrainingOptions | update.Options)
        _stop(
            "cljax: stopped." + " The same command goes on from what was finished." * resumes, 130
        )
    except BrokenPipeError:
        os._exit(141)  # The reader has all it wants, and an orderly exit would write to it again.


def _stop(message: str, status: int) -> None:
    print(message, file=sys.stderr, flush=True)
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        # An orderly exit would wait minutes for the other hosts to exit too.
        os._exit(status)
    sys.exit(status)
