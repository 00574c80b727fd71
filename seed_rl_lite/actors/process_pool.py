"""Runs actors in local processes. The step arrays are in shared memory, and pipes carry only group numbers."""

import contextlib
import dataclasses
import logging
import mmap
import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Any

from seed_rl_lite.actors import worker
from seed_rl_lite.actors.cores import NO_GPU, allowed_cores, usable_cores
from seed_rl_lite.actors.cpu_affinity import CpuAffinity
from seed_rl_lite.actors.supervision import Actor, SupervisedPool
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import size_in_bytes
from seed_rl_lite.errors import BadData, require

_log = logging.getLogger(__name__)
SHARED_MEMORY = Path("/dev/shm" if sys.platform == "linux" else tempfile.gettempdir())
_MARKER_BYTES = 64  # Each actor's marker has its own cache line.
_INSPECTION_SECONDS = 0.1
_CORES_OF_A_BUSY_LEARNER = 2  # One for inference, and one for the update.
_CHANCES = 3  # How many of an actor's environments may hang in `close()` before it is killed.
# Each actor is meant to use one core. Values that the user has set take precedence.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclasses.dataclass(kw_only=True)
class _Process(Actor):
    process: subprocess.Popen[bytes]
    requests: IO[bytes]
    answers_fd: int
    report: IO[bytes]
    mailbox: int
    busy_with: Any
    files: contextlib.ExitStack
    last_env: int = -1

    def note_progress(self) -> None:
        """Counts moving on to another environment as progress, so that a slow group is not taken to hang."""
        if self.busy_with[0] != self.last_env:
            self.last_env, self.heard = self.busy_with[0], time.monotonic()

    def has_failed(self) -> bool:
        """Returns whether the actor has reported an error, after which it closes its environments."""
        return os.fstat(self.report.fileno()).st_size > 0

    def read_report(self) -> str:
        self.report.seek(0)
        return self.report.read().decode(errors="replace")

    def stop(self, patience: float) -> None:
        """Waits up to `patience` seconds for the actor to exit, and then kills its process group."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)  # This also kills whatever its environments started.
        self.process.wait()


class ProcessPool(SupervisedPool[_Process]):
    """Runs each actor in a fresh interpreter, which neither forks TensorFlow nor runs the user's script again."""

    def __init__(self, source: EnvSource, config: RuntimeConfig, seed: int) -> None:
        self._markers_at = size_in_bytes(source, config.num_envs)
        size = self._markers_at + _MARKER_BYTES * (config.num_actors or 1)
        free = shutil.disk_usage(SHARED_MEMORY).free
        require(
            size <= free,
            f"the actors need {size / 1e6:,.1f} MB of shared memory, but {SHARED_MEMORY} has {free / 1e6:,.1f} MB "
            "free: lower --num_envs, pass --num_actors=0, or enlarge it (docker run --shm-size)",
        )
        self._source_bytes = source.to_bytes()
        # The file has no name, so nothing is left of it after its last process, even on SIGKILL.
        self._file = tempfile.TemporaryFile(dir=SHARED_MEMORY)  # noqa: SIM115
        self._file.truncate(size)
        self._memory = mmap.mmap(self._file.fileno(), size)
        super().__init__(source, config, seed, self._memory)
        self._poll, self._affinity = select.poll(), CpuAffinity()
        # Actors busy-wait only if each has its own core, and no CPU quota would be spent on waiting.
        cores = len(allowed_cores())
        self._spare_cores = cores - (config.num_actors or 1) if cores <= usable_cores() else -1
        self._by_descriptor: dict[int, _Process] = {}
        self._next_inspection = 0.0

    def launch(self, index: int, groups: range, seed: tuple[int, ...]) -> _Process:
        offset = self._markers_at + index * _MARKER_BYTES
        job = worker.Job(
            self._source_bytes,
            self.config.num_envs,
            self.group_size,
            groups,
            seed,
            offset,
            self.calls,
        )
        self._affinity.spread()  # An environment may size its threads by the cores that it starts with.
        busy_with = worker.marker(self._memory, offset)
        busy_with[0] = busy_with[1] = groups[0] * self.group_size
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            their_requests, requests = _pipe(theirs, ours)
            answers, their_answers = _pipe(ours, theirs)
            lifeline, _ = _pipe(theirs, ours)
            report = ours.enter_context(tempfile.TemporaryFile(dir=SHARED_MEMORY))
            mailbox = ours.enter_context(tempfile.TemporaryFile(dir=SHARED_MEMORY))
            order = theirs.enter_context(tempfile.TemporaryFile(dir=SHARED_MEMORY))
            order.write(pickle.dumps(sys.path) + pickle.dumps(job))
            order.seek(0)
            files = [file.fileno() for file in (self._file, their_requests, their_answers, report, lifeline, mailbox)]
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, *map(str, files)],
                stdin=order,
                stdout=2,  # What environments print must not mix with a command's result.
                pass_fds=files,
                env=_ONE_THREAD | os.environ | NO_GPU,
                start_new_session=True,  # Ctrl-C is for the learner, which then closes its actors.
            )
            actor = _Process(
                index=index,
                groups=groups,
                seed=seed,
                owed=len(groups),
                process=process,
                requests=requests,
                answers_fd=answers.fileno(),
                report=report,
                mailbox=mailbox.fileno(),
                busy_with=busy_with,
                files=ours.pop_all(),
            )
        self._by_descriptor[actor.answers_fd] = actor
        self._poll.register(actor.answers_fd, select.POLLIN)
        return actor

    def send(self, group: int) -> None:
        actor = self.actors[group % len(self.actors)]
        actor.asked()
        spins = self._spare_cores >= (_CORES_OF_A_BUSY_LEARNER if self.learner_is_updating else 0)
        with contextlib.suppress(BrokenPipeError):  # `receive` will find it dead.
            actor.requests.write(worker.REQUEST.pack(group, spins))

    def pass_on(self, actor: _Process, call: EnvCall) -> bool:
        worker.post(actor.mailbox, call)
        with contextlib.suppress(BrokenPipeError):
            actor.requests.write(worker.REQUEST.pack(worker.CALL, False))
        return True

    def gather(self, timeout: float) -> tuple[list[int], list[int]]:
        ready, ended = [], []
        for descriptor, _ in self._poll.poll(timeout * 1000):
            actor = self._by_descriptor[descriptor]
            answers = os.read(descriptor, 4096)
            for group, seconds in worker.ANSWER.iter_unpack(answers):
                if group == worker.CALL:
                    actor.answered_call()
                    self.call_faults.append(worker.collect(actor.mailbox))
                else:
                    ready.append(group)
                self.busy_seconds += seconds / len(self.actors)
            if answers:
                actor.answered(len(answers) // worker.ANSWER.size)
            else:
                ended.append(actor)
        if not ended and time.monotonic() < self._next_inspection:
            return ready, []
        self._next_inspection = time.monotonic() + _INSPECTION_SECONDS
        self._affinity.adjust([actor.process.pid for actor in self.actors])
        lost = [group for actor in list(self.actors) for group in self._inspect(actor, actor in ended)]
        return [group for group in ready if group not in lost], lost

    def close(self) -> None:
        self._affinity.spread()
        actors = list(self._by_descriptor.values())
        for actor in actors:
            actor.requests.close()  # This asks the actor to close its environments and exit.
            actor.heard = time.monotonic()
        try:
            self._await_closing(actors)
        finally:
            for actor in actors:
                actor.stop(patience=0)
                if actor.process.returncode == 0 and (warnings := actor.read_report().splitlines()):
                    _log.warning("%s", warnings[0] + f", as did {len(warnings) - 1} more" * (len(warnings) > 1))
                actor.files.close()
            self._file.close()

    def _await_closing(self, actors: list[_Process]) -> None:
        """Waits for the actors to exit, and interrupts any that stops making progress."""
        hangs = [0] * len(actors)
        while left := [i for i, actor in enumerate(actors) if actor.process.poll() is None]:
            time.sleep(0.005)
            for i in left:
                actor = actors[i]
                actor.note_progress()
                with contextlib.suppress(BlockingIOError):  # Drain the pipe, so that the actor cannot block on it.
                    os.set_blocking(actor.answers_fd, False)
                    if answers := os.read(actor.answers_fd, 65536):
                        actor.answered(len(answers) // worker.ANSWER.size)
                silence = time.monotonic() - actor.heard
                if actor.owed > 0 and not actor.has_failed() and silence > self.close_seconds / 10:
                    actor.answered(actor.owed)  # The step in progress is no longer needed.
                    actor.process.send_signal(worker.GIVE_UP)
                elif silence > self.close_seconds / (10 if hangs[i] else 1):
                    hangs[i], actor.heard = hangs[i] + 1, time.monotonic()
                    _log.warning("%s hung as the run ended, and is not closed", self.name_env(actor.busy_with[0]))
                    actor.process.send_signal(worker.GIVE_UP if hangs[i] < _CHANCES else signal.SIGKILL)

    def _inspect(self, actor: _Process, ended: bool) -> range:
        """Replaces `actor` if it is dead or hangs, and returns the groups lost with it."""
        actor.note_progress()
        dead = ended or actor.process.poll() is not None
        failed = actor.has_failed()
        if not dead and not actor.overdue(self.close_seconds if failed else self.config.actor_timeout_secs):
            return range(0)
        if not dead and not failed:
            actor.process.send_signal(worker.DUMP_STACK)
        actor.stop(patience=1.0)
        report, status = actor.read_report(), actor.process.returncode
        self._poll.unregister(actor.answers_fd)
        del self._by_descriptor[actor.answers_fd]
        actor.files.close()
        if report.startswith(worker.BAD_DATA):
            raise BadData(report.removeprefix(worker.BAD_DATA))
        if not dead and not failed:
            fault = f"hung for over {self.config.actor_timeout_secs:g} s (--actor_timeout_secs)"
        elif status < 0 and dead:
            fault = f"died of signal {-status} ({signal.strsignal(-status)})"
        else:
            fault = "raised an error" if report else f"exited with status {status}"
        culprit = actor.busy_with[1 if report.startswith("Traceback") else 0]
        return self.replace(actor, f"{fault} in {self.name_env(culprit)}", report)


def _pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    """Returns the two ends of an unbuffered pipe, each of which is closed by the given stack."""
    read_end, write_end = os.pipe()
    return reader.enter_context(os.fdopen(read_end, "rb", 0)), writer.enter_context(os.fdopen(write_end, "wb", 0))
