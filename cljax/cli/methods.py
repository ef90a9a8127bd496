"""`cljax methods`: what `--method` can name."""

import dataclasses
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """Lists each method with its paper, what it carries between tasks, and what it needs."""

    settings: bool = False
    """List each method's settings and their defaults instead."""


def run(options: Options) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from cljax.strategies import STRATEGIES
    from cljax.systems.frames import METHODS as ON_FRAMES

    described = ("Paper", "Carries between tasks", "Needs")
    table = Table("Method", *(("Settings",) if options.settings else described), box=None)
    for name, kind in STRATEGIES.items():
        defaults = [f"{field.name}={field.default}" for field in dataclasses.fields(kind)]
        defaults += [
            f"on a backbone {key}={value}" for key, value in ON_FRAMES.get(name, {}).items()
        ]
        about = kind.paper, kind.carries, ", ".join(kind.needs)
        table.add_row(*map(Text, [name, *([", ".join(defaults)] if options.settings else about)]))
    Console().print(table)
    print("\nThe references are single and joint. Combine methods with +, as in tsb+ewc.")
