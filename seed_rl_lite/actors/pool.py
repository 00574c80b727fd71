"""Defines `Pool`, the learner's interface to its actors, and the two pools that start no processes."""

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
    """Interrupts a hung environment. It is not an `Exception`, so the environment's own handlers do not catch it."""


class Pool(abc.ABC):
    """A set of groups of environments, numbered from 0. Each group is either stepping or waiting for `send`.

    A group starts out as stepping, so that it reports its first observations. So does a group whose actor was replaced.

    Attributes:
        has_visitors: Whether groups come and go as they please. Each then starts out empty, and is lost when it leaves.
        groups: Each group's rows of the step arrays.
        calls: All the calls so far, which are replayed on each new environment before its first episode.
        busy_seconds: The time spent stepping, averaged over the actors.
        close_seconds: The time after which an environment's `close()` is considered to hang.
        learner_is_updating: Whether an update competes with the actors for the cores. The loop keeps it current.
    """

    has_visitors = False
    learner_is_updating = False

    def __init__(self, source: EnvSource, config: RuntimeConfig, seed: int, memory: Any = None) -> None:
        assert config.env_batch_size is not None, "the layout must be planned first"
        self.source, self.config, self.seed = source, config, seed
        self.group_size = config.env_batch_size
        steps = Steps.allocate(source, config.num_envs, memory)
        self.groups = [
            steps.rows(slice(first, first + self.group_size)) for first in range(0, config.num_envs, self.group_size)
        ]
        self.calls: list[EnvCall] = []
        self.busy_seconds = 0.0
        self.close_seconds = min(_CLOSE_SECONDS, config.actor_timeout_secs)

    @abc.abstractmethod
    def start(self, resumed_at: int) -> None:
        """Starts the environments. `resumed_at` salts their seeds, so a resumed run sees new episodes."""

    @abc.abstractmethod
    def send(self, group: int) -> None:
        """Asks a group to step with the actions that are in its rows."""

    @abc.abstractmethod
    def receive(self, timeout: float) -> tuple[list[int], list[int]]:
        """Returns the groups that have stepped and the groups whose actor was lost.

        It returns as soon as there is any such group, or else after `timeout` seconds.
        """

    @abc.abstractmethod
    def close(self) -> None:
        """Closes the environments and stops the actors."""

    def call(self, call: EnvCall) -> None:
        """Applies `call` to every environment and waits for them. A call that fails is not kept for replay."""
        self.calls.append(call)
        try:
            if fault := self.deliver(call):
                raise TrainingError(fault)
        except BaseException:
            self.calls.pop()
            raise

    @abc.abstractmethod
    def deliver(self, call: EnvCall) -> str:
        """Applies `call` to every environment, and returns an error message, or "" if there was no error."""

    def unstick(self) -> None:  # noqa: B027
        """Interrupts a hung environment. A signal handler calls this repeatedly once the run is asked to stop."""

    def name_env(self, number: int) -> str:
        """Returns the name, for messages, of environment `number` or of the vector environment that starts there."""
        if self.source.make_vector is not None and self.group_size > 1:
            return f"environments {number} to {number + self.group_size - 1} of {self.source.name}"
        return f"environment {number} of {self.source.name}"


class InlinePool(Pool):
    """Steps environments in the learner's own thread, where a debugger can follow."""

    _deadline = math.inf  # After this time, a run that is stopping gives up on the environment that is running.

    def start(self, resumed_at: int) -> None:
        """Creates the groups. The caller shares the global generators, so only `--deterministic` seeds those."""
        self._busy_with = [0]
        self._envs = [
            make_group(self.source, steps, index * self.group_size, (self.seed, resumed_at, 0), self._busy_with)
            for index, steps in enumerate(self.groups)
        ]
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
    """A pool without environments, for a feed that already has its data."""

    def start(self, resumed_at: int) -> None:
        self.groups = []

    def send(self, group: int) -> None:
        raise IndexError(group)

    def deliver(self, call: EnvCall) -> str:
        return f"call_envs cannot call {call.method}: this agent steps no environments"

    def receive(self, timeout: float) -> tuple[list[int], list[int]]:
        return [], []

    def close(self) -> None:
        """Does nothing, because there is nothing to close."""
