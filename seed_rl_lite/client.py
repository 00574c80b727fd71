"""The client for a simulator that owns its loop, and asks a run of `train --serve` for its actions.

It imports no TensorFlow. docs/simulators.md describes its use.
"""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.errors import BadData, import_extra

import_extra("grpc", "seed_rl_lite.client", "service")

from seed_rl_lite.service.connection import Connection, Refused, RunEnded
from seed_rl_lite.service.contract import Writer
from seed_rl_lite.service.protocol import HANDSHAKE_SECONDS, PLAY
from seed_rl_lite.service.service_pb2 import ABANDON, RESUME, START, STEP, TERMINATE, TRUNCATE, Reply, Request

__all__ = ["Agent", "Refused", "RunEnded", "connect"]
_log = logging.getLogger(__name__)
_Info = Mapping[str, Any] | None


def connect(
    address: str, token: str, observation_space: gym.Space, action_space: gym.Space, *, reconnect_secs: float = 600.0
) -> "Agent":
    """Joins a run, and returns the agent for one stream of episodes. Use it in a `with` block, or `close` it.

    Args:
        address: The `address` in the run's service.json.
        token: The `token` in that file.
        observation_space: The simulator's observation space. The first client to start an episode sets it for all.
        action_space: The simulator's action space, likewise.
        reconnect_secs: How long a later call waits for a learner that was lost to come back.

    Raises:
        Refused: The token is wrong, the spaces do not suit the run, or the run has all the clients that it takes.
        ConnectionError: No learner answered within 10 seconds.
    """
    return Agent(address, token, Writer(observation_space, action_space), reconnect_secs)


class Agent:
    """Asks the learner for actions, one call at a time. Each thread needs an agent of its own.

    Each call may raise `RunEnded`, `Refused` or `ConnectionError`. A call that fails, or a lost connection, cuts the
    episode off, which the learner counts as a truncation without a score. The simulator may then go on with that
    episode, or start another.
    """

    def __init__(self, address: str, token: str, writer: Writer, reconnect_secs: float) -> None:
        self._address, self._token, self._writer, self._patience = address, token, writer, reconnect_secs
        self._connection: Connection | None = self._open(HANDSHAKE_SECONDS)
        self._is_closed = False
        self._is_playing = False  # Whether the simulator is in an episode.
        self._is_cut_off = False  # Whether the learner has stopped following that episode.

    def start(self, observation: Any, *, action_mask: Any = None, info: _Info = None) -> Any:
        """Begins an episode, and returns the action for its first observation.

        Args:
            observation: The observation.
            action_mask: For each discrete choice, whether it is allowed. By default it is `info["action_mask"]`.
            info: As in Gymnasium. The run reads the keys that it needs, if they hold numbers or arrays of numbers.
        """
        return self._writer.action(self._call(START, observation, 0.0, action_mask, info))

    def step(self, observation: Any, reward: float, *, action_mask: Any = None, info: _Info = None) -> Any:
        """Reports the result of the last action, and returns the next. The arguments are as for `start`."""
        return self._writer.action(self._call(STEP, observation, reward, action_mask, info))

    def end(
        self, observation: Any, reward: float, terminated: bool = True, *, action_mask: Any = None, info: _Info = None
    ) -> None:
        """Reports the result of an episode's last action. If the episode has not `terminated`, it was truncated."""
        is_flag = np.asarray(terminated).dtype.kind in "biuf"
        fault = "" if is_flag else f"terminated is a {type(terminated).__name__}: pass True or False, and info by name"
        call = TERMINATE if is_flag and np.all(terminated) else TRUNCATE
        self._call(call, observation, reward, action_mask, info, fault)

    def close(self) -> None:
        """Leaves the run. An episode that is under way is cut off."""
        if self._connection:
            self._connection.close()
        self._connection, self._is_closed = None, True

    def __enter__(self) -> "Agent":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, call: int, observation: Any, reward: Any, mask: Any, info: _Info, fault: str = "") -> Reply:
        if self._is_closed:
            raise Refused("this agent has been closed: connect again")
        try:
            request = self._writer.request(call, observation, reward, mask, info)
        except BadData as error:
            fault = str(error)
        reply = self._exchange(Request(call=ABANDON) if fault else request)
        if fault := fault or reply.error:
            self._is_cut_off = self._is_playing
            raise Refused(fault)
        self._is_playing, self._is_cut_off = call in (START, STEP), False
        self._writer.info_keys = list(reply.info_keys) or self._writer.info_keys
        return reply

    def _exchange(self, request: Request) -> Reply:
        """Returns the reply to `request`. If the learner is lost, it connects again and repeats the request."""
        while True:
            self._connection = connection = self._connection or self._open(self._patience)
            if self._is_cut_off and request.call not in (START, RESUME):
                request.call = RESUME if request.call == STEP else ABANDON
            with self._dropping_if_broken(connection):
                connection.send(request)
                return connection.receive()

    @contextlib.contextmanager
    def _dropping_if_broken(self, connection: Connection) -> Iterator[None]:
        try:
            yield
        except RunEnded:
            raise  # The connection is kept, and so tells every later call the same.
        except BaseException as error:  # After Ctrl-C too, since the next reply would be the wrong one.
            connection.cancel()
            self._connection, self._is_cut_off = None, self._is_playing
            if not isinstance(error, ConnectionError):
                raise
            _log.warning("the learner at %s was lost: waiting up to %g s for it", self._address, self._patience)

    def _open(self, patience: float) -> Connection:
        return Connection.open(self._address, self._token, PLAY, self._writer.hello, patience)
