"""Runs one local actor. It is started as `python -m seed_rl_lite.actors.worker`, with its `Job` on standard input."""

import contextlib
import faulthandler
import mmap
import os
import pickle
import signal
import struct
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

from seed_rl_lite.actors.listener import Listener
from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.groups.factory import make_group
from seed_rl_lite.envs.groups.group import EnvGroup, seed_global_generators
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData

REQUEST = struct.Struct("ii")  # The group to step, and whether the actor may busy-wait for the next request.
ANSWER = struct.Struct("if")  # The group that stepped, and the seconds it took.
CALL = -1  # This replaces the group number when the mailbox holds an `EnvCall`, or that call's error message.
BAD_DATA = "Bad data: "  # The report of a `BadData` error begins with this.
DUMP_STACK = signal.SIGUSR1
GIVE_UP = signal.SIGUSR2  # This makes the actor abandon the environment that is stepping or closing.


class Job(NamedTuple):
    """Everything that an actor needs in order to make and step its groups."""

    source: bytes
    num_envs: int
    group_size: int
    groups: range
    seed: tuple[int, ...]
    marker_offset: int  # The position of this actor's `marker` in the shared memory.
    calls: Sequence[EnvCall]


class Files(NamedTuple):
    """The file descriptors that an actor inherits from the learner."""

    memory: int
    requests: int
    answers: int
    report: int  # An actor that fails writes its error or traceback here.
    lifeline: int  # A pipe that closes when the learner ends, however it ends.
    mailbox: int


def post(mailbox: int, message: Any) -> None:
    """Replaces the mailbox file's contents with `message`.

    The learner and the actor take turns, so one file serves both directions. Unlike a pipe, it has no size limit.
    """
    os.ftruncate(mailbox, 0)
    os.pwrite(mailbox, pickle.dumps(message), 0)


def collect(mailbox: int) -> Any:
    """Returns the message that is in the mailbox file."""
    return pickle.loads(os.pread(mailbox, os.fstat(mailbox).st_size, 0))


def marker(memory: mmap.mmap, offset: int) -> Any:
    """Returns two shared integers: the environment that is running, and the last that ran before closing began."""
    return memoryview(memory)[offset : offset + 16].cast("q")


def serve(job: Job, files: Files, groups: dict[int, EnvGroup]) -> None:
    """Starts the job's groups, adding them to `groups`, and answers requests until the learner closes the pipe."""
    seed_global_generators(job.seed, job.groups[0])
    memory, source, size = mmap.mmap(files.memory, 0), EnvSource.from_bytes(job.source), job.group_size
    steps, busy_with = Steps.allocate(source, job.num_envs, memory), marker(memory, job.marker_offset)
    try:
        for index in job.groups:
            rows = steps.rows(slice(index * size, (index + 1) * size))
            groups[index] = make_group(source, rows, index * size, job.seed, busy_with)
            groups[index].start(job.calls)
            os.write(files.answers, ANSWER.pack(index, 0.0))
        listener, spins = Listener(files.requests), False
        while requests := listener.read(spins):
            for index, may_spin in REQUEST.iter_unpack(requests):
                began, spins = time.perf_counter(), may_spin
                if index == CALL:
                    call = collect(files.mailbox)
                    post(files.mailbox, next(filter(None, (group.call(call) for group in groups.values())), ""))
                else:
                    groups[index].step()
                os.write(files.answers, ANSWER.pack(index, time.perf_counter() - began))
    finally:
        busy_with[1] = busy_with[0]


class _GivenUp(BaseException):
    """Interrupts a hung environment. It is not an `Exception`, so the environment's own handlers do not catch it."""


def _give_up(number: int, frame: Any) -> None:
    raise _GivenUp


def _watchdog(lifeline: int) -> subprocess.Popen[bytes]:
    """Starts a shell that kills this process group when the pipe closes. A thread could not end a hung C call."""
    return subprocess.Popen(
        ["/bin/sh", "-c", "read _; kill -KILL 0"], stdin=lifeline, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def main() -> None:
    """Runs the job, reports any failure to the learner, and closes the environments."""
    files = Files(*map(int, sys.argv[1:]))
    for descriptor in files:
        os.set_inheritable(descriptor, False)
    watchdog = _watchdog(files.lifeline)
    faulthandler.enable(files.report, all_threads=False)
    faulthandler.register(DUMP_STACK, files.report, all_threads=False, chain=True)
    signal.signal(GIVE_UP, _give_up)
    groups: dict[int, EnvGroup] = {}
    try:
        sys.path[:] = pickle.load(sys.stdin.buffer)
        serve(pickle.load(sys.stdin.buffer), files, groups)
        status = 0
    except _GivenUp:
        status = 0
    except BadData as error:
        os.write(files.report, f"{BAD_DATA}{error}".encode(errors="replace"))
        status = 1
    except BaseException:
        os.write(files.report, traceback.format_exc().encode(errors="replace"))
        status = 1
    for group in groups.values():
        while group.envs:
            with contextlib.suppress(_GivenUp):  # The learner logs the warning about this.
                if (warning := next(group.closing())) and not status:
                    os.write(files.report, f"{warning}\n".encode(errors="replace"))
    watchdog.kill()
    watchdog.wait()
    if status:
        os._exit(status)


if __name__ == "__main__":
    main()
