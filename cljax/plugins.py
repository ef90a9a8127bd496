"""Importing the code that registers a user's models and methods."""

import functools
import importlib
import importlib.metadata
import importlib.util
import sys
from pathlib import Path

from cljax.errors import InputError

ENTRY_POINT_GROUP = "cljax.plugins"


@functools.cache
def _installed() -> list[importlib.metadata.EntryPoint]:
    return list(importlib.metadata.entry_points(group=ENTRY_POINT_GROUP))


def load_plugins(*named: Path | str) -> None:
    """Imports the plugins of installed packages, and these Python files or modules."""
    for entry in _installed():
        importlib.import_module(entry.module)
    for name in map(str, named):
        module, file = name, Path(name).expanduser().resolve()
        if name.endswith(".py"):
            if not file.is_file():
                raise InputError(f"The plugin {name} does not exist. Check its path.")
            # As for a script, so that it can import the files beside it.
            sys.path.append(str(file.parent))
            importlib.invalidate_caches()
            module = file.stem
        try:
            found = importlib.util.find_spec(module)
        except (ImportError, ValueError):
            found = None
        if found is None:
            raise InputError(
                f"Cannot import the plugin {name}. Give an installed module, or a .py file with "
                "no other dot in its name."
            )
        if name.endswith(".py") and Path(found.origin or "").resolve() != file:
            raise InputError(f"The plugin {name} is named like {found.origin}. Rename it.")
        importlib.import_module(module)
