"""Trainings side by side, in threads that share their compiled programs.

A small step is too short to split among a CPU's cores, so each core takes a training instead.
"""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Self

# The thread that starts them also takes their notes and scores them, and cannot serve more.
MOST_THREADS = 8


class Crew:
    """Runs work in threads, and whatever follows each piece in the thread that started it.

    Attributes:
        stopped: Set once results are no longer wanted. Work should then end soon.
    """

    def __init__(self) -> None:
        self.stopped = threading.Event()
        self._threads = ThreadPoolExecutor(MOST_THREADS)
        self._running: dict[Future[Any], Callable[[Any], None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.stopped.set()
        # A compiled call cannot be stopped, and may take minutes.
        self._threads.shutdown(wait=error is not KeyboardInterrupt)

    def start(self, work: Callable[[], Any], then: Callable[[Any], None], most: int) -> None:
        """Starts `work` once fewer than `most` are running. `then` takes its result."""
        if most == 1:
            self.finish()
            return then(work())
        while len(busy := [future for future in self._running if not future.done()]) >= most:
            wait(busy, return_when=FIRST_COMPLETED)
        self._running[self._threads.submit(work)] = then
        self._conclude()

    def finish(self) -> None:
        """Returns once all work, and all that follows it, is done."""
        while self._running:
            wait(self._running, return_when=FIRST_COMPLETED)
            self._conclude()

    def _conclude(self) -> None:
        done = [future for future in self._running if future.done()]
        for future in sorted(done, key=lambda future: future.exception() is not None):
            self._running.pop(future)(future.result())
