"""Lets an actor wait for its next request with low latency."""

import os
import select
import time

from seed_rl_lite.actors.cores import allowed_cores

_SHORT_WAIT = 5e-4  # Seconds.


class Listener:
    """Reads from a pipe, optionally busy-waiting through short waits.

    While it polls, it yields to any other task that wants the core. After a long wait it blocks at once, so a slow
    learner wastes no CPU time.
    """

    def __init__(self, pipe: int) -> None:
        self._pipe, self._was_short = pipe, False
        self._poll = select.poll()
        self._poll.register(pipe, select.POLLIN)

    def read(self, spins: bool) -> bytes:
        """Waits for data and returns it. An empty result means that the pipe was closed.

        With `spins`, it polls briefly before it blocks, because waking a core takes longer than a cheap step.
        """
        deadline = time.perf_counter() + _SHORT_WAIT
        if spins and self._was_short and len(allowed_cores()) > 1:
            while not self._poll.poll(0) and time.perf_counter() < deadline:
                os.sched_yield()
        data = os.read(self._pipe, 4096)
        self._was_short = time.perf_counter() < deadline
        return data
