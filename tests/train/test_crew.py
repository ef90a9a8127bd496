import threading
from types import SimpleNamespace

import psutil
import pytest

from cljax.train import devices
from cljax.train.crew import Crew
from cljax.train.devices import Hardware


def test_work_overlaps_up_to_the_limit_and_is_concluded_where_it_was_started():
    pair, running, crowds, concluded = threading.Barrier(2), set(), [], {}

    def work(number):
        running.add(number)
        pair.wait(timeout=60)
        crowds.append(len(running))
        running.remove(number)
        return number

    with Crew() as crew:
        for number in range(6):
            crew.start(
                lambda number=number: work(number),
                lambda result: concluded.update({result: threading.current_thread()}),
                most=2,
            )
        crew.finish()
    assert max(crowds) == 2
    assert concluded == dict.fromkeys(range(6), threading.current_thread())


def test_one_failure_is_raised_and_stops_the_others():
    stopped = []
    with pytest.raises(ZeroDivisionError), Crew() as crew:
        crew.start(lambda: stopped.append(crew.stopped.wait(timeout=60)), print, most=2)
        crew.start(lambda: 1 / 0, print, most=2)
        crew.finish()
    assert stopped == [True]


def test_an_interrupt_does_not_wait_for_work_in_flight():
    release, ended = threading.Event(), []
    with pytest.raises(KeyboardInterrupt), Crew() as crew:
        crew.start(lambda: ended.append(release.wait(timeout=60)), print, most=2)
        raise KeyboardInterrupt
    assert crew.stopped.is_set() and not ended
    release.set()


@pytest.mark.parametrize(
    ("hardware", "lane_gb", "expected"),
    [
        (Hardware(memory_gb=100), 0.1, 4),
        (Hardware(), 2.5, 2),
        (Hardware(lanes=3), 0.1, 3),
        (Hardware(memory_gb=1), 2.5, 1),
        (Hardware(lanes=1), 0.1, 1),
    ],
)
def test_cores_and_memory_bound_the_threads(monkeypatch, hardware, lane_gb, expected):
    monkeypatch.setattr(devices, "on_cpu", lambda: True)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=100e9))
    monkeypatch.setattr(devices, "usable_cores", lambda: 4)
    assert hardware.side_by_side(lambda: lane_gb * 1e9) == expected
