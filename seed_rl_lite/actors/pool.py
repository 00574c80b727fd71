"""What the learner sees of its actors, and the pools that start none."""

import abc
import functools
import logging
import math
import time
from collections.abc import Callable
from typing import Any

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.groups.factory import make_group
from seed_rl_lite.envs.groups.group import seed_global_generators
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData, TrainingError

_log = logging.getLogger(__name__)
_CLOSE_SECONDS = 20.0
_STUCK_SECONDS = 3.0


class _Stuck(BaseException):
    """No `Exception`, so that an environment's own handlers let it through."""


class Pool(abc.ABC):
    """Groups of environments, numbered from 0. A group is either stepping or waiting for `send`.

    Every group begins by stepping, to report its first observations, and so does a lost one.
    """

    def __init__(self, source: EnvSource, config: RuntimeConfig, seed: int, memory: Any = None) -> None:
        assert config.env_batch_size is not None, "the layout must be planned first"
        self.source, self.config, self.seed = source, config, seed
        self.group_size = config.env_batch_size
        steps = Steps.allocate(source, config.num_envs, memory)
        self.groups = [
            steps.rows(slice(first, first + self.group_size)) for first in range(0, config.num_envs, self.group_size)
        ]
        self.calls: list[EnvCall] = []  # All so far, which each new environment gets before its first episode.
        self.busy_seconds = 0.0  # Spent stepping, by the average actor.
        self.close_seconds = min(_CLOSE_SECONDS, config.actor_timeout_secs)  # After these, one `close()` hangs.

    @abc.abstractmethod
    def start(self, resumed_at: int) -> None:
        """Starts the environments. `resumed_at` salts their seeds, so a resumed run sees new episodes."""

    @abc.abstractmethod
    def send(self, group: int) -> None:
        """Has a group take the actions that are in its rows."""

    @abc.abstractmethod
    def receive(self, timeout: float) -> tuple[list[int], list[int]]:
        """The groups that have stepped, and those whose actor was lost. Returns as soon as there is any."""

    @abc.abstractmethod
    def close(self) -> None: ...

    def call(self, call: EnvCall) -> None:
        """Waits until every environment has had it. One that fails is not kept."""
        self.calls.append(call)
        try:
            if fault := self.deliver(call):
                raise TrainingError(fault)
        except BaseException:
            self.calls.pop()
            raise

    @abc.abstractmethod
    def deliver(self, call: EnvCall) -> str:
        """Returns what went wrong, if anything did."""

    def unstick(self) -> None:  # noqa: B027
        """Called again and again, from a signal's handler, once the run has been asked to stop."""

    def name_env(self, number: int) -> str:
        if self.source.make_vector is not None and self.group_size > 1:
            return f"environments {number} to {number + self.group_size - 1} of {self.source.name}"
        return f"environment {number} of {self.source.name}"


class InlinePool(Pool):
    """Steps environments in the learner's own thread, where a debugger can follow."""

    _deadline = math.inf  # While an environment runs: when a run that is stopping gives up on it.

    def start(self, resumed_at: int) -> None:
        self._busy_with = [0]
        self._envs = [
            make_group(self.source, steps, index * self.group_size, (self.seed, resumed_at, 0), self._busy_with)
            for index, steps in enumerate(self.groups)
        ]
        # These generators are the caller's too, so they are touched only when that was asked for.
        if self.config.deterministic:
            seed_global_generators((self.seed, resumed_at, 0), 0)
        self._due: list[tuple[int, Callable[[], None]]] = [
            (index, functools.partial(group.start, self.calls)) for index, group in enumerate(self._envs)
        ]

    def deliver(self, call: EnvCall) -> str:
        return next(filter(None, (group.call(call) for group in self._envs)), "")

    def send(self, group: int) -> None:
        self._due.append((group, self._envs[group].step))

    def receive(self, timeout: float) -> tuple[list[int], list[int]]:
        began = time.perf_counter()
        due, self._due = self._due, []
        try:
            try:
                self._deadline = began + _STUCK_SECONDS
                for _, work in due:
                    work()
            finally:
                self._deadline = math.inf
        except _Stuck:
            _log.warning("%s does not answer, so the run stops without it", self.name_env(self._busy_with[0]))
            return [], []
        except BadData:
            raise
        except (Exception, SystemExit) as error:
            raise TrainingError(f"{self.name_env(self._busy_with[0])} raised {error!r}") from error
        self.busy_seconds += time.perf_counter() - began
        return [group for group, _ in due], []

    def close(self) -> None:
        for group in getattr(self, "_envs", ()):
            while group.envs:
                try:
                    self._deadline = time.perf_counter() + self.close_seconds
                    if warning := next(group.closing()):
                        _log.warning("%s", warning)
                except _Stuck:
                    _log.warning("%s hung in close()", self.name_env(self._busy_with[0]))
                    self.close_seconds = 1.0
                finally:
                    self._deadline = math.inf

    def unstick(self) -> None:
        if time.perf_counter() > self._deadline:
            self._deadline = math.inf
            raise _Stuck


class NoActors(Pool):
    """For a feed that has its data already."""

    def start(self, resumed_at: int) -> None:
        self.groups = []

    def send(self, group: int) -> None:
        raise IndexError(group)

    def deliver(self, call: EnvCall) -> str:
        return f"call_envs cannot call {call.method}: this agent steps no environments"

    def receive(self, timeout: float) -> tuple[list[int], list[int]]:
        return [], []

    def close(self) -> None:
        pass
