"""Do `routed` and `analytic` beat the ReMASC paper's methods, when all get the same search?

    python experiments/beyond.py ReMASC.zip runs/beyond
    python experiments/beyond.py corpora/evaluation runs/beyond-simulated \
        --development corpora/development

Each method tries three values of one setting with one seed, and keeps the one with the lowest final
dev EER. A real corpus gets the paper's model and schedule. A simulated one, from
`experiments/beyond_corpora.py`, gets small ones. The same command resumes. docs/methods.md has the
figures to expect.
"""

from pathlib import Path

import tyro
from comparison import Options, Search, choose, measure, show, summary

from cljax.data.remasc import read_remasc
from cljax.errors import InputError

PUBLISHED = ("naive", "ewc", "gpm", "tsb")
SMALL: Options = {"scale": "small", "epochs": 8}
SMALL_RATES, PAPER_RATES = (1.25e-3, 5e-3, 2e-2), (2.5e-5, 1e-4, 4e-4)


def search_at(rates: tuple[float, ...]) -> Search:
    rate = f"learning_rate={'|'.join(map(str, rates))}"
    published = f"naive({rate})", "ewc(strength=6.25|62.5|625)", "gpm(share=0.5|0.8|0.97)"
    return Search(
        [
            *published,
            f"tsb({rate})",
            f"routed({rate})",
            "analytic(ridge=0.05|0.5|5)",
            "lda(ridge=0.05|0.5|5)",
        ],
        rates,
    )


def rotations(tasks: list[str]) -> list[str]:
    """Orderings that put each task in each place once."""
    return ["-".join(tasks[start:] + tasks[:start]) for start in range(len(tasks))]


def main(data: Path, out: Path, /, development: Path | None = None, seeds: int = 5) -> None:
    """Prints one table.

    Args:
        data: ReMASC, or a simulated corpus in its layout.
        out: A folder for the runs.
        development: Another corpus, on which to search. By default it is the same one.
        seeds: How many the chosen settings get.
    """
    corpus = read_remasc(data)
    options = {"command": "remasc", "data": data} | (SMALL if corpus.simulated else {})
    search = search_at(SMALL_RATES if corpus.simulated else PAPER_RATES)
    searched = options | {"data": development or data}
    chosen = choose(searched, search, out / "development" if development else out)
    options["orderings"] = rotations(list(corpus.tasks))
    print("Simulated corpus." if corpus.simulated else "ReMASC.")
    show(summary(measure(options, chosen, out, seeds), PUBLISHED), chosen)


if __name__ == "__main__":
    try:
        tyro.cli(main)
    except InputError as error:
        raise SystemExit(error) from None
