"""The client's end of a stream, which simulators and Ray actors share."""

import contextlib
import queue
import re
import time
from typing import Any

import grpc

from seed_rl_lite.config.addresses import Address
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.service.protocol import RUN_ENDED, SERVER_NAME, Method, keepalive
from seed_rl_lite.service.secret import certificate_in

_RETRY_SECONDS = 0.5
_CLOSE_SECONDS = 2.0
_OPTIONS = [
    *keepalive(interval=10, timeout=20),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),  # A proxy would see a token that is meant for loopback.
    ("grpc.use_local_subchannel_pool", 1),  # Otherwise a new channel inherits an earlier one's delay before it retries.
]
_REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNIMPLEMENTED,
)


class RunEnded(Exception):
    """Signals that the run has finished, and takes no more steps."""


class Refused(UserError):
    """Signals that the learner did not accept a client or one of its calls. The message names the cause."""


class Connection:
    """One stream to the learner. Its methods raise `RunEnded`, `Refused` or `ConnectionError` once it has ended."""

    def __init__(self, address: str, token: str, method: Method) -> None:
        self._address, self._channel = address, _channel(address, token)
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        call = self._channel.stream_stream(
            f"/{method.service}/{method.name}", method.received.SerializeToString, method.sent.FromString
        )
        self._incoming = call(iter(self._outbox.get, None), metadata=[("authorization", f"Bearer {token}")])
        self.send = self._outbox.put

    @classmethod
    def open(cls, address: str, token: str, method: Method, hello: Any, patience: float) -> "Connection":
        """Returns a stream whose `hello` has been accepted. It tries for `patience` seconds to reach the learner."""
        deadline = time.monotonic() + patience
        while True:
            with contextlib.ExitStack() as unless_accepted:
                connection = cls(address, token, method)
                unless_accepted.callback(connection.cancel)
                try:
                    connection.send(hello)
                    connection.receive()
                    unless_accepted.pop_all()
                    return connection
                except ConnectionError:
                    if time.monotonic() >= deadline:
                        raise
            time.sleep(_RETRY_SECONDS)

    def receive(self) -> Any:
        """Waits for the learner's next message, and returns it."""
        try:
            return next(self._incoming)
        except (grpc.RpcError, StopIteration):
            code, details = self._incoming.code(), self._incoming.details()
        if code == RUN_ENDED:
            raise RunEnded(details)
        if code in _REFUSALS:
            raise Refused(details)
        if "CERTIFICATE_VERIFY_FAILED" in details:
            raise Refused(f"the token is not that of the run at {self._address}: take it from that run's service.json")
        raise ConnectionError(
            f"no learner answers at {self._address} ({details}): start or resume the run, and take the address and the "
            "token from its service.json"
        )

    def close(self) -> None:
        """Ends the stream, and waits briefly until the learner has made room for another client."""
        self.send(None)
        with contextlib.suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
            self._incoming.exception(_CLOSE_SECONDS)
        self.cancel()

    def cancel(self) -> None:
        """Ends the stream at once."""
        self.send(None)
        self._channel.close()


def _channel(text: str, token: str) -> grpc.Channel:
    try:
        address = Address.parse(text, "the address")
    except UserError:  # Its message would show a token that was passed in the address's place.
        raise UserError(
            "the address must be HOST:PORT: pass the address of service.json first, then its token"
        ) from None
    is_whole = isinstance(token, str) and re.fullmatch(r"[\w-]+(\.([\w-]{4})*[\w-]{2}[\w=-]{2})?", token, re.ASCII)
    if not is_whole:
        raise Refused("the token is malformed: take it whole from the run's service.json")
    if certificate := certificate_in(token):
        credentials = grpc.ssl_channel_credentials(certificate.encode())
        return grpc.secure_channel(
            f"dns:///{address}", credentials, [*_OPTIONS, ("grpc.default_authority", SERVER_NAME)]
        )
    require(
        address.is_loopback,
        f"the token has no certificate, so it is not sent to {address.host} unencrypted: connect to 127.0.0.1, or "
        "train with --serve=0.0.0.0:PORT and take the new token",
    )
    return grpc.insecure_channel(f"dns:///{address}", _OPTIONS)
