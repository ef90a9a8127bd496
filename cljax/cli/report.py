"""`cljax report`: tables and figures from finished runs."""

from dataclasses import dataclass
from pathlib import Path

import tyro


@dataclass(frozen=True)
class Options:
    """Prints the main tables of one or more runs, and writes report.html with all the rest."""

    paths: tyro.conf.Positional[tuple[Path, ...]]
    """Run folders or bare results.csv files, all of the same corpus and settings."""
    out: Path = Path("report")
    """The folder to write to. An earlier report there is replaced; other files are kept."""
    tensorboard: Path | None = None
    """Also write every training's curves to this folder, for `tensorboard --logdir`."""


def run(options: Options) -> None:
    from rich.console import Console

    from cljax.report import print_report, write_report

    report = write_report(options.paths, options.out, tensorboard=options.tensorboard)
    print_report(report, Console())
    if options.tensorboard:
        print(f"Training curves: {options.tensorboard}")
