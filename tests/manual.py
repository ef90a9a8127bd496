"""The manual's pages as examples, command lines and links. docs/architecture.md gives the rules."""

import contextlib
import dataclasses
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

from markdown_it import MarkdownIt

from cljax.cli import main
from cljax.strategies import STRATEGIES
from cljax.systems import SYSTEMS

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path
    for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
}
_MARK = re.compile(r"<!-- (not run|given|file): (\S.*?) -->\s*")
_CALL = re.compile(r"([^#]*?)(?<![\w-])(cljax|python experiments/\w+\.py)((?: .*)?)")
_ASSIGNMENT = re.compile(r"""\w+=("[^"]*"|'[^']*'|\S*)""")


@dataclasses.dataclass(frozen=True)
class Block:
    """A fenced block, with what the comment above it says."""

    line: int
    language: str
    text: str
    not_run: str = ""
    given: tuple[str, ...] = ()
    file: str = ""

    @property
    def runs(self):
        return self.language in ("python", "sh") and not self.not_run


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def spans(page):
    return [span for token in tokens(page) for span in token.children or ()]


def blocks(page):
    found, mark = [], None
    for token in tokens(page):
        if token.type in ("fence", "code_block"):
            said = {mark[1]: mark[2]} if mark else {}
            given = tuple(said.get("given", "").replace(",", " ").split())
            line = token.map[0] + 1
            not_run, file = said.get("not run", ""), said.get("file", "")
            found.append(Block(line, token.info, token.content, not_run, given, file))
        mark = _MARK.fullmatch(token.content) if token.type == "html_block" else None
    return found


def statements(script):
    """Splits a script into calls of the product, as lists of words, and the text between them.

    Bash itself splits the words, so a method that lacks its quotes fails as it would for a user.
    """
    variables, between = "", ""
    for line in re.split(r"\n| && ", script.replace("\\\n", " ")):
        if call := _CALL.fullmatch(line):
            if between.strip():
                yield between
            words = bash(f"{variables}printf '%s\\0' {call[2]}{call[3]}")
            yield words.split("\0")[:-1]
            between = variables
        else:
            variables += f"{line}\n" if _ASSIGNMENT.fullmatch(line) else ""
            between += f"{line}\n"
    if between.strip():
        yield between


def bash(script):
    done = subprocess.run(["bash", "-euc", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{script}\n{done.stderr}"
    return done.stdout


@contextlib.contextmanager
def plugins_of(page):
    """Forgets afterwards what the page's files registered, and that they were imported."""
    with mock.patch.dict(SYSTEMS), mock.patch.dict(STRATEGIES):
        try:
            with mock.patch.object(sys, "path", [*sys.path]):
                yield
        finally:
            for block in blocks(page):
                sys.modules.pop(Path(block.file).stem, None)


def call(words):
    """Runs a command line in this process, so that examples share their compiled programs."""
    if words[0] == "cljax":
        return main(words[1:])
    with mock.patch.object(sys, "argv", words[1:]):
        return runpy.run_path(str(ROOT / words[1]), run_name="__main__")
