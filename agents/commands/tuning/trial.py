"""One run of a search, in a process of its own: a crash is then that trial's alone, and its memory is given back."""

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
    """Yields the lock, or None if another process has it. The kernel drops it once all that hold it have died."""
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
    """Trains or resumes for as long as its metrics say that it `goes_on`. Returns why it did not finish, if so."""
    arguments = [f"--{name}={text}" for name, text in {**texts, "logdir": folder}.items()]
    with (folder / "log.txt").open("a") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "seed_rl_lite.agents.commands.tuning.worker", "train", *arguments],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[claim.fileno()],  # Should this process be killed, the trial stays claimed until it has saved.
            start_new_session=True,
        )
    with process:  # Leaving closes its standard input, and waits.
        while goes_on(RunFolder(folder).read_metrics()) and process.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
    lines = (folder / "log.txt").read_text(errors="replace").splitlines() or [""]
    endings = [line for line in lines if line.startswith(("Finished.", "Stopped", "error: "))] or lines
    if process.returncode == 0 and endings[-1].startswith("Finished."):
        return ""
    return f"it died of signal {-process.returncode}" if process.returncode < 0 else endings[-1]
