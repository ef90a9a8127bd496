"""Compares every deepfake method on the open benchmark, with the same search for each.

    python experiments/open_methods.py open/manifest.csv runs/open

Each method tries three values of one setting with one seed. The value with the lowest final dev EER
then runs with all seeds. The same command resumes. docs/open-benchmark.md has the figures.
"""

from pathlib import Path

import tyro
from comparison import Search, bare, choose, measure, show, summary

from cljax.errors import InputError

RATES = (1.25e-4, 5e-4, 2e-3)
_RATE = f"learning_rate={'|'.join(map(str, RATES))}"
PROMPTING = ("oiso", "singleprompt", "kaprompt", "smope", "rainbow", "rfprompt")
PUBLISHED = (
    f"sequential({_RATE})",
    "ewc(strength=3.125|100|3200)",
    "lwf(weight=0.1|1|10)",
    "owm(ridge=0.01|0.1|1)",
    "rawm(weight=0.1|1|10)",
    "rwm(ridge=0.01|0.1|1)",
    "rego(quantile=0.5|0.75|0.9)",
    *(f"{name}({_RATE})" for name in PROMPTING),
)
OTHERS = (
    "analytic(ridge=0.05|0.5|5)",
    "lda(ridge=0.05|0.5|5)",
    f"replay({_RATE})",
    "derpp(alpha=0.01|0.1|1)",
)


def main(manifest: Path, out: Path, /, seeds: int = 5, leave_out: tuple[str, ...] = ()) -> None:
    """Prints one table.

    Args:
        manifest: The open benchmark's.
        out: A folder for the runs.
        seeds: How many the chosen settings get.
        leave_out: Methods to skip, or `prompting` for the six that need an accelerator.
    """
    grids = {bare(grid): grid for grid in (*PUBLISHED, *OTHERS)}
    if unknown := set(leave_out) - {*grids, "joint", "prompting"}:
        raise InputError(f"Cannot leave out {min(unknown)}. The methods are {', '.join(grids)}.")
    skipped = {*leave_out, *PROMPTING * ("prompting" in leave_out)}
    methods = [grid for name, grid in grids.items() if name not in skipped]
    options = {"command": "run", "manifests": manifest}
    chosen = choose(options, Search(methods, RATES * ("joint" not in skipped)), out)
    show(summary(measure(options, chosen, out, seeds), [*map(bare, PUBLISHED)]), chosen)


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except InputError as error:
        raise SystemExit(error) from None
