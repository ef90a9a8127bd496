"""Method names such as `tsb+ewc(strength=100)`, and what they stand for."""

import dataclasses
import difflib
import itertools
import math
import re
import typing
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from cljax.errors import InputError
from cljax.strategies import STRATEGIES, Strategy, combine, register
from cljax.strategies.base import BEAMFORMER
from cljax.train.plan import REFERENCES, Definition
from cljax.train.schedule import Schedule

PLAIN = "naive"
MAX_METHODS = 1000
_PART = re.compile(r"(\w+)(?:\(([^()]*)\))?")
_WORD = r"[^A-Z\s(),|]*"
_BEAMFORMER_PENALTIES = {"orthogonality_weight", "sparsity_weight"}
_TRACED_SCHEDULE = {f.name for f in dataclasses.fields(Schedule) if f.type is float}


@dataclasses.dataclass(frozen=True)
class Method:
    """A strategy and the settings it is trained under.

    Attributes:
        name: As it appears in results.
        key: The name under which its trainings are stored. Equal methods have equal keys.
        first: The simpler method that gives the same first task, if there is one.
        own_training: Whether it trains otherwise than the references, which then do not fit it.
        fitted: The member of `strategy` that is closed-form, if one is.
        base: The method whose trainings that member is fitted on.
    """

    name: str
    key: str
    strategy: Strategy
    schedule: Schedule
    first: "Method | None" = None
    own_training: bool = False
    fitted: Strategy | None = None
    base: "Method | None" = None

    def key_at(self, depth: int) -> str:
        """The key of the node that holds its state after so many tasks."""
        return (self.first or self).key if depth == 1 else self.key

    def describe(self) -> Definition:
        base, first = (self.base.key, self.base.key_at(1)) if self.base else (None, None)
        settings = dataclasses.asdict(self.strategy)
        stored = self.key, self.key_at(1), base, first, self.own_training, settings
        return Definition(*stored, keeps_audio=self.strategy.keeps_audio)


def by_key(methods: Sequence[Method]) -> dict[str, Method]:
    """The methods, and those whose trainings they borrow, as nodes name them."""
    trained = [*methods, *(method.base for method in methods if method.base)]
    return {m.key: m for method in trained for m in (method, method.first) if m}


class _Part(NamedTuple):
    name: str
    values: dict[str, Any]

    def __str__(self) -> str:
        listed = ",".join(f"{key}={_spell(value)}" for key, value in sorted(self.values.items()))
        return f"{self.name}({listed})" if listed else self.name


def _spell(value: Any) -> str:
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0").replace("e+", "e")
    return str(value).lower()


def _split(text: str, separator: str) -> list[str]:
    """Splits outside parentheses."""
    return re.split(re.escape(separator) + r"(?![^(]*\))", text)


def parse_methods(
    text: str,
    parts: Collection[str],
    schedule: Schedule,
    defaults: Mapping[str, Mapping[str, Any]],
) -> list[Method]:
    """Reads a list such as `naive,tsb+ewc,gpm(share=0.9|0.97)`, where `|` spans a grid.

    Args:
        text: The list.
        parts: Those of the model. Methods that need others are refused.
        schedule: The settings that a method's own do not replace.
        defaults: By method, settings that replace the strategy's defaults.
    """
    methods: dict[str, Method] = {}
    for entry in filter(None, _split("".join(text.lower().split()), ",")):
        grids = [_parse_part(part, parts) for part in _split(entry, "+")]
        _check_combination([grid[0].name for grid in grids])
        _check_count(len(methods) + math.prod(map(len, grids)))
        for chosen in itertools.product(*grids):
            method = _build(chosen, schedule, defaults)
            methods.setdefault(method.name, method)
    if not methods:
        raise InputError(f"`method=` names no method. Choose from {', '.join(STRATEGIES)}.")
    return list(methods.values())


def spelled(strategy: Strategy, defaults: Mapping[str, Mapping[str, Any]]) -> str:
    """The name that `parse_methods` reads as this very strategy. A new class is registered."""
    if members := getattr(strategy, "members", None):
        return "+".join(spelled(member, defaults) for member in members)
    kind = type(strategy)
    name = next((n for n, known in STRATEGIES.items() if known is kind), kind.__name__.lower())
    register(name, kind)
    usual = {field.name: field.default for field in dataclasses.fields(kind)}
    usual |= defaults.get(name, {})
    values = {key: getattr(strategy, key) for key in usual}
    if odd := [k for k, v in values.items() if isinstance(v, str) and not re.fullmatch(_WORD, v)]:
        raise InputError(f"{name}'s {odd[0]} must be one word in lower case, to go in its name.")
    return str(_Part(name, {key: value for key, value in values.items() if value != usual[key]}))


def needs_of(text: str) -> dict[str, tuple[str, ...]]:
    """The parts of a model that each method in a list needs. Reading it properly comes later."""
    names = re.findall(r"\w+", re.sub(r"\([^)]*\)", "", text.lower()))
    return {name: STRATEGIES[name].needs for name in names if name in STRATEGIES}


def _check_count(count: int) -> None:
    if count > MAX_METHODS:
        raise InputError(f"`method=` spans over {MAX_METHODS} methods. Use a smaller grid.")


def _kind(name: str) -> type[Strategy]:
    return Strategy if name in REFERENCES else STRATEGIES[name]


def _parse_part(text: str, parts: Collection[str]) -> list[_Part]:
    match, known = _PART.fullmatch(text), [*STRATEGIES, *REFERENCES]
    if not match:
        raise InputError(f"Cannot read the method '{text}'. Write it as in ewc(strength=100).")
    name, listed = match.groups("")
    if name not in known:
        guess = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
        raise InputError(
            f"There is no method '{name}'.{guess} Choose from {', '.join(known)}, or give "
            "`plugin=` the file that registers it."
        )
    if lacking := [part for part in _kind(name).needs if part not in parts]:
        raise InputError(
            f"{name} needs {lacking[0]}, which this model does not have. `cljax methods` lists "
            "what each method needs."
        )
    hints = typing.get_type_hints(_kind(name))
    own = {field.name: hints[field.name] for field in dataclasses.fields(_kind(name))}
    shared = _TRACED_SCHEDULE - (set() if BEAMFORMER in parts else _BEAMFORMER_PENALTIES)
    shared = shared if _kind(name).uses_weights else set()
    types = {} if name in REFERENCES else dict.fromkeys(sorted(shared), float) | own
    grid: dict[str, list[Any]] = {}
    for setting in filter(None, listed.split(",")):
        key, _, values = setting.partition("=")
        if key not in types or key in grid:
            problem = "is given twice" if key in grid else "is not one of its settings"
            raise InputError(f"{text}: '{key}' {problem}. It takes {', '.join(types) or 'none'}.")
        grid[key] = [_parse_value(f"{name}'s {key}", v, types[key]) for v in values.split("|")]
    _check_count(math.prod(map(len, grid.values())))
    points = itertools.product(*grid.values())
    return [_Part(name, dict(zip(grid, point, strict=True))) for point in points]


def _parse_value(setting: str, text: str, kind: Any) -> Any:
    if kind in (int, float):
        try:
            if 0 <= kind(text) < math.inf:
                return kind(text)
        except ValueError:
            pass
        noun = "whole number" if kind is int else "number"
        raise InputError(f"{setting} must be a {noun}, 0 or more, not '{text}'.")
    if kind is str:
        return text
    choices = {_spell(c): c for c in ((True, False) if kind is bool else typing.get_args(kind))}
    if text not in choices:
        raise InputError(f"{setting} must be {' or '.join(choices)}, not '{text}'.")
    return choices[text]


def _check_combination(names: Sequence[str]) -> None:
    for one, other in itertools.combinations(names, 2):
        role = _kind(one).role
        if one == other or Strategy in (_kind(one), _kind(other)):
            raise InputError(f"{one}+{other} adds nothing. Separate methods with a comma.")
        if role is not None and role == _kind(other).role:
            raise InputError(f"{one} and {other} cannot be combined: both take charge of {role}.")
        kinds = _kind(one), _kind(other)
        if all(k.closed_form for k in kinds) or not all(k.uses_weights for k in kinds):
            raise InputError(
                f"{one} and {other} cannot be combined: one would ignore what the other learns. "
                "Separate methods with a comma."
            )


def _build(
    parts: Sequence[_Part], schedule: Schedule, defaults: Mapping[str, Mapping[str, Any]]
) -> Method:
    members: list[_Part] = []
    changes: dict[str, float] = {}
    for name, values in parts:
        fields = {field.name for field in dataclasses.fields(_kind(name))}
        own = {key: value for key, value in values.items() if key in fields}
        changes |= {key: value for key, value in values.items() if key not in fields}
        if _kind(name) is not Strategy:
            members.append(_Part(name, own))

    def method(chosen: list[_Part]) -> Method:
        *others, last = chosen or [_Part(PLAIN, {})]
        key = "+".join(map(str, [*others, _Part(last.name, last.values | changes)]))
        strategy = combine([_kind(n)(**{**defaults.get(n, {}), **own}) for n, own in chosen])
        return Method(key, key, strategy, dataclasses.replace(schedule, **changes))  # type: ignore[arg-type]

    def with_first(chosen: list[_Part]) -> Method:
        early = [
            _Part(name, {k: v for k, v in own.items() if k not in _kind(name).later_settings})
            for name, own in chosen
            if not _kind(name).starts_plain
        ]
        return dataclasses.replace(method(chosen), first=method(early) if early != chosen else None)

    closed = [member for member in members if _kind(member.name).closed_form]
    trained = [member for member in members if member not in closed]
    if closed:
        fitted = method(closed).strategy
        base = with_first(trained) if fitted.uses_weights else None
        # First among the members, so that its forward pass is the outermost.
        whole = dataclasses.replace(method(closed + trained), fitted=fitted, base=base)
    else:
        whole = with_first(trained)
    name = "+".join(map(str, parts))
    own_training = whole.schedule != schedule or not whole.strategy.uses_weights
    return dataclasses.replace(whole, name=name, own_training=own_training)
