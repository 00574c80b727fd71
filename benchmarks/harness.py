"""Timing a training command from outside, by the metrics.jsonl that it writes."""

import compileall
import contextlib
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from seed_rl_lite.actors.cores import usable_cores
from seed_rl_lite.storage.folder import RunFolder

ROOT = Path(__file__).parent.parent
TRAIN = [str(Path(sys.executable).with_name("seed-rl-lite")), "train"]
ENDLESS = "--total_environment_frames=1e12"
PATIENCE = 600  # Seconds to wait for a row of the metrics.
PARTS = ("environment", "inference", "update")


class Timing(NamedTuple):
    start_up: float  # Seconds from launch to the end of the first update: imports and compiling.
    rate: float  # Real transitions trained on in a second, after that.
    shares: dict[str, float]  # Of the time, by `PARTS`. Peers report none.
    stolen: float  # The share of processor time that a virtual machine's host withheld meanwhile.
    busy_rate: float | None  # Beside a busy process for each core.


class Run(NamedTuple):
    process: subprocess.Popen[bytes]
    folder: RunFolder
    log: Path

    def wait_for(self, condition: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
        """The first row that meets `condition`."""
        deadline = time.monotonic() + PATIENCE
        while not (row := next(filter(condition, self.folder.read_metrics()), None)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.process.args} ended early, or is stuck:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.2)
        return row


@contextlib.contextmanager
def running(command: Sequence[str]) -> Iterator[Run]:
    """Runs `command` with a fresh --logdir, and ends it and its workers afterwards."""
    with tempfile.TemporaryDirectory() as logdir, Path(logdir, "log").open("w") as log:
        process = subprocess.Popen([*command, f"--logdir={logdir}"], stdout=log, stderr=log, start_new_session=True)
        try:
            yield Run(process, RunFolder(logdir), Path(log.name))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextlib.contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    """A folder in which Python imports the package as it was at `commit`."""
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.check_output(["git", "archive", commit, "seed_rl_lite", "agents", "benchmarks"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
        Path(tree, "agents").rename(Path(tree, "seed_rl_lite/agents"))
        compileall.compile_dir(tree, quiet=1)
        yield Path(tree)


@contextlib.contextmanager
def busy_machine() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(usable_cores()):
            # Linux shares the cores between sessions first, so each gets its own, as the timed run has.
            busy = subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True)
            stack.callback(stack.enter_context(busy).kill)
        yield


def measure(
    command: Sequence[str], seconds: float, warm_up: float = 2.0, first_steps: int = 0, busy: bool = False
) -> Timing:
    """`first_steps` are those that come before any update. With `busy`, the run is then timed on a busy machine."""
    launched, busy_rate = time.monotonic(), None
    with running(command) as run:
        first = run.wait_for(lambda row: row["steps"] > first_steps)
        start_up = time.monotonic() - launched
        psutil.cpu_times_percent()
        time.sleep(warm_up + seconds)  # Not even polling competes for the cores.
        stolen = psutil.cpu_times_percent().steal / 100
        begin = run.wait_for(lambda row: row["seconds"] >= first["seconds"] + warm_up)
        end = run.wait_for(lambda row: row["seconds"] >= begin["seconds"] + seconds)
        if busy:
            with busy_machine():
                since = run.folder.read_metrics()[-1]["seconds"]
                time.sleep(seconds)
                start = run.wait_for(lambda row: row["seconds"] > since)
                busy_rate = _rate(start, run.wait_for(lambda row: row["seconds"] >= start["seconds"] + seconds))
    steady = 1 - end.get("time/compiling", 0)  # The shares are of a window that may reach back to the start.
    shares = {part: min(1, end[f"time/{part}"] / steady) for part in PARTS if f"time/{part}" in end}
    return Timing(start_up, _rate(begin, end), shares, stolen, busy_rate)


def _rate(begin: dict[str, Any], end: dict[str, Any]) -> float:
    return float((end["steps"] - begin["steps"]) / (end["seconds"] - begin["seconds"]))


def table_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    return ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(*table_lines(header, rows), sep="\n")
    print(f"\n{usable_cores()} cores, {platform.machine()}, Python {platform.python_version()}\n", flush=True)


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
