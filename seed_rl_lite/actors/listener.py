"""How an actor waits for its next request."""

import os
import select
import time

from seed_rl_lite.actors.cores import allowed_cores

_SHORT_WAIT = 5e-4  # Seconds.


class Listener:
    """Waits for a pipe. If it `spins`, it stays awake through short waits, since waking a core outlasts a small step.

    It then gives way to whatever wants its core. After a long wait it sleeps at once, so a slow partner costs nothing.
    """

    def __init__(self, pipe: int, spins: bool) -> None:
        self._pipe, self._spins, self._was_short = pipe, spins, False
        self._poll = select.poll()
        self._poll.register(pipe, select.POLLIN)

    def read(self) -> bytes:
        deadline = time.perf_counter() + _SHORT_WAIT
        if self._was_short and len(allowed_cores()) > 1:
            while not self._poll.poll(0) and time.perf_counter() < deadline:
                os.sched_yield()
        data = os.read(self._pipe, 4096)
        self._was_short = self._spins and time.perf_counter() < deadline
        return data
