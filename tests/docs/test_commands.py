import ast
import contextlib
import functools
import inspect
import io
import re
from itertools import pairwise
from unittest import mock

import pytest
import tyro
from manual import PAGES, ROOT, blocks, call, plugins_of, spans, statements

from cljax import load_plugins
from cljax.cli import COMMANDS
from cljax.errors import InputError
from cljax.strategies.base import BACKBONE, BEAMFORMER
from cljax.train.methods import parse_methods
from cljax.train.schedule import Schedule

SCRIPTS = {f"experiments/{path.name}": path for path in sorted(ROOT.glob("experiments/*.py"))}
PARTS = {"remasc": [BEAMFORMER], "rami": [BACKBONE], "study": [BACKBONE]}
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
HIDDEN = re.compile("Suppress|ClassVar")


class Parsed(BaseException):
    """Stops a command once it has read its arguments."""


def check_methods(text, command=None):
    parse_methods(text, PARTS.get(command, [BEAMFORMER, BACKBONE]), Schedule(), {})


def check_command(words):
    """Gives the words to the real parser, and stops before any work."""
    parse = tyro.cli

    def only_parse(target, **settings):
        if inspect.isfunction(target):
            target = functools.wraps(target)(lambda *_, **__: None)
        raise Parsed(parse(target, **settings))

    with mock.patch.object(tyro, "cli", only_parse), pytest.raises(Parsed) as stopped:
        call(words)
    (parsed,) = stopped.value.args
    load_plugins(*getattr(parsed, "plugin", ()))
    options = getattr(parsed, "command", None)
    command = next((name for name, kind in COMMANDS.items() if type(options) is kind), None)
    for field in ("method", "leave_out"):
        if text := getattr(options, field, None):
            check_methods(text, command)


def commands_in(scripts):
    return [words for script in scripts for words in statements(script) if isinstance(words, list)]


def inline_code(page):
    return [span.content for span in spans(page) if span.type == "code_inline"]


@functools.cache
def help_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit, match="0"):
        call(["cljax", *command, "--help"])
    return printed.getvalue()


@functools.cache
def known_flags():
    scripts = [*ROOT.glob("benchmarks/*.py"), *SCRIPTS.values()]
    texts = [help_of(), *map(help_of, COMMANDS)]
    texts += [path.read_text(encoding="utf-8") for path in scripts]
    return set(FLAG.findall(" ".join(texts)))


def field_docstrings(options):
    """The text under each field, or None, with that of a subclass taking over."""
    found = {}
    for kind in reversed(options.__mro__[:-1]):
        body = ast.parse(inspect.getsource(kind)).body[0].body
        for field, below in pairwise([*body, None]):
            if isinstance(field, ast.AnnAssign) and HIDDEN.search(ast.unparse(field.annotation)):
                found.pop(field.target.id, None)
            elif isinstance(field, ast.AnnAssign):
                found[field.target.id] = below.value.value if isinstance(below, ast.Expr) else None
    return found


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_command_lines_parse(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in (block for block in blocks(PAGES[name]) if block.file):
        (tmp_path / block.file).write_text(block.text, encoding="utf-8")
    with plugins_of(PAGES[name]):
        for words in commands_in(b.text for b in blocks(PAGES[name]) if b.language != "python"):
            check_command(words)
    for words in commands_in(inline_code(PAGES[name])):
        if len(words) > 2:
            check_command(words)
        elif len(words) == 2:
            assert words[1] in (*COMMANDS, *SCRIPTS, "--help")


@pytest.mark.parametrize("name", PAGES)
def test_the_options_that_a_page_mentions_exist(name):
    for code in (code for code in inline_code(PAGES[name]) if code.startswith("--")):
        assert set(FLAG.findall(code)) <= known_flags(), code
        for methods in re.findall(r"--method '?([^\s']+)", code):
            check_methods(methods)


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_command_lines_that_head_a_script_parse(name):
    source = SCRIPTS[name].read_text(encoding="utf-8")
    lines = re.findall(r"^    python .*", ast.get_docstring(ast.parse(source)), re.MULTILINE)
    assert lines
    for words in commands_in(lines):
        check_command(words)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("cljax remasc --ordering-count 2", SystemExit),
        ("srun -n 2 cljax rami --method tsb", InputError),
        ("m=ewx\ntrue && .venv/bin/python experiments/remasc.py \\\n --method $m", InputError),
        ("cljax remasc --method ewc(strength=1)", AssertionError),
    ],
)
def test_a_wrong_command_line_is_caught(line, error):
    with pytest.raises(error):
        check_command(*commands_in([line]))


@pytest.mark.parametrize("command", COMMANDS)
def test_help_describes_the_command_and_every_option(command):
    options = COMMANDS[command]
    letters = functools.partial(re.sub, r"\x1b\[\d*m|\W", "")
    assert not options.__doc__.startswith(f"{options.__name__}(")
    for name, text in {command: options.__doc__, **field_docstrings(options)}.items():
        assert text and letters(text) in letters(help_of(command)), name
