"""Runs one trial in its own process, so that a crash affects only that trial and its memory is freed afterwards."""

import contextlib
import fcntl
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from seed_rl_lite.storage.folder import RunFolder

_POLL_SECONDS = 0.5


@contextlib.contextmanager
def claimed(folder: Path, wait: bool = False) -> Iterator[IO[str] | None]:
    """Locks `folder` and yields the lock, or yields None if another process holds it and `wait` is false.

    The kernel releases the lock once every process that holds it has died.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".claim").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            free = False
        else:
            free = True
        yield lock if free else None


def run(folder: Path, texts: Mapping[str, str], claim: IO[str], goes_on: Callable[[list[dict[str, Any]]], bool]) -> str:
    """Trains or resumes one run in a child process.

    Args:
        folder: The run folder.
        texts: The flags of `train`.
        claim: The lock on `folder`. The child inherits it, so that if this process is killed, the trial stays locked
            until the child has saved.
        goes_on: A function that is polled with the rows of the metrics so far, and returns False to stop the run.

    Returns:
        The reason why the run did not finish, or an empty string if it did.
    """
    arguments = [f"--{name}={text}" for name, text in {**texts, "logdir": folder}.items()]
    with (folder / "log.txt").open("a") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "seed_rl_lite.agents.commands.tuning.worker", "train", *arguments],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[claim.fileno()],
            start_new_session=True,
        )
    with process:  # On exit, this closes the child's standard input, which stops it, and waits.
        while goes_on(RunFolder(folder).read_metrics()) and process.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
    lines = (folder / "log.txt").read_text(errors="replace").splitlines() or [""]
    endings = [line for line in lines if line.startswith(("Finished.", "Stopped", "error: "))] or lines
    if process.returncode == 0 and endings[-1].startswith("Finished."):
        return ""
    return f"it died of signal {-process.returncode}" if process.returncode < 0 else endings[-1]
