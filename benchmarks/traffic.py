"""The bytes that each kernel reads and writes, from the text of a program that XLA optimised.

Caches and whatever a library does inside one call are left out, so this is no timing.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_FREE = {
    "bitcast",
    "constant",
    "fusion-done",
    "get-tuple-element",
    "opt-barrier",
    "parameter",
    "tuple",
}
_PARTIAL_READS = {"dynamic-slice", "gather", "slice"}
_UPDATE = "dynamic-update-slice"
_ARRAY = re.compile(r"\b(?P<type>pred|[a-z]+\d\w*)\[(?P<sizes>[\d,]*)\]")
_HEADING = re.compile(r"(?P<entry>ENTRY )?%(?P<name>\S+) ")
_LINE = re.compile(
    r"%(?P<name>\S+) = (?P<results>.+?) (?P<kind>[a-z-]+)\((?P<inputs>.*?)\)(?P<notes>.*)"
)


class Kernel(NamedTuple):
    """One kernel. `moved_bytes` covers all its launches; `source` is the JAX code that it runs.

    Attributes:
        repeats: Whether it is in a loop of unknown length, such as that over an epoch's batches.
    """

    name: str
    results: str
    source: str
    launches: int
    moved_bytes: int
    repeats: bool


class _Operation(NamedTuple):
    kind: str
    results: list[tuple[str, str]]
    inputs: list[str]
    notes: str

    @property
    def size_bytes(self) -> int:
        return sum(_array_bytes(*array) for array in self.results)

    def note(self, pattern: str, default: str = "") -> str:
        found = re.search(pattern, self.notes)
        return found[1] if found else default


_Body = dict[str, _Operation]


def _array_bytes(type_name: str, sizes: str) -> int:
    bits = re.search(r"\d+", type_name)
    return math.prod(map(int, re.findall(r"\d+", sizes))) * (int(bits[0]) if bits else 8) // 8


def _parse(text: str) -> dict[str, _Body]:
    """Each computation's operations by name. The entry is named by the empty string."""
    bodies: dict[str, _Body] = {}
    body: _Body = {}
    for line in text.splitlines():
        if heading := _HEADING.match(line):
            body = bodies["" if heading["entry"] else heading["name"]] = {}
        elif found := _LINE.search(line):
            results, inputs = _ARRAY.findall(found["results"]), found["inputs"]
            # A library call ends its results with a workspace, which it need not touch.
            if found["kind"] == "custom-call" and results[1:] and results[-1][0] in ("s8", "u8"):
                results.pop()
            names = re.findall(r"%([^\s,]+)", inputs)
            body[found["name"]] = _Operation(found["kind"], results, names, found["notes"])
    return bodies


def _bytes_read(body: _Body, name: str) -> int:
    """How much a fusion reads of one array. An update in place reads none of its target."""
    whole = body[name].size_bytes

    def by(user: str) -> int:
        operation = body[user]
        if operation.kind == "bitcast":
            return _bytes_read(body, user)
        if operation.inputs[0] == name and operation.kind in _PARTIAL_READS:
            return operation.size_bytes
        return 0 if operation.inputs[0] == name and operation.kind == _UPDATE else whole

    return min(whole, sum(by(user) for user in body if name in body[user].inputs))


def _fused_bytes(fusion: _Operation, body: _Body) -> int:
    read = sum(_bytes_read(body, name) for name in body if body[name].kind == "parameter")
    updates = [operation for operation in body.values() if operation.kind == _UPDATE]
    kept = sum(update.size_bytes - body[update.inputs[1]].size_bytes for update in updates)
    return read + max(fusion.size_bytes - kept, 0)


def kernels(text: str) -> list[Kernel]:
    """A program's kernels. A loop counts once if its length is known only when it runs."""
    bodies = _parse(text)

    def walk(body: _Body, launches: int, repeats: bool) -> Iterator[Kernel]:
        for name, operation in body.items():
            if operation.kind in _FREE:
                continue
            inner = operation.note(r"\b(?:body|calls|to_apply)=%([^\s,]+)")
            if operation.kind in ("call", "while"):
                trips = operation.note(r"known_trip_count\W+n\W+(\d+)")
                unknown = operation.kind == "while" and not trips
                yield from walk(bodies[inner], launches * int(trips or 1), repeats or unknown)
                continue
            if operation.kind == "fusion-start":
                # It runs beside others, and its own results list its inputs too.
                operation = next(x for x in body.values() if name in x.inputs)._replace(
                    kind="fusion", notes=operation.notes
                )
            if operation.kind == "fusion":
                moved = _fused_bytes(operation, bodies[inner])
            else:
                moved = sum(x.size_bytes for x in (operation, *map(body.get, operation.inputs)))
            results = " ".join(f"{kind}[{sizes}]" for kind, sizes in operation.results)
            source = operation.note(r'op_name="(.*?)"')
            yield Kernel(name, results, source, launches, launches * moved, repeats)

    return list(walk(bodies[""], 1, False))
