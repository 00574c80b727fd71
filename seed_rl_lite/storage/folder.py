"""The run folder: where its files are, its lock, and its stored flags and metrics."""

import contextlib
import fcntl
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from seed_rl_lite.config import flag_files
from seed_rl_lite.config.flags import flag_text
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.storage import migrations
from seed_rl_lite.storage.files import replacing, tensorflow_path, tidy, writing

FORMAT_VERSION = 3  # It covers run folders, checkpoints and exports. `migrations` opens the earlier formats.


def check_format(version: int, path: Path) -> None:
    """Raises a `UserError` if `path` was written in a newer format than this release can read."""
    require(version <= FORMAT_VERSION, f"{path} has format {version}, from a newer seed-rl-lite: upgrade to open it")


class RunFolder:
    """Gives access to the files of one run. Constructing it creates nothing on disk."""

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        require(bool(os.fspath(logdir)), "no run folder was given: pass --logdir")
        require("://" not in os.fspath(logdir), f"--logdir must be a local folder, not {logdir}")
        self.path = tensorflow_path(logdir)
        self.flags = self.path / "flags.cfg"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.status = self.path / "status.json"
        self.service, self.service_key = self.path / "service.json", self.path / "service.key"
        self.spaces = self.path / "spaces.json"

    def model(self, kind: str = "saved") -> Path:
        """Returns the folder of an export: of the `best` policy, the `last`, or the default one, which is `saved`."""
        return self.path / f"{kind}_model"

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Creates the folder and locks it against other runs. The kernel releases the lock if its holder dies."""
        results = [path for path in (self.metrics, self.model(), self.model("best")) if path.exists()]
        # A run killed before its first checkpoint has metrics too, and simply starts again.
        at_risk = results if not self.flags.exists() else [path for path in results if path != self.metrics]
        if at_risk and not checkpoint_steps(self.checkpoints):
            raise UserError(f"a new run would replace {at_risk[0]}: move it away, or choose another --logdir")
        try:
            self.checkpoints.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("a")
        except OSError as error:
            raise UserError(f"cannot write to --logdir {self.path} ({error.strerror}): choose another") from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"{self.path} is in use by another run: stop it, or choose another --logdir") from None
            with writing(self.path):
                tidy(self.path)
                tidy(self.checkpoints)
            yield

    def newest_checkpoint_steps(self) -> int:
        """Returns the step count of the newest checkpoint, or 0 if there is none."""
        return max(checkpoint_steps(self.checkpoints), default=0)

    def write_flags(self, values: Mapping[str, Any]) -> None:
        """Stores the run's settings in `flags.cfg`."""
        text = "".join(flag_files.line(name, flag_text(value)) + "\n" for name, value in values.items())
        with replacing(self.flags) as draft:
            draft.write_text(text, "utf-8")

    def read_flags(self) -> dict[str, str]:
        """Returns the text of each stored flag, in today's format. It is empty if the folder holds no run."""
        lines = flag_files.read(self.flags) if self.flags.exists() else []
        stored = dict(line[2:].partition("=")[::2] for line in lines if line.startswith("--"))
        return migrations.flags(stored, self.path) if stored else {}

    def write_status(self, objects: Mapping[str, str], finished: bool) -> None:
        """Stores what `read_objects` and `is_finished` return."""
        with replacing(self.status) as draft:
            draft.write_text(json.dumps({"objects": objects, "finished": finished}) + "\n")

    def read_objects(self) -> dict[str, str]:
        """Returns the fingerprints of the run's `factory`, `encoder` and `add_ons`, as far as it was given any."""
        return self._read_status()["objects"]

    def is_finished(self) -> bool:
        """Returns whether the run came to its own end: by its budget, its target, its patience or a callback."""
        return self._read_status()["finished"]

    def metric_rows(self) -> Iterator[dict[str, Any]]:
        """Yields the rows of the metrics one by one, with None for any value that is not a finite number.

        It skips a line that a kill or a full disk left incomplete, and any that another program wrote.
        """
        with contextlib.suppress(FileNotFoundError), self.metrics.open("rb") as lines:
            for line in lines:
                try:
                    row = {name: x if _is_number(x) else None for name, x in json.loads(line).items()}
                except (ValueError, AttributeError):
                    continue
                if all(row.get(name) is not None for name in ("steps", "frames", "seconds")):
                    yield row

    def read_metrics(self) -> list[dict[str, Any]]:
        """Returns all the `metric_rows`."""
        return list(self.metric_rows())

    def _read_status(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError):
            return json.loads(self.status.read_text())
        return migrations.status(self.checkpoints / f"ckpt-{self.newest_checkpoint_steps()}")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max


def checkpoint_steps(directory: Path) -> list[int]:
    """Returns the step counts of the checkpoints in `directory`, newest first."""
    matches = [re.fullmatch(r"ckpt-(\d+)\.index", file.name) for file in directory.glob("ckpt-*")]
    return sorted((int(match[1]) for match in matches if match), reverse=True)
