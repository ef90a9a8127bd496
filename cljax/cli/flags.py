"""The library names an option as a Python keyword. On the command line it is a flag."""

import re

from cljax.screen import Screen


def as_flags(message: str) -> str:
    """Rewrites `batch_size=8`, in backticks, as --batch-size 8."""

    def flag(match: re.Match[str]) -> str:
        name, value = match[1].replace("_", "-"), match[2]
        switches = {"": f"--{name}", "True": f"--{name}", "False": f"--no-{name}"}
        return switches.get(value, f"--{name} {value}")

    return re.sub(r"`([a-z_]+)=([^`]*)`", flag, message)


SCREEN = Screen(as_flags)
