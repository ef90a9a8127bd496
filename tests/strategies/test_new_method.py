import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from manual import PAGES, blocks, call, plugins_of, statements
from toy import toy

import cljax
from cljax.optim.paths import by_path
from cljax.presets.common import Placed, experiment_of
from cljax.strategies import Strategy

PAGE = PAGES["docs/extending.md"]


def on_the_toy_model(options, screen):
    return Placed(experiment_of(options, toy(), 1, references=False), options.out)


@pytest.mark.parametrize("form", ["plugin", "script"])
@pytest.mark.slow
def test_the_pages_method_runs_by_the_pages_command(form, tmp_path, monkeypatch):
    code, command = (block for block in blocks(PAGE) if "sensitivity" in block.text)
    (words,) = statements(command.text.strip())
    folder, small = words[-1], ["--orderings", "1-2"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cljax.presets.remasc.place", on_the_toy_model)
    Path(code.file).write_text(code.text, encoding="utf-8")
    with plugins_of(PAGE):
        if form == "plugin":
            call([*words, *small])
        else:
            runpy.run_path(code.file)
            monkeypatch.setattr(sys, "argv", [code.file, *words[3:], *small])
            cljax.cli.main()
        run = cljax.load_run(folder)

        def drift(method):
            old, new = (by_path(run.state(method, prefix).params) for prefix in ("1", "1-2"))
            weights = run.note(method, "1")["sensitivity"]
            return sum(np.sum(w * (new[path] - old[path]) ** 2) for path, w in weights.items())

        assert drift("sensitivity(strength=100)") < drift("sensitivity(strength=0)") / 5


def test_the_page_lists_every_hook_in_order_and_every_class_attribute():
    text = PAGE.read_text(encoding="utf-8")
    hooks = [name for name, x in vars(Strategy).items() if callable(x) and name[0] != "_"]
    assert re.findall(r"^\| `(\w+)\(", text, re.MULTILINE) == hooks
    assert [name for name in Strategy.__annotations__ if f"`{name}`" not in text] == []
