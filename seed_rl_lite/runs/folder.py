"""Where a run keeps its files, and how they are replaced without ever being half written."""

import contextlib
import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from seed_rl_lite.errors import UserError
from seed_rl_lite.runs import flag_files
from seed_rl_lite.settings import require

FORMAT_VERSION = 2  # Of checkpoints and exports.


def user_path(path: str | os.PathLike[str]) -> Path:
    """A shell leaves the ~ of --flag=~/x alone, and so does a flag file."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def tensorflow_path(path: str | os.PathLike[str]) -> Path:
    """A `user_path` that TensorFlow can read back. It takes paths as patterns, and has no way to quote them."""
    absolute = user_path(path)
    found = re.search(r"[\[\\*?]", str(absolute))
    require(not found, f"TensorFlow cannot read files under {absolute}: choose a path without {found and found[0]}")
    return absolute


def check_format(version: int, path: Path) -> None:
    require(
        version <= FORMAT_VERSION,
        f"{path} has format {version}, from a newer seed-rl-lite: upgrade to open it",
    )


class RunFolder:
    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        require(bool(os.fspath(logdir)), "no run folder was given: pass --logdir")
        require("://" not in os.fspath(logdir), f"--logdir must be a local folder, not {logdir}")
        self.path = tensorflow_path(logdir)
        self.flags = self.path / "flags.cfg"
        self.defaults = self.path / "defaults.json"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"

    def model(self, best: bool = False) -> Path:
        return self.path / ("best_model" if best else "saved_model")

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Creates the folder and keeps other runs out. The kernel drops the lock when its holder dies."""
        results = [path for path in (self.metrics, self.model(), self.model(best=True)) if path.exists()]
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
            yield

    @property
    def is_of_first_release(self) -> bool:
        return (
            self.flags.exists()
            and not self.defaults.exists()
            and (self.newest_checkpoint_steps() > 0 or self.model().exists())
        )

    def newest_checkpoint_steps(self) -> int:
        return max(checkpoint_steps(self.checkpoints), default=0)

    def write_flags(self, values: Mapping[str, Any]) -> None:
        with replacing(self.flags) as draft:
            draft.write_text(
                "".join(flag_files.line(name, flag_text(value)) + "\n" for name, value in values.items()), "utf-8"
            )

    def read_flags(self) -> dict[str, str]:
        lines = flag_files.read(self.flags) if self.flags.exists() else []
        return dict(line[2:].partition("=")[::2] for line in lines if line.startswith("--"))

    def write_defaults(self, defaults: Mapping[str, Any]) -> None:
        with replacing(self.defaults) as draft:
            draft.write_text(json.dumps(defaults, indent=1))

    def read_metrics(self) -> list[dict[str, Any]]:
        """Every complete row. A kill or a full disk may have torn the last one."""
        rows = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else []:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return rows


def checkpoint_steps(directory: Path) -> list[int]:
    """The steps at which the checkpoints in `directory` were made, newest first."""
    matches = [re.fullmatch(r"ckpt-(\d+)\.index", file.name) for file in directory.glob("ckpt-*")]
    return sorted((int(match[1]) for match in matches if match), reverse=True)


def flag_text(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return json.dumps(value) if isinstance(value, Mapping) else str(value)


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or a folder at. It takes the place of `target` only once it is whole."""
    draft, old = (target.with_name(f".{target.name}.{suffix}") for suffix in ("draft", "old"))
    _remove(draft)
    try:
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            sync(file)
        if target.is_dir():
            _remove(old)
            target.rename(old)
        draft.replace(target)
        _remove(old)
    finally:
        _remove(draft)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
