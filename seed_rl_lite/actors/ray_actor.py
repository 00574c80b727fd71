"""The Ray actor, which steps environments on the orders that it gets over a stream from the learner."""

import contextlib
import itertools
import os
import sys
import time
import traceback
from collections.abc import Sequence

import numpy as np

from seed_rl_lite.actors.cores import NO_GPU
from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.envs.groups.factory import make_group
from seed_rl_lite.envs.groups.group import EnvGroup, seed_global_generators
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData
from seed_rl_lite.service.connection import Connection
from seed_rl_lite.service.protocol import HANDSHAKE_SECONDS, STEP, VERSION
from seed_rl_lite.service.service_pb2 import Hello, Order, Report, Reports

# A message costs both ends more than a quick group's step does, so reports are gathered up to these limits.
GATHERING_SECONDS, _GATHERING_BYTES = 0.002, 2**16


class EnvActor:
    """Holds some groups of environments. Ray calls it only to start it and to close its environments."""

    def __init__(self, path: list[str], source: bytes, group_size: int, seed: tuple[int, ...]) -> None:
        os.environ.update(NO_GPU)
        sys.path.extend(entry for entry in path if entry not in sys.path)
        self._source, self._group_size, self._seed = EnvSource.from_bytes(source), group_size, seed
        self._groups: dict[int, EnvGroup] = {}
        self._busy_with = [0]

    def run(self, address: str, token: str, name: str) -> None:
        """Connects to the learner, and follows its orders until it ends the stream."""
        hello = Reports(hello=Hello(version=VERSION), name=name)
        connection = Connection.open(address, token, STEP, hello, HANDSHAKE_SECONDS)
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            while self._follow(connection.receive().orders, connection):
                pass
            while True:  # The learner ends the stream once it has read of the failure.
                connection.receive()

    def close_one(self) -> str | None:
        """Closes one environment, and returns a warning or "". It returns None if no environment was left."""
        return next((warning for group in self._groups.values() for warning in group.closing()), None)

    def _follow(self, orders: Sequence[Order], connection: Connection) -> bool:
        """Carries out `orders` and reports on them. It returns False as soon as one has failed."""
        gathered, began = Reports(), time.perf_counter()
        for number, order in enumerate(orders, 1):
            gathered.reports.append(report := self._report_on(order))
            failed, is_late = report.bad_data or report.traceback, time.perf_counter() - began > GATHERING_SECONDS
            if failed or is_late or number == len(orders) or gathered.ByteSize() > _GATHERING_BYTES:
                connection.send(gathered)
                gathered, began = Reports(), time.perf_counter()
            if failed:
                return False
        return True

    def _report_on(self, order: Order) -> Report:
        began, calls = time.perf_counter(), [EnvCall(call.method, call.arguments) for call in order.calls]
        try:
            if not order.HasField("group"):
                faults = (group.call(call) for call in calls for group in self._groups.values())
                return Report(call_fault=_sendable(next(filter(None, faults), "")))
            if order.HasField("actions"):
                group = self._groups[order.group]
                Packed(group.steps.action).write(order.actions)
                group.step()
            else:
                self._groups[order.group] = group = self._new_group(order.group)
                group.start(calls)
        except BadData as error:
            return Report(bad_data=_sendable(str(error)))
        except (Exception, SystemExit) as error:
            fault = f"{traceback.format_exc()}environment {self._busy_with[0]} raised {error!r}"
            return Report(traceback=_sendable(fault))
        return Report(steps=Packed(group.steps.results()).read(), seconds=time.perf_counter() - began)

    def _new_group(self, index: int) -> EnvGroup:
        seed_global_generators(self._seed, index)
        steps = Steps.allocate(self._source, self._group_size)
        return make_group(self._source, steps, index * self._group_size, self._seed, self._busy_with)


class Packed:
    """Reads and writes contiguous arrays as one string of bytes, in which they follow each other."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self._views = [array.reshape(-1).view(np.uint8).data for array in arrays]
        self._spans = [slice(*x) for x in itertools.pairwise(itertools.accumulate(map(len, self._views), initial=0))]

    def read(self) -> bytes:
        return b"".join(self._views)

    def write(self, data: bytes) -> None:
        whole = memoryview(data)
        for view, span in zip(self._views, self._spans, strict=True):
            view[:] = whole[span]


def _sendable(text: str) -> str:
    """Returns the end of `text` as valid UTF-8, short enough for a message."""
    return text[-100_000:].encode(errors="replace").decode()
