"""Runs actors on an existing Ray cluster. Ray places and starts them, and their steps travel over gRPC streams."""

import collections
import contextlib
import dataclasses
import logging
import signal
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import ray

from seed_rl_lite.actors.ray_actor import GATHERING_SECONDS, EnvActor, Packed
from seed_rl_lite.actors.supervision import Actor, SupervisedPool
from seed_rl_lite.config.addresses import Address
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import size_in_bytes
from seed_rl_lite.errors import BadData, TrainingError, UserError, one_line, require
from seed_rl_lite.service.protocol import STEP
from seed_rl_lite.service.secret import Secret
from seed_rl_lite.service.server import STOPPED, Server, Stream, Terms
from seed_rl_lite.service.service_pb2 import Orders, Report, Reports

_log = logging.getLogger(__name__)
_NO_ROOM_SECONDS = 60.0
_INSPECTION_SECONDS = 0.5
_MAX_GROUP_BYTES = 2**30
_SPARE_BYTES = 2**20  # For the text of an error, and for small reports that come in the same message.


@dataclasses.dataclass(kw_only=True)
class _Remote(Actor):
    """An actor on Ray.

    Attributes:
        handle: Ray's handle of it.
        running: The result of its `run`, which shows a failure that never reached the stream.
        stream: Its stream, or None until Ray has placed it and it has connected.
        ordered: The group of each order that has no report yet, oldest first. It is None for a call.
        is_quick: Whether its groups step so quickly that it would report on all of them in one message.
    """

    handle: Any
    running: Any
    stream: Stream | None = None
    ordered: collections.deque[int | None] = dataclasses.field(default_factory=collections.deque)
    is_quick: bool = False


class RayPool(SupervisedPool[_Remote]):
    """Runs actors on Ray, with one CPU each. An actor that finds no free CPU waits for one while training goes on."""

    def __init__(self, source: EnvSource, config: RuntimeConfig, seed: int) -> None:
        super().__init__(source, config, seed)
        self._group_bytes = size_in_bytes(source, self.group_size)
        require(self._group_bytes <= _MAX_GROUP_BYTES, "on Ray, a group's step may take 1 GiB: lower --env_batch_size")
        self._actions = [Packed(steps.action) for steps in self.groups]
        self._results = [Packed(steps.results()) for steps in self.groups]
        self._source_bytes = source.to_bytes()
        self._remote_class = ray.remote(num_cpus=1, scheduling_strategy="SPREAD")(EnvActor)
        self._by_stream: dict[Stream, _Remote] = {}
        self._unsent = collections.defaultdict[Stream, Orders](Orders)
        self._next_inspection = self._anyone_placed_at = time.monotonic()

    def start(self, resumed_at: int) -> None:
        address = Address(ray.util.get_node_ip_address(), 0)
        self._secret = Secret.new(address)
        most = 2 * (self.config.num_actors or 1)  # The stream of a lost actor may outlast it.
        self._server = Server(address, self._secret, Terms(STEP, most, self._group_bytes + _SPARE_BYTES, False))
        super().start(resumed_at)

    def launch(self, index: int, groups: range, seed: tuple[int, ...]) -> _Remote:
        handle: Any = self._remote_class.remote(sys.path, self._source_bytes, self.group_size, seed)
        running = handle.run.remote(str(self._server.address), self._secret.token, _name(index, seed))
        return _Remote(index=index, groups=groups, seed=seed, owed=0, handle=handle, running=running)

    def send(self, group: int) -> None:
        actor = self.actors[group % len(self.actors)]
        actor.asked()
        self._order(actor, group, actions=self._actions[group].read())

    def pass_on(self, actor: _Remote, call: EnvCall) -> bool:
        if actor.stream:
            self._order(actor, None, calls=_described([call]))
        return actor.stream is not None

    def gather(self, timeout: float) -> tuple[list[int], list[int]]:
        ready: list[int] = []
        lost: list[int] = []
        self._send_orders()
        for stream, message in self._server.receive(timeout):
            if actor := self._by_stream.get(stream):
                lost += self._collect(actor, message, ready)
            elif message is not None and message is stream.hello:
                self._welcome(stream, message.name)
        if time.monotonic() >= self._next_inspection:
            lost += self._inspect()
            self._next_inspection = time.monotonic() + _INSPECTION_SECONDS
        return [group for group in ready if group not in lost], lost

    def close(self) -> None:
        actors = getattr(self, "actors", [])
        try:
            if hasattr(self, "_server"):
                self._server.close(STOPPED)
            self._close_environments([actor for actor in actors if actor.stream])
        finally:
            for actor in actors:
                ray.kill(actor.handle)

    def _order(self, actor: _Remote, group: int | None, **fields: Any) -> None:
        """Adds an order to the one message that the actor gets next."""
        assert actor.stream is not None
        actor.ordered.append(group)
        self._unsent[actor.stream].orders.add(group=group, **fields)

    def _send_orders(self) -> None:
        """Sends each actor its orders. A quick actor's wait for its other groups, so that all share a message."""
        for stream, message in list(self._unsent.items()):
            actor = self._by_stream[stream]
            if not actor.is_quick or len(message.orders) == len(actor.ordered):
                self._server.send(stream, self._unsent.pop(stream))

    def _welcome(self, stream: Stream, name: str) -> None:
        """Has an actor that has just connected start its groups, unless it has been replaced meanwhile."""
        actor = next((x for x in self.actors if _name(x.index, x.seed) == name and not x.stream), None)
        if actor is None:
            return self._server.send(stream, STOPPED)
        self._by_stream[stream], actor.stream, actor.born = actor, stream, time.monotonic()
        for group in actor.groups:
            actor.asked()
            self._order(actor, group, calls=_described(self.calls))

    def _collect(self, actor: _Remote, message: Reports | None, ready: list[int]) -> Sequence[int]:
        """Takes in an actor's reports, or the end of its stream. Returns the groups that are lost."""
        if message is None:
            return self._lose(actor, f"died or lost its connection while stepping {self.source.name}")
        for report in message.reports:
            if report.bad_data:
                raise BadData(report.bad_data)
            if report.traceback:
                return self._lose(actor, f"failed while stepping {self.source.name}", report.traceback, can_close=True)
            self._record(actor, report, ready)
        return ()

    def _record(self, actor: _Remote, report: Report, ready: list[int]) -> None:
        actor.answered(1)
        if (group := actor.ordered.popleft()) is None:
            actor.answered_call()
            self.call_faults.append(report.call_fault)
        else:
            self._results[group].write(report.steps)
            self.busy_seconds += report.seconds / len(self.actors)
            actor.is_quick = report.seconds * len(actor.groups) < GATHERING_SECONDS
            ready.append(group)

    def _inspect(self) -> list[int]:
        """Replaces the actors that hang or that Ray reports as failed, and returns their groups.

        An actor does not report progress within a group, so `--actor_timeout_secs` is granted to each environment.
        """
        lost: list[int] = []
        ended = ray.wait([actor.running for actor in self.actors], num_returns=len(self.actors), timeout=0)[0]
        patience = self.config.actor_timeout_secs * (1 if self.source.make_vector else self.group_size)
        for actor in list(self.actors):
            if actor.running in ended:
                lost += self._lose(actor, f"failed while stepping {self.source.name}", _error_of(actor.running))
            elif actor.overdue(patience):
                firsts = sorted({group * self.group_size for group in actor.ordered if group is not None})
                where = f"{self.source.name}, in a group from environment {' or '.join(map(str, firsts))}"
                where = where if firsts else f"a call to {self.source.name}"
                lost += self._lose(actor, f"hung past --actor_timeout_secs in {where}")
        if any(actor.stream for actor in self.actors) or lost:
            self._anyone_placed_at = time.monotonic()
        elif time.monotonic() - self._anyone_placed_at > self.config.actor_timeout_secs + _NO_ROOM_SECONDS:
            raise TrainingError("the Ray cluster has had no free CPU for any actor: add a node, then resume")
        return lost

    def _lose(self, actor: _Remote, fault: str, traceback: str = "", can_close: bool = False) -> range:
        if actor.stream:
            del self._by_stream[actor.stream]
            self._unsent.pop(actor.stream, None)
            self._server.send(actor.stream, STOPPED)
            self._server.flush()
        self._close_environments([actor] * can_close)
        ray.kill(actor.handle)
        return self.replace(actor, fault, traceback)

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


def _name(index: int, seed: tuple[int, ...]) -> str:
    """Returns a name that tells an actor from those that it replaces."""
    return f"{index}.{seed[-1]}"


def _described(calls: Sequence[EnvCall]) -> list[dict[str, str]]:
    return [call._asdict() for call in calls]


def _error_of(result: Any) -> str:
    try:
        ray.get(result)
    except ray.exceptions.RayError as error:
        return str(error)
    return "its stream to the learner ended"
