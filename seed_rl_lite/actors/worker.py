"""The program of a local actor: `python -m seed_rl_lite.actors.worker`, with its `Job` on standard input."""

import faulthandler
import fcntl
import mmap
import os
import pickle
import select
import signal
import struct
import sys
import time
import traceback
from typing import Any, NamedTuple

from seed_rl_lite.envs.group import make_group, seed_global_generators
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData

REQUEST = struct.Struct("i")  # The group to step.
ANSWER = struct.Struct("if")  # The group that stepped, and the seconds it took.
BAD_DATA_STATUS = 65
DUMP_STACK = signal.SIGUSR1


class Job(NamedTuple):
    source: EnvSource
    num_envs: int
    group_size: int
    groups: range
    seed: tuple[int, ...]
    marker_offset: int  # Where in the shared memory to say which environment is running.
    spin: float


class Files(NamedTuple):
    """Inherited descriptors."""

    memory: int
    requests: int
    answers: int
    report: int  # For the last words of an actor that fails.
    lifeline: int  # A pipe that closes when the learner ends, however it ends.


def marker(memory: mmap.mmap, offset: int) -> Any:
    return memoryview(memory)[offset : offset + 8].cast("q")


def wait(poll: Any, spin: float, timeout: float | None = None) -> list[tuple[int, int]]:
    """Polls for `spin` seconds before it sleeps.

    Waking a sleeper costs about as much as an inference call, and draws it onto the core of whoever woke it.
    """
    deadline = time.perf_counter() + (spin if timeout is None else min(timeout, spin))
    while not (events := poll.poll(0)) and time.perf_counter() < deadline:
        os.sched_yield()
    return events or poll.poll(None if timeout is None else timeout * 1000)


def serve(job: Job, files: Files) -> None:
    seed_global_generators(job.seed, job.groups[0])
    memory = mmap.mmap(files.memory, 0)
    steps, size = Steps.allocate(job.source, job.num_envs, memory), job.group_size
    busy_with = marker(memory, job.marker_offset)
    groups = {
        index: make_group(
            job.source, steps.rows(slice(index * size, (index + 1) * size)), index * size, job.seed, busy_with
        )
        for index in job.groups
    }
    try:
        for index, group in groups.items():
            group.start()
            os.write(files.answers, ANSWER.pack(index, 0.0))
        poll = select.poll()
        poll.register(files.requests, select.POLLIN)
        while wait(poll, job.spin) and (requests := os.read(files.requests, 4096)):
            for (index,) in REQUEST.iter_unpack(requests):
                began = time.perf_counter()
                groups[index].step()
                os.write(files.answers, ANSWER.pack(index, time.perf_counter() - began))
    except BadData as error:
        os.write(files.report, str(error).encode())
        os._exit(BAD_DATA_STATUS)
    for group in groups.values():
        group.close()


def _die_with_learner(lifeline: int) -> None:
    """When the pipe closes, the kernel sends SIGIO to this process group. That ends even a hung C call."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main() -> None:
    files = Files(*map(int, sys.argv[1:]))
    for descriptor in files:
        os.set_inheritable(descriptor, False)
    _die_with_learner(files.lifeline)
    faulthandler.enable(files.report, all_threads=False)
    faulthandler.register(DUMP_STACK, files.report, all_threads=False, chain=True)
    try:
        sys.path[:] = pickle.load(sys.stdin.buffer)
        serve(pickle.load(sys.stdin.buffer), files)
    except BaseException:
        os.write(files.report, traceback.format_exc().encode(errors="replace"))
        os._exit(1)


if __name__ == "__main__":
    main()
