import json
import os
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def test_notebooks_are_stored_without_outputs():
    cells = [cell for path in NOTEBOOKS for cell in json.loads(path.read_bytes())["cells"]]
    assert cells and not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_the_notebooks_run_in_order(tmp_path, monkeypatch):
    # The kernel is started as `python`, which must be this one.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    shown = []
    for path in NOTEBOOKS:
        notebook = nbformat.read(path, as_version=4)
        NotebookClient(notebook, resources={"metadata": {"path": str(tmp_path)}}).execute()
        shown.append(json.dumps([cell.get("outputs") for cell in notebook.cells]))
    sweep, reading = shown
    assert "EER in percent, on simulated data" in sweep
    assert "treescope" in reading and "batch_stats" in reading and "image/png" in reading
