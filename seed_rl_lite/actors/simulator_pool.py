"""Serves simulators that own their loop. They join and leave at any time, and each is a group of one slot."""

import collections
import logging
import time
from collections.abc import Callable
from typing import Any

from seed_rl_lite.actors.pool import Pool
from seed_rl_lite.config.addresses import Address
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData, UserError
from seed_rl_lite.service.contract import Reader, simulated, spaces_in, with_mask_of
from seed_rl_lite.service.protocol import MAX_MESSAGE_BYTES, PLAY
from seed_rl_lite.service.secret import Secret
from seed_rl_lite.service.server import Server, Stream, Terms
from seed_rl_lite.service.service_pb2 import ABANDON, RESUME, START, STEP, TERMINATE, TRUNCATE, Hello, Reply, Request

_log = logging.getLogger(__name__)
_MOST_WARNINGS = 10


class Simulators:
    """Listens for a run's simulators, and holds their requests. The first episode to start sets the spaces.

    Args:
        address: Where to listen.
        secret: The run's token and key.
        config: The run's settings, which need not be resolved.
        spaces: The spaces of a run that resumes, or None.
        check: A function that raises a `UserError` if the run cannot train on a source.
    """

    def __init__(
        self,
        address: Address,
        secret: Secret,
        config: RuntimeConfig,
        spaces: Spaces | None,
        check: Callable[[EnvSource], None],
    ) -> None:
        self._config, self._check = config, check
        self._source = None if spaces is None else simulated(spaces, config)
        self._requests = collections.deque[tuple[Stream, Any]]()
        self._warned: set[str] = set()
        self.server = Server(address, secret, Terms(PLAY, config.num_envs, MAX_MESSAGE_BYTES, True, self._greet))

    def source(self) -> EnvSource:
        """Returns the run's source. A new run waits for an episode to start, as only that shows if there is a mask."""
        while self._source is None:
            if requests := self.requests(timeout=1.0):
                self._await_start(*requests[0])
                if self._source is None:
                    requests.popleft()
        return self._source

    def pool(self, source: EnvSource, config: RuntimeConfig) -> Pool:
        """Returns the pool that serves these simulators, once the run's columns and its layout are known."""
        return SimulatorPool(source, config, self)

    def requests(self, timeout: float) -> collections.deque[tuple[Stream, Any]]:
        """Returns the queue of requests, in which None means that a client has left. It waits if there are none."""
        arrived = self.server.receive(0 if self._requests else timeout)
        self._requests.extend((stream, x) for stream, x in arrived if x is None or x is not stream.hello)
        return self._requests

    def refuse(self, stream: Stream, fault: str) -> None:
        """Answers a request with an error."""
        self._warn(fault)
        self.server.send(stream, Reply(error=fault))

    def _await_start(self, stream: Stream, request: Request | None) -> None:
        if request is None:
            return
        try:
            check_order(request, is_playing=False)
            if request.call == ABANDON:
                return self.server.send(stream, Reply())
            source = simulated(with_mask_of(request, spaces_in(stream.hello.hello)), self._config)
            Reader(source, Steps.allocate(source, 1)).read(request)
            self._check(source)
            self._source = source
        except (BadData, UserError) as error:
            self.refuse(stream, str(error))

    def _greet(self, hello: Hello) -> None:
        try:
            if self._source is None:
                self._check(simulated(spaces_in(hello), self._config))
            else:
                check_spaces(self._source.spaces, hello)
        except UserError as error:
            self._warn(str(error))
            raise

    def _warn(self, fault: str) -> None:
        if fault not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(fault)
            _log.warning("a simulator was refused, because %s", " ".join(fault.split()))


class SimulatorPool(Pool):
    """Gives each simulator a group from its first episode until it leaves, or until one of its calls is refused."""

    has_visitors = True

    def __init__(self, source: EnvSource, config: RuntimeConfig, simulators: Simulators) -> None:
        super().__init__(source, config, config.seed)
        self._simulators, self._server = simulators, simulators.server
        self._readers = [Reader(source, steps) for steps in self.groups]
        self._free = list(reversed(range(len(self.groups))))  # The last to be left is the first to be taken.
        self._group_of: dict[Stream, int] = {}
        self._unanswered: dict[int, tuple[Stream, int]] = {}  # The client and the call, by group.

    def start(self, resumed_at: int) -> None:
        """Does nothing, because simulators start themselves."""

    def send(self, group: int) -> None:
        stream, call = self._unanswered.pop(group)
        action = [] if call in (TERMINATE, TRUNCATE) else [array.tobytes() for array in self.groups[group].action]
        info_keys = self._readers[group].info_keys if call in (START, RESUME) else None
        self._server.send(stream, Reply(action=action, info_keys=info_keys))

    def receive(self, timeout: float) -> tuple[list[int], list[int]]:
        began, requests = time.perf_counter(), self._simulators.requests(timeout)
        self.busy_seconds += 0 if self._unanswered else time.perf_counter() - began
        ready: list[int] = []
        lost: list[int] = []
        # If a client has left right after a step, the learner must first see that step.
        while requests and self._group_of.get(requests[0][0]) not in ready:
            stream, request = requests.popleft()
            if request is not None and self._accept(stream, request):
                ready.append(self._group_of[stream])
            elif (group := self._group_of.pop(stream, None)) is not None:
                self._unanswered.pop(group, None)
                self._free.append(group)
                lost.append(group)
        return ready, lost

    def deliver(self, call: EnvCall) -> str:
        return f"call_envs cannot call {call.method}: with --serve, the run has no environments of its own"

    def close(self) -> None:
        """Does nothing. Whoever opened the server closes it, once it is known whether the run has finished."""

    def _accept(self, stream: Stream, request: Request) -> bool:
        """Writes a request's step and returns True, or else answers the request and returns False."""
        group = self._group_of.get(stream)
        try:
            check_order(request, is_playing=group is not None and not self.groups[group].done[0])
            if request.call == ABANDON:
                self._server.send(stream, Reply())
                return False
            if group is None:  # It may have said hello before the run had its spaces.
                check_spaces(self.source.spaces, stream.hello.hello)
                group = self._group_of[stream] = self._free.pop()
            self._readers[group].read(request)
        except (BadData, UserError) as error:
            self._simulators.refuse(stream, str(error))
            return False
        self._unanswered[group] = stream, request.call
        return True


def check_spaces(spaces: Spaces, hello: Hello) -> None:
    """Raises `UserError` unless a client's `hello` has the run's `spaces`."""
    given = spaces_in(hello)
    for role in ("observation", "action"):
        ours, theirs = getattr(spaces, role), getattr(given, role)
        if space_json.encoded(ours) != space_json.encoded(theirs):
            remedy = "give a Dict's keys in the same order" if ours == theirs else "use the same, or another run"
            raise UserError(f"the run's {role} space is {_shown(ours)}, not {_shown(theirs)}: {remedy}")


def check_order(request: Request, is_playing: bool) -> None:
    """Raises `BadData` unless the call may come now, within an episode or between two."""
    if request.call in (START, RESUME):
        if is_playing:
            raise BadData("the calls are out of order, with a start during an episode: call end first")
    elif request.call in (STEP, TERMINATE, TRUNCATE):
        if not is_playing:
            raise BadData("the calls are out of order, with a step or an end outside an episode: call start first")
    elif request.call != ABANDON:
        raise BadData(f"the request has the call {request.call}, which is unknown or only opens a stream: set its call")


def _shown(space: Any) -> str:
    return f"{' '.join(str(space).split()):.400}"
