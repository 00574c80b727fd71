"""Runs several jobs at once, each with its own share of the CPU cores."""

import os
import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from typing import TypeVar

from seed_rl_lite.actors.cores import allowed_cores, usable_cores
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.hardware.memory import runs_that_fit
from seed_rl_lite.hardware.plan import plan

_T = TypeVar("_T")
Job = Callable[[threading.Event, Mapping[str, str]], _T]
_TICK_SECONDS = 0.25


def runs_at_once(config: RuntimeConfig, env: EnvSource) -> int:
    """Returns how many runs with these resolved settings may train side by side, given enough cores."""
    cores = usable_cores() if config.deterministic else 1  # A deterministic run plans for all of them.
    return 1 if config.ray_address else runs_that_fit(plan(config, env, cores), env)


def side_by_side(
    jobs: Sequence[Job[_T]], most: int, tick: Callable[[], None] = lambda: None, *, deterministic: bool = False
) -> list[_T]:
    """Runs the jobs in threads, at most one for each core, and returns their results in order.

    A process that a job starts inherits the job's cores, and so plans its actors and threads for those alone.

    Args:
        jobs: Functions that take an event, and the environment variables to give their processes. A job must return
            soon after the event is set. That happens when this call is interrupted or a job raises an exception. The
            call then starts no further job, waits for the others, and raises that exception.
        most: The largest number of jobs to run at once.
        tick: A function that the calling thread calls several times a second.
        deterministic: Whether the runs must give the same bits as they would alone. The number of actors can change
            those, as when an environment uses `np.random`, so each job then keeps all the cores.
    """
    width = max(1, min(len(jobs), usable_cores(), most))
    cores = [] if deterministic else sorted(allowed_cores())
    # A container's CPU quota has to be divided too.
    share = {} if deterministic else {"LOKY_MAX_CPU_COUNT": str(usable_cores() // width)}
    stopping, free = threading.Event(), queue.SimpleQueue[list[int]]()
    for index in range(width):
        free.put(cores[index * len(cores) // width : (index + 1) * len(cores) // width])

    def run(job: Job[_T]) -> _T:
        own = free.get()
        try:
            if own:
                os.sched_setaffinity(0, own)  # This applies to the calling thread.
            return job(stopping, share)
        finally:
            free.put(own)

    pool = futures.ThreadPoolExecutor(width)
    try:
        started = [pool.submit(run, job) for job in jobs]
        pending = set(started)
        while pending:
            ended, pending = futures.wait(pending, _TICK_SECONDS, futures.FIRST_EXCEPTION)
            for future in ended:
                future.result()
            tick()
        return [future.result() for future in started]
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
