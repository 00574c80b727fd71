"""Runs actors on an existing Ray cluster. Inference stays in the learner."""

import contextlib
import dataclasses
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import ray

from seed_rl_lite.actors.cores import NO_GPU
from seed_rl_lite.actors.supervision import Actor, SupervisedPool
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.groups.factory import make_group
from seed_rl_lite.envs.groups.group import EnvGroup, seed_global_generators
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData, TrainingError, UserError, one_line

_log = logging.getLogger(__name__)
_NO_ROOM_SECONDS = 60.0
_CALL = -1  # This replaces the group number in a request that is an `EnvCall`.


class EnvActor:
    """The Ray actor that steps environments. It sends steps as one block of bytes, which Ray serialises fastest."""

    def __init__(self, path: list[str], source: bytes, group_size: int, seed: tuple[int, ...]) -> None:
        os.environ.update(NO_GPU)
        sys.path.extend(entry for entry in path if entry not in sys.path)
        self._source, self._group_size, self._seed = EnvSource.from_bytes(source), group_size, seed
        self._groups: dict[int, EnvGroup] = {}
        self._busy_with = [0]

    def placed(self) -> None:
        """Does nothing. Its return tells the learner that Ray has placed this actor on a node."""

    def step(self, index: int, actions: bytes | None, calls: Sequence[EnvCall]) -> tuple[bytes, float]:
        """Steps group `index`, and returns the packed results and the seconds that it took.

        If `actions` is None, it starts the group instead, and replays the earlier `calls` on it.
        """
        began = time.perf_counter()
        try:
            if actions is None:
                seed_global_generators(self._seed, index)
                source = self._source
                steps = Steps.allocate(source, self._group_size)
                self._groups[index] = make_group(source, steps, index * self._group_size, self._seed, self._busy_with)
                self._groups[index].start(calls)
            else:
                _unpack(actions, self._groups[index].steps.action)
                self._groups[index].step()
        except BadData:
            raise
        except (Exception, SystemExit) as error:
            raise TrainingError(f"environment {self._busy_with[0]} raised {error!r}") from error
        return _pack(self._groups[index].steps.results()), time.perf_counter() - began

    def call(self, call: EnvCall) -> str:
        """Applies `call` to every environment, and returns the first error's message, or "" if there was none."""
        return next(filter(None, (group.call(call) for group in self._groups.values())), "")

    def close_one(self) -> str | None:
        """Closes one environment, and returns a warning or "". It returns None if no environment was left."""
        return next((warning for group in self._groups.values() for warning in group.closing()), None)


@dataclasses.dataclass(kw_only=True)
class _Remote(Actor):
    handle: Any


class RayPool(SupervisedPool[_Remote]):
    """Runs actors on Ray, with one CPU each. An actor that finds no free CPU waits for one while training goes on."""

    def __init__(self, source: EnvSource, config: RuntimeConfig, seed: int) -> None:
        super().__init__(source, config, seed)
        self._calls: dict[Any, tuple[_Remote, int | None]] = {}  # Each pending call's group; None for `placed`.
        self._source_bytes = source.to_bytes()
        self._unplaced: set[int] = set()
        self._anyone_placed_at = time.monotonic()
        self._remote_class = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(EnvActor)

    def launch(self, index: int, groups: range, seed: tuple[int, ...]) -> _Remote:
        handle = self._remote_class.remote(sys.path, self._source_bytes, self.group_size, seed)
        actor = _Remote(index=index, groups=groups, seed=seed, owed=0, handle=handle)
        self._calls[actor.handle.placed.remote()] = actor, None
        self._unplaced.add(index)
        return actor

    def send(self, group: int) -> None:
        self._call(self.actors[group % len(self.actors)], group, _pack(self.groups[group].action))

    def pass_on(self, actor: _Remote, call: EnvCall) -> bool:
        if actor.index not in self._unplaced:
            self._calls[actor.handle.call.remote(call)] = actor, _CALL
        return actor.index not in self._unplaced

    def gather(self, timeout: float) -> tuple[list[int], list[int]]:
        """Collects the answers that have arrived, and replaces actors that have failed or hang.

        Ray cannot report progress within a group, so `--actor_timeout_secs` is granted to each of its environments.
        """
        ready: list[int] = []
        lost: list[int] = []
        calls = list(self._calls)
        if calls and ray.wait(calls, timeout=timeout)[0]:
            for call in ray.wait(calls, num_returns=len(calls), timeout=0)[0]:
                if call in self._calls:
                    self._collect(call, ready, lost)
        patience = self.config.actor_timeout_secs * (1 if self.source.make_vector else self.group_size)
        for actor in list(self.actors):
            if actor.overdue(patience):
                group = max(0, next(group for owner, group in self._calls.values() if owner is actor) or 0)
                where = f"group {group} of {self.source.name}, from environment {group * self.group_size}"
                lost += self._lose(actor, f"hung past --actor_timeout_secs in {where}", "")
        self._check_for_room()
        return [group for group in ready if group not in lost], lost

    def close(self) -> None:
        actors = getattr(self, "actors", [])
        try:
            self._close_environments([actor for actor in actors if actor.index not in self._unplaced])
        finally:
            for actor in actors:
                ray.kill(actor.handle)

    def _close_environments(self, actors: list[_Remote]) -> None:
        """Closes the actors' environments, and gives up once no actor makes progress."""
        calls = {actor.handle.close_one.remote(): actor for actor in actors}
        while calls and (done := ray.wait(list(calls), timeout=self.close_seconds)[0]):
            actor = calls.pop(done[0])
            with contextlib.suppress(ray.exceptions.RayError):
                if (warning := ray.get(done[0])) is not None:
                    calls[actor.handle.close_one.remote()] = actor
                if warning:
                    _log.warning("%s", warning)
        for actor in calls.values():
            _log.warning("actor %d hung as the run ended, so some of its environments are not closed", actor.index)

    def _call(self, actor: _Remote, group: int, actions: bytes | None) -> None:
        actor.asked()
        self._calls[actor.handle.step.remote(group, actions, self.calls if actions is None else ())] = actor, group

    def _collect(self, call: Any, ready: list[int], lost: list[int]) -> None:
        actor, group = self._calls.pop(call)
        try:
            answer = ray.get(call)
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), BadData):
                raise cause from None
            lost += self._lose(actor, f"failed while stepping {self.source.name}", str(error))
            return
        if group is None:
            self._unplaced.discard(actor.index)
            actor.born = time.monotonic()
            for index in actor.groups:
                self._call(actor, index, None)
        elif group == _CALL:
            actor.answered(1)
            actor.answered_call()
            self.call_faults.append(answer)
        else:
            actor.answered(1)
            _unpack(answer[0], self.groups[group].results())
            self.busy_seconds += answer[1] / len(self.actors)
            ready.append(group)

    def _lose(self, actor: _Remote, fault: str, traceback: str) -> range:
        if traceback:  # It has failed, but may still be able to close its environments.
            self._close_environments([actor])
        ray.kill(actor.handle)
        self._calls = {call: target for call, target in self._calls.items() if target[0] is not actor}
        return self.replace(actor, fault, traceback)

    def _check_for_room(self) -> None:
        if len(self._unplaced) < len(self.actors):
            self._anyone_placed_at = time.monotonic()
        elif time.monotonic() - self._anyone_placed_at > self.config.actor_timeout_secs + _NO_ROOM_SECONDS:
            raise TrainingError("the Ray cluster has had no free CPU for any actor: add a node, then resume")


@contextlib.contextmanager
def connected(address: str) -> Iterator[int]:
    """Connects to an existing Ray cluster, and yields its number of CPUs. It never starts a cluster."""
    address = "auto" if address.lower() == "auto" else address
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            on_sigterm = signal.getsignal(signal.SIGTERM)
            try:
                if address != "auto":  # Ray itself would retry for minutes.
                    host, _, port = address.removeprefix("ray://").rpartition(":")
                    socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
            except (OSError, OverflowError) as error:
                raise UserError(f"no Ray cluster answers at --ray_address={address}: start one first") from error
            try:
                ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
            except Exception as error:
                raise UserError(
                    f"joining the Ray cluster at --ray_address={address} failed with {one_line(error)}"
                ) from error
            stack.callback(ray.shutdown)
            if signal.getsignal(signal.SIGTERM) != on_sigterm:  # Ray's handler would turn a clean stop into status 15.
                signal.signal(signal.SIGTERM, on_sigterm or signal.SIG_DFL)
        yield int(ray.cluster_resources().get("CPU", 0))


def _pack(arrays: list[np.ndarray]) -> bytes:
    return b"".join(array.tobytes() for array in arrays)


def _unpack(data: bytes, arrays: list[np.ndarray]) -> None:
    offset = 0
    for array in arrays:
        array[...] = np.ndarray(array.shape, array.dtype, data, offset)
        offset += array.nbytes
