"""The rows of each study (Xie et al., arXiv 2609.37586)."""

from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import NamedTuple

from cljax.data.corpus import SPOOF
from cljax.errors import InputError
from cljax.presets.rami import PAPER, SMALL
from cljax.strategies.rfprompt import RFPrompt
from cljax.studies import published
from cljax.studies.design import RFPROMPT, Design, Request, Row

LABELS = {
    "sequential": "Sequential",
    "ewc": "EWC",
    "lwf": "LwF*",
    "owm": "OWM",
    "rawm": "RAWM",
    "rwm": "RWM",
    "rego": "RegO",
    "oiso": "Oiso prompt",
    "singleprompt": "SinglePrompt",
    "kaprompt": "KA-Prompt",
    "smope": "SMoPE",
    "rainbow": "RainbowPrompt*",
    RFPROMPT: "RF-Prompt",
    "joint": "Joint",
}
PROTOCOLS = {
    1: "1: real and fake by dataset",
    2: "2: real by dataset, fake by mechanism",
    3: "3: real matched to the fakes' sources",
    4: "4: real mixed, fake by dataset",
    5: "5: RAMI",
}
SMALL_BACKBONES = (SMALL.backbone, published.W2V_BERT)
TOKEN_COUNTS = (1, 3, 5, 10)


def _labelled(*names: str) -> dict[str, str]:
    return {name: LABELS[name] for name in names}


def _method_rows(request: Request, own: dict[str, str]) -> list[Row]:
    return [
        Row(label, name, request.conditions, is_reference=name == RFPROMPT)
        for name, label in request.methods(own).items()
    ]


def _checked(grid: Iterable[int], low: int, high: int, what: str) -> set[int]:
    if wrong := [value for value in grid if not low <= value <= high]:
        raise InputError(f"`grid=` has {wrong[0]}. Give {what}, from {low} to {high}.")
    return set(grid)


def main(request: Request) -> Design:
    rows = _method_rows(request, LABELS)
    notes = {
        "* Not in the paper's table.": any(row.label.endswith("*") for row in rows),
        "Joint learns all tasks at once.": any(row.method == "joint" for row in rows),
    }
    note = " ".join(text for text, applies in notes.items() if applies)
    return Design("Main comparison", ("Method",), rows, note)


def protocols(request: Request) -> Design:
    numbers = _checked(request.grid or PROTOCOLS, 1, 5, "protocols") | {5}
    rows = [
        Row(
            PROTOCOLS[number],
            name,
            request.conditions._replace(protocol=number),
            label,
            number == 5,
        )
        for name, label in request.methods(_labelled(RFPROMPT)).items()
        for number in sorted(numbers)
    ]
    note = (
        "The protocols cut one pool into different tasks. The common-group EER regroups the final "
        "scores by RAMI's tasks, so it and the pooled EER compare across protocols."
    )
    return Design("Protocols", ("Method", "Protocol"), rows, note, ("common", "pooled"))


def components(request: Request) -> Design:
    own = {
        RFPROMPT: "RF-Prompt",
        published.NO_REAL_LOSS: "Without the real loss",
        published.NO_ORTHOGONALITY: "Without the orthogonality loss",
        published.UNIFORM_ROUTING: "Uniform routing",
        "rfprompt(real_tokens=0)": "Without the real prompt",
    }
    return Design("Components", ("Variant",), _method_rows(request, own))


def variants(request: Request) -> Design:
    own = {
        RFPROMPT: "RF-Prompt",
        published.DISTILLATION: "Shared prompt distillation (SPD)",
        published.FULL_ORTHOGONALITY: "Full-prompt orthogonality",
    }
    note = (
        "SPD replaces the real loss; it covers both classes, with dropout in the student. "
        "Full-prompt orthogonality inherits nothing. Both readings of the paper are ours."
    )
    return Design("Other forms of the two losses", ("Variant",), _method_rows(request, own), note)


def depth(request: Request) -> Design:
    layers, rows = request.system.config.layers, []
    quarters = [-(-layers * quarter // 4) for quarter in range(5)]
    grid = _checked(request.grid or quarters, 0, layers, "numbers of layers")
    losses = {
        "Real": ("real_layers", published.NO_REAL_LOSS),
        "Orthogonality": ("orth_layers", published.NO_ORTHOGONALITY),
    }
    for group, (setting, without) in losses.items():
        usual = min(request.setup.method_defaults.get(RFPROMPT, {}).get(setting, layers), layers)
        for count in sorted(grid | {usual}):
            # The two ends go by the names under which other studies train them.
            name = {0: without, usual: RFPROMPT}.get(count, f"rfprompt({setting}={count})")
            rows.append(Row(str(count), name, request.conditions, group, count == usual, count))
    note = "One loss covers only the first layers, and the other is unchanged. The grid is ours."
    axis = "Layers that the loss covers"
    return Design("Protection depth", ("Loss", "Layers"), rows, note, axis=axis, is_grid=True)


def tokens(request: Request) -> Design:
    # Beyond this, the experts of all tasks could not be orthogonal.
    most = request.system.config.width // len(request.setup.corpus.tasks)
    grid = _checked(request.grid or [n for n in TOKEN_COUNTS if n <= most], 1, most, "token counts")
    rows = []
    for group, setting in {"Real": "real_tokens", "Fake": "fake_tokens"}.items():
        usual = getattr(RFPrompt(), setting)
        for count in sorted(grid | {usual}):
            name = RFPROMPT if count == usual else f"rfprompt({setting}={count})"
            rows.append(Row(str(count), name, request.conditions, group, count == usual, count))
    note = "One prompt's length varies, and the other keeps 5 tokens. The grid is ours."
    axis = "Tokens in each layer"
    return Design("Token counts", ("Prompt", "Tokens"), rows, note, axis=axis, is_grid=True)


def budgets(request: Request) -> Design:
    table = request.setup.corpus.table
    counts = table[(table["split"] == "train") & (table["label"] == SPOOF)].groupby("task").size()
    scale = 1 if counts.min() > max(published.BUDGETS) else counts.min() / published.TASK_FAKES
    usual = [max(1, round(budget * scale)) for budget in published.BUDGETS]
    grid = _checked(request.grid or usual, 1, counts.min(), "numbers of fakes")
    rows = [
        Row(
            label,
            name,
            request.conditions._replace(distinct_fakes=budget),
            group=str(budget or "all"),
            is_reference=name == RFPROMPT,
            position=budget or counts.max(),
        )
        for budget in [*sorted(grid - {counts.max()}), None]
        for name, label in request.methods(
            _labelled("sequential", "ewc", "rwm", "rego", RFPROMPT)
        ).items()
    ]
    note = "Each task keeps this many distinct training fakes, repeated to their full number. "
    ours = "The draw is ours." if grid == set(published.BUDGETS) else "The draw and grid are ours."
    axis = "Distinct training fakes in each task"
    return Design("Fake budgets", ("Fakes", "Method"), rows, note + ours, axis=axis)


def backbones(request: Request) -> Design:
    usual = published.BACKBONES if request.system.model == PAPER.model else SMALL_BACKBONES
    named = {PurePath(name).name: name for name in request.backbones or usual}
    if len(named) < len(set(request.backbones)):
        raise InputError("Two of `backbones=` end in the same name. Rename one's folder.")
    rows = [
        Row(label, name, request.conditions._replace(backbone=backbone), group, name == RFPROMPT)
        for group, backbone in named.items()
        for name, label in request.methods(_labelled("sequential", RFPROMPT)).items()
    ]
    note = (
        ""
        if set(named.values()) <= set(published.BACKBONES)
        else "The choice of backbones is ours."
    )
    return Design("Backbones", ("Backbone", "Method"), rows, note)


def overlap(request: Request) -> Design:
    return Design("Overlap between tasks", ("Method",), _method_rows(request, _labelled(RFPROMPT)))


class Entry(NamedTuple):
    """A study, and which of the options that only some studies take it understands."""

    design: Callable[[Request], Design]
    takes: tuple[str, ...]


_LISTS = ("method", "leave_out")
STUDIES = {
    "main": Entry(main, _LISTS),
    "protocols": Entry(protocols, ("method", "grid")),
    "components": Entry(components, _LISTS),
    "depth": Entry(depth, ("grid",)),
    "budgets": Entry(budgets, (*_LISTS, "grid")),
    "tokens": Entry(tokens, ("grid",)),
    "variants": Entry(variants, _LISTS),
    "backbones": Entry(backbones, (*_LISTS, "backbones")),
    "overlap": Entry(overlap, ()),
}
