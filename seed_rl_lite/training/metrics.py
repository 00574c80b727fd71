"""Measures a run's metrics, and writes them to metrics.jsonl and to TensorBoard."""

import collections
import contextlib
import json
import logging
import time
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from seed_rl_lite.learner.run_stats import RunStats
from seed_rl_lite.storage.files import replacing, writing
from seed_rl_lite.storage.folder import RunFolder

_log = logging.getLogger(__name__)
_RATE_SECONDS = 5.0  # Rates and shares of time are averaged over a window of about this length.


class Metrics:
    """Builds and writes the rows of a run's metrics, and keeps the run's clock across resumes."""

    def __init__(self, folder: RunFolder, stats: RunStats, repeats: int) -> None:
        self._folder, self._stats, self._repeats = folder, stats, repeats
        # Drop the rows after the checkpoint: they describe training that was lost in a crash.
        with replacing(folder.metrics) as draft, draft.open("w") as file:
            for row in (row for row in folder.metric_rows() if row["steps"] <= stats.steps and stats.steps):
                file.write(json.dumps(row) + "\n")
                stats.seconds = max(stats.seconds, row["seconds"])
        self._began = time.monotonic() - stats.seconds
        self._marks = collections.deque([(stats.seconds, stats.steps, collections.Counter[str]())])
        self._logs: dict[str, float | None] = {"policy_lag": 0.0}
        self._warned = False
        with tf.device("CPU:0"), writing(folder.path, tf.errors.OpError):
            self._events = tf.summary.create_file_writer(str(folder.path), max_queue=1000)

    def tick(self) -> float:
        """Updates `stats.seconds` to the run's total elapsed time, and returns it."""
        self._stats.seconds = time.monotonic() - self._began
        return self._stats.seconds

    def measure(self, busy_seconds: dict[str, float]) -> dict[str, Any]:
        """Returns the next row of the metrics, given the total seconds that each part of the run has been busy."""
        stats, now = self._stats, self.tick()
        while len(self._marks) > 1 and now - self._marks[1][0] > _RATE_SECONDS:
            self._marks.popleft()
        then, steps_then, busy_then = self._marks[0]
        self._marks.append((now, stats.steps, collections.Counter(busy_seconds)))
        self._logs |= stats.take_logs()
        if not self._warned and (lost := [name for name, value in self._logs.items() if value is None]):
            self._warned = True
            _log.warning("%s came out NaN or infinite, which the metrics show as null", ", ".join(lost))
        span = max(now - then, 1e-9)
        return {
            "steps": stats.steps,
            "frames": stats.steps * self._repeats,
            "seconds": now,
            "steps_per_second": (stats.steps - steps_then) / span,
            "episode_return": stats.episodes.mean_return,
            "episode_length": stats.episodes.mean_length,
            **stats.episodes.info.means(),
            **stats.evaluations.figures,
            "updates": stats.updates,
            "stale_steps": stats.stale_steps,
            **{f"time/{part}": min(1.0, (seconds - busy_then[part]) / span) for part, seconds in busy_seconds.items()},
            **self._logs,
        }

    def write(self, row: dict[str, Any]) -> None:
        """Appends a row to metrics.jsonl and to the TensorBoard events."""
        with writing(self._folder.metrics), self._folder.metrics.open("a") as file:
            file.write(json.dumps(row) + "\n")
        with writing(self._folder.path, tf.errors.OpError):
            self._write_events(row)

    def show(self, batches: Mapping[str, tf.Tensor]) -> None:
        """Writes named batches of images, each of shape [N, H, W, C], to TensorBoard."""
        with writing(self._folder.path, tf.errors.OpError), tf.device("CPU:0"), self._events.as_default():
            for name, images in batches.items():
                tf.summary.image(name, images, self._stats.steps * self._repeats, len(images))

    def close(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # A full disk has been reported already.
            self._events.close()

    def _write_events(self, row: dict[str, Any]) -> None:
        """Writes the row as one event, because a `tf.summary.scalar` call for each metric would stall acting."""
        values = [{"tag": tag, "simple_value": value} for tag, value in row.items() if value is not None]
        with tf.device("CPU:0"), self._events.as_default():
            tf.summary.experimental.write_raw_pb(tf.compat.v1.Summary(value=values).SerializeToString(), row["frames"])
            self._events.flush()
