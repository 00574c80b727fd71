"""Actors in local processes. Arrays lie in shared memory, and pipes carry only group numbers."""

import contextlib
import dataclasses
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

import cloudpickle

from seed_rl_lite.actors import worker
from seed_rl_lite.actors.config import ActorConfig, usable_cores
from seed_rl_lite.actors.supervision import Actor, SupervisedPool
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import size_in_bytes
from seed_rl_lite.errors import BadData, UserError
from seed_rl_lite.settings import require

SHARED_MEMORY = Path("/dev/shm" if sys.platform == "linux" else tempfile.gettempdir())
_MARKER_BYTES = 64  # A cache line for each actor.
_INSPECTION_SECONDS = 0.1
_SPIN_SECONDS = 0.001
_CLOSE_SECONDS = 2.0
# Each actor is meant to fill one core. The user's own values win.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclasses.dataclass(kw_only=True)
class _Process(Actor):
    process: subprocess.Popen[bytes]
    requests: IO[bytes]
    answers_fd: int
    report: IO[bytes]
    busy_with: Any
    files: contextlib.ExitStack
    last_env: int = -1

    def stop(self, patience: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)  # Its own group: whatever its environments started.
        self.process.wait()


class ProcessPool(SupervisedPool[_Process]):
    """Actors are fresh interpreters, so they neither fork TensorFlow nor run the user's script again."""

    def __init__(self, source: EnvSource, config: ActorConfig, seed: int) -> None:
        self._markers_at = size_in_bytes(source, config.num_envs)
        size = self._markers_at + _MARKER_BYTES * (config.num_actors or 1)
        free = shutil.disk_usage(SHARED_MEMORY).free
        require(
            size <= free,
            f"the actors need {size / 1e6:,.1f} MB of shared memory, but {SHARED_MEMORY} has {free / 1e6:,.1f} MB "
            "free: lower --num_envs, pass --num_actors=0, or enlarge it (docker run --shm-size)",
        )
        try:
            cloudpickle.dumps(source)
        except Exception as error:
            raise UserError(
                f"the environment factory cannot be sent to actors ({error}): create what it holds inside it, "
                "or set num_actors=0"
            ) from error
        # The file has no name, so nothing is left of it after its last process, even on SIGKILL.
        self._file = tempfile.TemporaryFile(dir=SHARED_MEMORY)  # noqa: SIM115
        self._file.truncate(size)
        self._memory = mmap.mmap(self._file.fileno(), size)
        super().__init__(source, config, seed, self._memory)
        self._poll = select.poll()
        self._spin = _SPIN_SECONDS if (config.num_actors or 1) < usable_cores() else 0.0  # Only with a core each.
        self._by_descriptor: dict[int, _Process] = {}
        self._next_inspection = 0.0

    def launch(self, index: int, groups: range, seed: tuple[int, ...]) -> _Process:
        offset = self._markers_at + index * _MARKER_BYTES
        job = worker.Job(self.source, self.config.num_envs, self.group_size, groups, seed, offset, self._spin)
        busy_with = worker.marker(self._memory, offset)
        busy_with[0] = groups[0] * self.group_size
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            their_requests, requests = _pipe(theirs, ours)
            answers, their_answers = _pipe(ours, theirs)
            lifeline, _ = _pipe(theirs, ours)
            report = ours.enter_context(tempfile.TemporaryFile(dir=SHARED_MEMORY))
            order = theirs.enter_context(tempfile.TemporaryFile())
            order.write(pickle.dumps(sys.path) + cloudpickle.dumps(job))
            order.seek(0)
            files = [file.fileno() for file in (self._file, their_requests, their_answers, report, lifeline)]
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, *map(str, files)],
                stdin=order,
                stdout=2,  # What environments print must not mix with a command's result.
                pass_fds=files,
                env=_ONE_THREAD | os.environ,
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
                busy_with=busy_with,
                files=ours.pop_all(),
            )
        self._by_descriptor[actor.answers_fd] = actor
        self._poll.register(actor.answers_fd, select.POLLIN)
        return actor

    def send(self, group: int) -> None:
        actor = self.actors[group % len(self.actors)]
        actor.asked()
        with contextlib.suppress(BrokenPipeError):  # `receive` will find it dead.
            actor.requests.write(worker.REQUEST.pack(group))

    def receive(self, timeout: float) -> tuple[list[int], list[int]]:
        ready, ended = [], []
        for descriptor, _ in worker.wait(self._poll, self._spin, timeout):
            actor = self._by_descriptor[descriptor]
            answers = os.read(descriptor, 4096)
            for group, seconds in worker.ANSWER.iter_unpack(answers):
                ready.append(group)
                self.busy_seconds += seconds / len(self.actors)
            if answers:
                actor.answered(len(answers) // worker.ANSWER.size)
            else:
                ended.append(actor)
        if not ended and time.monotonic() < self._next_inspection:
            return ready, []
        self._next_inspection = time.monotonic() + _INSPECTION_SECONDS
        lost = [group for actor in list(self.actors) for group in self._inspect(actor, actor in ended)]
        return [group for group in ready if group not in lost], lost

    def close(self) -> None:
        actors = list(self._by_descriptor.values())
        for actor in actors:
            actor.requests.close()  # Asks it to close its environments and leave.
        deadline = time.monotonic() + _CLOSE_SECONDS
        for actor in actors:
            actor.stop(max(0.0, deadline - time.monotonic()))
            actor.files.close()
        self._file.close()

    def _inspect(self, actor: _Process, ended: bool) -> range:
        """Replaces `actor` if it is dead or hangs, and returns the groups lost with it."""
        if actor.busy_with[0] != actor.last_env:  # A slow group is still healthy while it moves on.
            actor.last_env, actor.heard = actor.busy_with[0], time.monotonic()
        dead = ended or actor.process.poll() is not None
        if not dead and not actor.overdue(self.config.actor_timeout_secs):
            return range(0)
        if not dead:
            actor.process.send_signal(worker.DUMP_STACK)
        actor.stop(patience=1.0)
        actor.report.seek(0)
        report, status = actor.report.read().decode(errors="replace"), actor.process.returncode
        self._poll.unregister(actor.answers_fd)
        del self._by_descriptor[actor.answers_fd]
        actor.files.close()
        if status == worker.BAD_DATA_STATUS and report:
            raise BadData(report)
        if not dead:
            fault = f"hung for over {self.config.actor_timeout_secs:g} s (--actor_timeout_secs)"
        elif status < 0:
            fault = f"died of signal {-status} ({signal.strsignal(-status)})"
        else:
            fault = "raised an error" if report else f"exited with status {status}"
        return self.replace(actor, f"{fault} in {self.name_env(actor.busy_with[0])}", report)


def _pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    """An unbuffered pipe, each end closing with its owner."""
    read_end, write_end = os.pipe()
    return reader.enter_context(os.fdopen(read_end, "rb", 0)), writer.enter_context(os.fdopen(write_end, "wb", 0))
