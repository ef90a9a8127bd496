"""Task names as people write them, and the keys that stand for them in orderings and tables."""

import hashlib
import re
from collections.abc import Iterator, Mapping

from cljax.errors import InputError

MAX_KEY_CHARACTERS = 40
_SLUG_CHARACTERS = 24
# Words with a meaning in results.csv or in orderings, and those that pandas reads as missing.
_RESERVED = {"pooled", "all", "na", "nan", "null", "none"}
_Orderings = tuple[tuple[str, ...], ...]


def task_key(name: str) -> str:
    """The name itself if it is one word, or else its words and a hash.

    Keys are joined with `-`, `+` and `,`. One depends on no other task, so a task has the same
    key in every manifest.
    """
    is_word = re.fullmatch(r"\w+(\.\w+)*", name) and name.lower() not in _RESERVED
    if is_word and len(name) <= MAX_KEY_CHARACTERS:
        return name
    slug = re.sub(r"\W+", "_", name)[:_SLUG_CHARACTERS].strip("_") or "task"
    return f"{slug}_{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def orderings_in_keys(text: str, titles: Mapping[str, str]) -> str:
    """Rewrites a list of orderings that names tasks by their titles, their keys or both.

    Args:
        text: The orderings as a user writes them. `all` and `random:N` are returned as they are.
        titles: Each task's title, by its key.
    """
    if re.fullmatch(r"(?i)\s*(all|random\s*:.*)?\s*", text) or all(
        key == title for key, title in titles.items()
    ):
        return text
    keys = {title: key for key, title in titles.items()} | {key: key for key in titles}
    readings = _readings(text.strip(), keys)
    first, second = next(readings, None), next(readings, None)
    if first is None:
        listed = ", ".join(k if k == title else f"{title!r} ({k})" for k, title in titles.items())
        raise InputError(
            f"Cannot read `orderings=` {text!r}. Join tasks with - and orderings with commas, and "
            f"have the same tasks once in each. The tasks are {listed}."
        )
    if second is not None:
        choices = (repr(_spell(reading, " - ")) for reading in (first, second))
        raise InputError(f"`orderings=` {text!r} is ambiguous. Write {' or '.join(choices)}.")
    return _spell(first, "-")


def _spell(orderings: _Orderings, joint: str) -> str:
    return ",".join(map(joint.join, orderings))


def _readings(text: str, keys: Mapping[str, str]) -> Iterator[_Orderings]:
    """Each way to read the text as orderings of the same tasks."""
    separator = re.compile(r"\s*(-|,|\Z)\s*")
    waiting: list[tuple[int, _Orderings, tuple[str, ...]]] = [(0, (), ())]
    while waiting:
        start, done, begun = waiting.pop()
        for name, key in keys.items():
            after = text.startswith(name, start) and separator.match(text, start + len(name))
            if not after or key in begun:
                continue
            ordering = (*begun, key)
            if after[1] == "-":
                waiting.append((after.end(), done, ordering))
            elif not done or set(done[0]) == set(ordering):
                if after.end() == len(text):
                    yield (*done, ordering)
                else:
                    waiting.append((after.end(), (*done, ordering), ()))
