"""What a sweep shows while it works: progress, remarks and tables."""

import contextlib
import dataclasses
import datetime
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console, RenderableType
from rich.progress import Progress, TaskID, TimeElapsedColumn

LOG_EVERY_SECONDS = 30
# An epoch of many lanes can take minutes, and the estimate needs several.
SPEED_WINDOW_SECONDS = 3600


@dataclasses.dataclass(frozen=True)
class Screen:
    """The terminal or the notebook.

    Attributes:
        reword: Puts a message in the words of the interface at hand.
        quiet: Show nothing, as on all hosts but the first.
    """

    reword: Callable[[str], str] = str
    quiet: bool = False

    def say(self, text: str) -> None:
        """Prints a line of the results."""
        if not self.quiet:
            print(self.reword(text), flush=True)

    def remark(self, text: str) -> None:
        """Prints what the user should know, apart from the results."""
        if not self.quiet:
            line = f"cljax: {self.reword(text)}".encode(errors="backslashreplace").decode()
            print(line, file=sys.stderr, flush=True)

    def table(self, table: RenderableType) -> None:
        Console(markup=False, emoji=False, highlight=False, quiet=self.quiet).print(table)

    @contextlib.contextmanager
    def progress(self) -> Iterator[Callable[[str, int, int], None]]:
        """Yields `show(label, done, total)`, with a bar for each label. A log file gets lines."""
        console = Console(stderr=True, quiet=self.quiet)
        bars = Progress(
            *Progress.get_default_columns(),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            speed_estimate_period=SPEED_WINDOW_SECONDS,
            disable=not console.is_terminal,
        )
        by_label: dict[str, TaskID] = {}
        logged_at = time.monotonic()

        def show(label: str, done: int, total: int) -> None:
            nonlocal logged_at
            if label not in by_label:
                by_label[label] = bars.add_task(label, total=total)
            bars.update(by_label[label], completed=done, total=total)
            if done >= total:
                bars.remove_task(by_label.pop(label))
            elif not console.is_terminal and time.monotonic() - logged_at > LOG_EVERY_SECONDS:
                logged_at = time.monotonic()
                left = next(bar.time_remaining for bar in bars.tasks if bar.id == by_label[label])
                remaining = f", {datetime.timedelta(seconds=left)} left" if left else ""
                console.print(f"{label}: {done / total:.0%}{remaining}", highlight=False)

        with bars:
            yield show
