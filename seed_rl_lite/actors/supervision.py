"""Replaces actors that fail, up to `--max_actor_restarts` times in a row."""

import abc
import dataclasses
import logging
import time
from typing import Generic, TypeVar

from seed_rl_lite.actors.pool import Pool
from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.errors import TrainingError

_log = logging.getLogger(__name__)

# An actor's count of failures is reset once its groups have finished an unroll and it has reached either limit.
_HEALTHY_STEPS = 1000
_HEALTHY_SECONDS = 600.0
# Making environments may take longer than stepping them does.
_START_SECONDS = 60.0
_CALL_PATIENCE = 0.1


@dataclasses.dataclass(kw_only=True)
class Actor:
    """The learner's record of one actor, from its launch until it is replaced.

    Attributes:
        index: The actor's number, which its replacement keeps.
        groups: The groups that it steps.
        seed: The seed of its environments. The last entry counts the restarts.
        owed: The number of requests that it has not yet answered.
        answers: The number of starts and steps of groups that it has completed.
        called: Whether one of the unanswered requests is an `EnvCall`.
        born: The time of its launch.
        heard: The time of its last sign of progress.
    """

    index: int
    groups: range
    seed: tuple[int, ...]
    owed: int
    answers: int = 0
    called: bool = False
    born: float = dataclasses.field(default_factory=time.monotonic)
    heard: float = dataclasses.field(default_factory=time.monotonic)

    def asked(self) -> None:
        """Records that a request was sent to the actor."""
        if not self.owed:
            self.heard = time.monotonic()
        self.owed += 1

    def answered(self, count: int) -> None:
        """Records that the actor has answered `count` requests."""
        self.owed -= count
        self.answers += count
        self.heard = time.monotonic()

    def answered_call(self) -> None:
        """Records that an answer was to a call. A call is not a step, so it does not count as healthy running."""
        self.called, self.answers = False, self.answers - 1

    def overdue(self, timeout: float) -> bool:
        """Returns whether the actor owes an answer and has been silent for too long. Starting gets extra time."""
        starting = self.answers < len(self.groups)
        return self.owed > 0 and time.monotonic() - self.heard > timeout + starting * _START_SECONDS


_A = TypeVar("_A", bound=Actor)


class SupervisedPool(Pool, Generic[_A]):
    """Assigns the groups to actors round-robin, and relaunches an actor when it fails."""

    actors: list[_A]

    def start(self, resumed_at: int) -> None:
        count = self.config.num_actors or 1
        self._failures = [0] * count
        self._ready: list[int] = []  # Groups that `gather` has returned, but `receive` has not yet passed on.
        self._lost: list[int] = []
        self.call_faults: list[str] = []
        self.actors = []
        for index in range(count):
            self.actors.append(self.launch(index, range(index, len(self.groups), count), (self.seed, resumed_at, 0)))

    @abc.abstractmethod
    def launch(self, index: int, groups: range, seed: tuple[int, ...]) -> _A:
        """Starts actor number `index`, which steps `groups`, and returns its record."""

    @abc.abstractmethod
    def gather(self, timeout: float) -> tuple[list[int], list[int]]:
        """Returns the groups that have stepped and those that were lost, and collects the answers to a call."""

    @abc.abstractmethod
    def pass_on(self, actor: _A, call: EnvCall) -> bool:
        """Sends `call` to an actor, and returns whether it will answer.

        An actor that has not started yet does not answer, because it receives all the calls when it starts.
        """

    def receive(self, timeout: float) -> tuple[list[int], list[int]]:
        if not (self._ready or self._lost):
            return self.gather(timeout)
        held, self._ready, self._lost = (self._ready, self._lost), [], []
        return held

    def deliver(self, call: EnvCall) -> str:
        self.call_faults.clear()
        for actor in self.actors:
            if self.pass_on(actor, call):
                actor.called = True
                actor.asked()
        while any(actor.called for actor in self.actors):
            ready, lost = self.gather(_CALL_PATIENCE)
            self._ready = [group for group in self._ready if group not in lost] + ready
            self._lost += lost
        return next(filter(None, self.call_faults), "")

    def replace(self, actor: _A, fault: str, traceback: str) -> range:
        """Launches a successor to an actor that has been stopped, and returns the groups that were lost."""
        steps = actor.answers // len(actor.groups) - 1
        lasted = steps >= _HEALTHY_STEPS or actor.heard - actor.born >= _HEALTHY_SECONDS
        if lasted and steps >= self.config.unroll_length:
            self._failures[actor.index] = 0
        self._failures[actor.index] += 1
        failures = self._failures[actor.index]
        report = f"actor {actor.index} {fault}"
        if failures > self.config.max_actor_restarts:
            summary = f"{report}; that is {failures} times in a row, more than --max_actor_restarts"
            raise TrainingError(f"{summary}\n{traceback}".rstrip())
        _log.warning("%s", f"{report}; replacing it\n{traceback}".rstrip())
        self.actors[actor.index] = self.launch(actor.index, actor.groups, (*actor.seed[:-1], actor.seed[-1] + 1))
        return actor.groups
