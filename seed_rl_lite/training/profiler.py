"""Records a TensorFlow profiler trace of a few updates, and of the acting between them."""

import time
from pathlib import Path

import tensorflow as tf

_WARM_UP_UPDATES = 3  # Compilation has finished after this many updates.
_SECONDS = 2.0  # Traces grow by many megabytes a second.


class Profiler:
    """Records one short trace in `directory`, starting a few updates after the count `updates`."""

    def __init__(self, directory: Path, updates: int) -> None:
        self._directory, self._first_update = directory, updates + _WARM_UP_UPDATES
        self._began: float | None = None
        self._running = False

    def on_updates(self, updates: int) -> None:
        """Starts or stops the trace if it is time to, given the number of updates so far."""
        if self._began is None and updates >= self._first_update:
            tf.profiler.experimental.start(str(self._directory))
            self._began, self._first_update, self._running = time.monotonic(), updates, True
        elif self._began is not None and updates > self._first_update and time.monotonic() - self._began > _SECONDS:
            self.close()

    def close(self) -> None:
        if self._running:
            self._running = False
            tf.profiler.experimental.stop()
