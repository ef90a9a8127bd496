import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
from toy import toy

import cljax
from cljax.optim.paths import by_path
from cljax.strategies import STRATEGIES, Strategy

PAGE = (Path(__file__).parents[2] / "docs" / "new-method.md").read_text(encoding="utf-8")


def block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_pages_script_runs_by_the_pages_command(tmp_path, monkeypatch):
    _, script, *arguments = shlex.split(block("sh"))
    assert len(block("python").splitlines()) < 60
    monkeypatch.chdir(tmp_path)
    Path(script).write_text(block("python"), encoding="utf-8")
    monkeypatch.setattr("cljax.presets.remasc.load_remasc", lambda *_, **__: toy())
    small = ["--seeds", "1", "--orderings", "1-2", "--no-references"]
    monkeypatch.setattr(sys, "argv", [script, *arguments, *small])
    try:
        runpy.run_path(script, run_name="__main__")
        run = cljax.load_run(arguments[-1])

        def drift(method):
            old, new = (by_path(run.state(method, prefix).params) for prefix in ("1", "1-2"))
            weights = run.note(method, "1")["sensitivity"]
            return sum(np.sum(w * (new[path] - old[path]) ** 2) for path, w in weights.items())

        assert drift("sensitivity(strength=100)") < drift("sensitivity(strength=0)") / 5
    finally:
        STRATEGIES.pop("sensitivity", None)


def test_the_page_lists_every_hook_in_order():
    hooks = [name for name, x in vars(Strategy).items() if callable(x) and name[0] != "_"]
    assert re.findall(r"^\| `(\w+)\(", PAGE, re.MULTILINE) == [
        h for h in hooks if not h.endswith("_bytes")
    ]
