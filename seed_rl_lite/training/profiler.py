"""A TensorFlow profiler trace of a few updates, with the acting between them."""

import time
from pathlib import Path

import tensorflow as tf

_WARM_UP_UPDATES = 3  # Compiling is over by then.
_SECONDS = 2.0  # Traces grow by many megabytes a second.


class Profiler:
    def __init__(self, directory: Path, updates: int) -> None:
        self._directory, self._first_update = directory, updates + _WARM_UP_UPDATES
        self._began: float | None = None
        self._running = False

    def on_updates(self, updates: int) -> None:
        if self._began is None and updates >= self._first_update:
            tf.profiler.experimental.start(str(self._directory))
            self._began, self._first_update, self._running = time.monotonic(), updates, True
        elif self._began is not None and updates > self._first_update and time.monotonic() - self._began > _SECONDS:
            self.close()

    def close(self) -> None:
        if self._running:
            self._running = False
            tf.profiler.experimental.stop()
