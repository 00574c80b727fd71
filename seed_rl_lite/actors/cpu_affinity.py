"""Pins the learner and the actors to one core while other programs keep the machine busy."""

import contextlib
import os
import time
from collections.abc import Sequence

import psutil

from seed_rl_lite.actors.cores import allowed_cores

_SURVEY_SECONDS = 0.5
_NO_ROOM, _ROOM = 0.1, 0.3  # A run is pinned below the first number of idle cores, and unpinned above the second.
_ABOUT_ONE = 1.25


class CpuAffinity:
    """Pins this thread and the actors to the same core while other programs leave the run only about one core.

    They then hand that core directly to each other. On separate cores, each would wait for the scheduler at every step.
    """

    def __init__(self) -> None:
        self._cores = allowed_cores()
        self.core: int | None = None
        self._last: tuple[float, ...] | None = None

    def adjust(self, actors: Sequence[int]) -> None:
        """Measures the load, and pins or unpins as needed. Call it regularly with the actors' process ids."""
        if len(self._cores) < 2 or (self._last and time.monotonic() - self._last[0] < _SURVEY_SECONDS):
            return
        last, self._last = self._last, _seconds_spent(self._cores, actors)
        if last is None:
            return
        elapsed, idle, others = (after - before for before, after in zip(last, self._last, strict=True))
        if idle > _ROOM * elapsed:
            self.spread()
        elif self.core is None and idle < _NO_ROOM * elapsed and others > (len(self._cores) - _ABOUT_ONE) * elapsed:
            self.core = psutil.Process().cpu_num()
            for task in (0, *actors):
                with contextlib.suppress(OSError):
                    if os.sched_getaffinity(task) == self._cores:  # Otherwise an environment set its own affinity.
                        os.sched_setaffinity(task, {self.core})

    def spread(self) -> None:
        """Undoes the pinning, including for threads and processes that have inherited it in the meantime."""
        if self.core is None:
            return
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with contextlib.suppress(OSError, psutil.Error):
                for thread in process.threads():
                    if os.sched_getaffinity(thread.id) == {self.core}:
                        os.sched_setaffinity(thread.id, self._cores)
        self.core = None


def _seconds_spent(cores: set[int], actors: Sequence[int]) -> tuple[float, float, float]:
    """Returns the wall time, the idle time of `cores`, and other programs' time on them. Niced work counts as idle."""
    times, own = [x for core, x in enumerate(psutil.cpu_times(percpu=True)) if core in cores], time.process_time()
    for actor in actors:
        with contextlib.suppress(psutil.Error):
            own += sum(psutil.Process(actor).cpu_times()[:2])
    idle, busy = sum(x.idle + x.iowait + x.nice for x in times), sum(x.user + x.system for x in times)
    return time.monotonic(), idle, busy - own
