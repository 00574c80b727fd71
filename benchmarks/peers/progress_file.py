"""Writes a peer's progress as the rows of metrics.jsonl that `harness.measure` reads."""

import json
import time
from pathlib import Path


class ProgressFile:
    def __init__(self, logdir: Path) -> None:
        self._file, self._last = (logdir / "metrics.jsonl").open("w", buffering=1), 0.0

    def write(self, steps: int) -> None:
        """Records that `steps` transitions have been trained on, at most ten times a second."""
        if (now := time.monotonic()) - self._last > 0.1:
            self._last = now
            self._file.write(json.dumps({"seconds": now, "steps": steps, "frames": steps}) + "\n")
