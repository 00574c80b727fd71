"""Trains one run in its own process, so that a crash affects only that run and its memory is freed afterwards."""

import contextlib
import fcntl
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from seed_rl_lite.console import say
from seed_rl_lite.errors import TrainingError, WriteError
from seed_rl_lite.storage.folder import RunFolder

Judge = Callable[[Iterable[Mapping[str, Any]]], bool]
LOG = "log.txt"  # The file in the run folder that gets the child's output.
_POLL_SECONDS, _POLL_SHARE = 0.5, 0.02  # Reading a long run's metrics takes at most this share of the time.
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGTRAP)
_MOST_INTERRUPTIONS = 5  # In a row, without a new checkpoint.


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


@contextlib.contextmanager
def claimed_in_turn(folder: Path, stopping: threading.Event) -> Iterator[IO[str] | None]:
    """Locks `folder` once it is free and yields the lock, or yields None if `stopping` is set first."""
    for attempt in itertools.count():
        with claimed(folder) as claim:
            if claim or stopping.is_set():
                yield claim
                return
        if not attempt:
            say(f"Waiting for another command that is using {folder}.")
        stopping.wait(_POLL_SECONDS)


def run(
    folder: Path, texts: Mapping[str, str], claim: IO[str], goes_on: Judge, variables: Mapping[str, str] = {}
) -> str:
    """Trains or resumes one run in a child process. If a signal stops only the child, it resumes the run.

    Args:
        folder: The run folder.
        texts: The flags of `train`.
        claim: The lock on `folder`. The child inherits it, so that if this process is killed, the run stays locked
            until the child has saved.
        goes_on: A function that is polled with the rows of the metrics so far, and returns False to stop the run.
        variables: Environment variables to add for the child.

    Returns:
        The reason why the run failed or was stopped by `goes_on`, or an empty string if it finished.

    Raises:
        TrainingError: The run cannot go on for now, through no fault of its settings, as on a full disk.
    """
    run_folder, interruptions = RunFolder(folder), 0
    arguments = [f"--{name}={text}" for name, text in {**texts, "logdir": folder}.items()]
    while goes_on(run_folder.metric_rows()):
        saved_steps = run_folder.newest_checkpoint_steps()
        status, last_words = _launch(run_folder, arguments, claim, goes_on, variables)
        wanted = goes_on(run_folder.metric_rows())
        if status == 0 and run_folder.is_finished():
            return ""
        if not wanted:
            break
        if status == os.EX_IOERR:
            said = last_words.removeprefix("error: ") if last_words.startswith("error: writing") else ""
            raise WriteError(
                said or f"writing in {folder} failed: make room on its disk, and run the same command again"
            )
        if -status in _CRASHES:
            return f"it died of signal {-status}"
        if status > 0 and status != 128 + signal.SIGINT and last_words != "KeyboardInterrupt":
            return last_words or f"it ended with status {status}"
        interruptions = 1 + interruptions * (run_folder.newest_checkpoint_steps() == saved_steps)
        if interruptions == _MOST_INTERRUPTIONS:
            if status == -signal.SIGKILL:
                return f"it was killed {interruptions} times before it could save, as when memory runs out"
            raise TrainingError(f"the run in {folder} keeps being stopped: see its {LOG}. The same command goes on")
        say(f"The run in {folder} was interrupted, and resumes.")
    return "it was stopped"


def _launch(
    folder: RunFolder, arguments: list[str], claim: IO[str], goes_on: Judge, variables: Mapping[str, str]
) -> tuple[int, str]:
    """Runs `train` once. Returns its exit status, and the error that it printed or else its last line."""
    with (folder.path / LOG).open("a+b") as log:
        start = log.tell()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "seed_rl_lite.agents.commands.children.worker", "train", *arguments],
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[claim.fileno()],
            start_new_session=True,
        )
        try:
            while process.poll() is None:
                began = time.thread_time()
                if not goes_on(folder.metric_rows()):
                    break
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(max(_POLL_SECONDS, (time.thread_time() - began) / _POLL_SHARE))
        finally:
            process.communicate()  # This closes the child's standard input, which stops it, and waits.
        log.seek(max(start, log.seek(0, os.SEEK_END) - 2**16))
        lines = log.read().decode(errors="replace").strip().splitlines() or [""]
    return process.returncode, ([line for line in lines if line.startswith("error: ")] or lines)[-1]
