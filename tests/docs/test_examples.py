import ast
import doctest
import importlib
import shutil
from pathlib import Path

import pytest
import soundfile
from manual import PAGES, ROOT, Block, bash, blocks, call, plugins_of, statements
from own_recordings import voice

from cljax.data.simulation import SimulationSettings, simulate

# Their examples neither train nor download.
QUICK = {f"docs/{name}.md" for name in ("own-data", "runs")}
WITH_EXAMPLES = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
    for name, page in PAGES.items()
    if any(block.runs for block in blocks(page))
]
WITH_DOCTESTS = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("cljax/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
TRIALS = [("a", 2.5, "bonafide"), ("b", 0.1, "bonafide"), ("c", 0.3, "spoof"), ("d", -1, "spoof")]


def write_clip(path, seed=0):
    """With as many channels as the example manifests' files, so that pages share programs."""
    soundfile.write(path, voice(seed, channels=2), 16_000)


def write_recordings(path):
    lines = ["path,label,task"]
    for take in range(60):
        write_clip(f"{take}.wav", take)
        lines.append(f"{take}.wav,{('genuine', 'spoof')[take % 2]},{('office', 'car')[take // 30]}")
    path.write_text("\n".join(lines))


def write_example_manifests(path):
    """By the code that the manual gives for them."""
    if not path.exists():
        exec(blocks(PAGES["docs/own-data.md"])[0].text, {})


def write_remasc(path):
    sizes = {"core_utterances": 24, "eval_utterances": 4, "clip_seconds": 0.2, "spots": 1}
    simulate(SimulationSettings(**sizes, sample_rate_hz=16_000), path.stem)
    shutil.make_archive(path.stem, "zip", path.stem)


def trials(line, header=""):
    return lambda path: path.write_text(header + "".join(line.format(*row) for row in TRIALS))


GIVEN = {
    "clip.wav": write_clip,
    "recordings.csv": write_recordings,
    "office.csv": write_example_manifests,
    "car.csv": write_example_manifests,
    "ReMASC.zip": write_remasc,
    "scores.csv": trials("{1},{2}\n", "score,label\n"),
    "scores.txt": trials("{0} {1}\n"),
    "ASVspoof2019.LA.cm.eval.trl.txt": trials("LA_0001 {0} - - {2}\n"),
}


def run_page(page):
    names = {"__name__": "__main__"}
    for block in (block for block in blocks(page) if block.runs):
        print(f"{page.name}:{block.line}")
        for name in block.given:
            GIVEN[name](Path(name))
        if block.file:
            Path(block.file).write_text(block.text, encoding="utf-8")
            continue
        if block.language == "python":
            exec(compile("\n" * block.line + block.text, page, "exec"), names)
            continue
        for statement in statements(block.text):
            (bash if isinstance(statement, str) else call)(statement)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
@pytest.mark.slow
def test_a_pages_examples_run_in_order(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with plugins_of(PAGES[name]):
        run_page(PAGES[name])


def test_a_model_of_ones_own_takes_under_forty_lines():
    model, commands, *_ = blocks(PAGES["docs/extending.md"])
    assert model.file == "mine.py" and commands.runs
    assert len((model.text + commands.text).splitlines()) < 40


@pytest.mark.parametrize("name", PAGES)
def test_every_block_is_run_or_says_why_not(name):
    unnamed = [b.line for b in blocks(PAGES[name]) if b.language not in ("python", "sh", "text")]
    assert not unnamed, f"Start the blocks at lines {unnamed} of {name} with python, sh or text."


@pytest.mark.parametrize("name", PAGES)
def test_python_that_is_not_run_still_imports(name):
    for block in blocks(PAGES[name]):
        if block.language == "python" and block.not_run:
            tree = ast.parse(block.text)
            tree.body = [s for s in tree.body if isinstance(s, ast.Import | ast.ImportFrom)]
            exec(compile(tree, name, "exec"), {})


@pytest.mark.parametrize("module", WITH_DOCTESTS)
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(importlib.import_module(module.removesuffix(".__init__")))
    assert attempted and not failed


@pytest.mark.parametrize(
    ("language", "code", "error"),
    [
        ("python", "import cljax\ncljax.load_run('absent')", ValueError),
        ("sh", "cljax metrics absent.csv", SystemExit),
        ("sh", "false\ncljax methods", AssertionError),
    ],
)
def test_a_wrong_example_fails_unless_it_is_marked(language, code, error, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, fenced = tmp_path / "page.md", f"```{language}\n{code}\n```\n"
    page.write_text(f"<!-- not run: it is wrong -->\n{fenced}")
    assert blocks(page) == [Block(2, language, f"{code}\n", "it is wrong")]
    run_page(page)
    page.write_text(f"<!-- not run: it is not directly above -->\n\nText.\n\n{fenced}")
    with pytest.raises(error):
        run_page(page)
