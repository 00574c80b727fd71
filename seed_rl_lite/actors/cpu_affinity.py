"""Sharing a busy machine."""

import contextlib
import os
import time
from collections.abc import Sequence

import psutil

from seed_rl_lite.actors.cores import allowed_cores

_SURVEY_SECONDS = 0.5
_NO_ROOM, _ROOM = 0.1, 0.3  # Idle cores, below which a run gathers and above which it spreads.
_ABOUT_ONE = 1.25


class CpuAffinity:
    """While other programs leave a run only about one core, it keeps this thread and the actors together on one.

    They then hand that core to each other. Apart, each would queue for its own core at every step.
    """

    def __init__(self) -> None:
        self._cores = allowed_cores()
        self.core: int | None = None
        self._last: tuple[float, ...] | None = None

    def adjust(self, actors: Sequence[int]) -> None:
        """Takes the actors' process ids, again and again."""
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
                    if os.sched_getaffinity(task) == self._cores:  # Or an environment has chosen its own.
                        os.sched_setaffinity(task, {self.core})

    def spread(self) -> None:
        """Also the threads and processes that were started meanwhile, which have inherited the one core."""
        if self.core is None:
            return
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with contextlib.suppress(OSError, psutil.Error):
                for thread in process.threads():
                    if os.sched_getaffinity(thread.id) == {self.core}:
                        os.sched_setaffinity(thread.id, self._cores)
        self.core = None


def _seconds_spent(cores: set[int], actors: Sequence[int]) -> tuple[float, float, float]:
    """Clocks of wall time, of idling on `cores`, and of other programs' work there. Niced work counts as idling."""
    times, own = [x for core, x in enumerate(psutil.cpu_times(percpu=True)) if core in cores], time.process_time()
    for actor in actors:
        with contextlib.suppress(psutil.Error):
            own += sum(psutil.Process(actor).cpu_times()[:2])
    idle, busy = sum(x.idle + x.iowait + x.nice for x in times), sum(x.user + x.system for x in times)
    return time.monotonic(), idle, busy - own
