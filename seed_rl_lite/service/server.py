"""The learner's end of the streams. It admits clients in a thread of its own, and queues their messages."""

import asyncio
import hmac
import queue
import socket
import threading
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import DecodeError

from seed_rl_lite.config.addresses import Address
from seed_rl_lite.errors import UserError
from seed_rl_lite.service import protocol
from seed_rl_lite.service.secret import Secret, certificate_in

_Code = grpc.StatusCode
_CLOSE_SECONDS = 1.0
_SPARE_CONNECTIONS = 256  # These let a client that is one too many hear why it is refused.


class Ending(NamedTuple):
    """The status with which a stream ends."""

    code: grpc.StatusCode
    details: str = ""


FINISHED = Ending(protocol.RUN_ENDED, "the run has finished")
STOPPED = Ending(_Code.UNAVAILABLE, "the run has stopped, and may be resumed")


class Terms(NamedTuple):
    """What a server asks of its clients.

    Attributes:
        method: The method that they call.
        most_clients: The number that may be connected at once.
        most_bytes: The size of their largest message.
        take_turns: Whether a client must wait for the answer to each message.
        greet: A function that sees each `Hello` in the server's thread, and refuses it by raising a `UserError`.
    """

    method: protocol.Method
    most_clients: int
    most_bytes: int
    take_turns: bool
    greet: Callable[[Any], None] = lambda hello: None


class Stream:
    """Stands for one client until it has left.

    Attributes:
        hello: Its first message, once that has been accepted.
    """

    def __init__(self) -> None:
        self.hello: Any = None
        self.outbox: asyncio.Queue[bytes | Ending] = asyncio.Queue()
        self.is_waiting = False  # For the answer to its last message.


class Server:
    """Listens from its construction until `close`. It raises an `OSError` if it cannot.

    Attributes:
        address: Where it listens, with the port that it got.
    """

    def __init__(self, address: Address, secret: Secret, terms: Terms) -> None:
        self._authorization, self._terms = f"Bearer {secret.token}".encode(), terms
        self._streams: set[Stream] = set()
        self._inbox: queue.SimpleQueue[tuple[Stream, Any]] = queue.SimpleQueue()
        self._unsent: list[tuple[Stream, bytes | Ending]] = []
        _check_free(address)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="service", daemon=True)
        self._thread.start()
        self.address = address._replace(port=self._run(self._listen(address, secret)))

    def send(self, stream: Stream, message: Any) -> None:
        """Queues a message, or the `Ending` of the stream, for the next `flush`. A client that has left gets none."""
        self._unsent.append((stream, message if isinstance(message, Ending) else message.SerializeToString()))

    def flush(self) -> None:
        """Hands everything that was sent to the server's thread, which then has to wake only once."""
        if self._unsent:
            self._loop.call_soon_threadsafe(_post, self._unsent)
            self._unsent = []

    def receive(self, timeout: float) -> list[tuple[Stream, Any]]:
        """Flushes, and returns what has arrived, as soon as there is anything or else after `timeout` seconds.

        A stream's first message is its accepted hello. None follows its last, however it ends.
        """
        self.flush()
        try:
            arrived = [self._inbox.get(timeout=timeout)]
        except queue.Empty:
            return []
        while not self._inbox.empty():
            arrived.append(self._inbox.get())
        return arrived

    def close(self, ending: Ending) -> None:
        """Ends every stream with `ending`, and frees the port."""
        self.flush()
        self._run(self._stop(ending))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self, address: Address, secret: Secret) -> int:
        method, handshake = self._terms.method, int(1000 * protocol.HANDSHAKE_SECONDS)
        handlers = {method.name: grpc.stream_stream_rpc_method_handler(self._serve)}
        options = [
            *protocol.keepalive(interval=60, timeout=240),
            ("grpc.http2.min_ping_interval_without_data_ms", 5000),
            ("grpc.max_receive_message_length", self._terms.most_bytes),
            ("grpc.max_allowed_incoming_connections", self._terms.most_clients + _SPARE_CONNECTIONS),
            ("grpc.server_handshake_timeout_ms", handshake),
            ("grpc.max_connection_idle_ms", handshake),  # A connection is idle while it has no stream.
            ("grpc.http2.max_frame_size", 2**22),  # Images then arrive in one frame, which costs less.
            ("grpc.so_reuseport", 0),  # Otherwise two runs could share a port.
        ]
        self._server = grpc.aio.server(
            None, [grpc.method_handlers_generic_handler(method.service, handlers)], (), options
        )
        if secret.private_key:
            pair = secret.private_key.encode(), certificate_in(secret.token).encode()
            port = self._server.add_secure_port(str(address), grpc.ssl_server_credentials([pair]))
        else:
            port = self._server.add_insecure_port(str(address))
        await self._server.start()
        return port

    async def _stop(self, ending: Ending) -> None:
        _post([(stream, ending) for stream in self._streams])
        await self._server.stop(_CLOSE_SECONDS)
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=_CLOSE_SECONDS)

    async def _serve(self, _: Any, context: grpc.aio.ServicerContext) -> None:
        """Serves one client, from its first byte to the status that ends its stream."""
        offered, most = dict(context.invocation_metadata()).get("authorization", ""), self._terms.most_clients
        if not hmac.compare_digest(offered.encode(errors="replace"), self._authorization):
            ending = Ending(_Code.UNAUTHENTICATED, "the token is not this run's: take it from the run's service.json")
        elif len(self._streams) >= most:
            ending = Ending(_Code.RESOURCE_EXHAUSTED, f"the run already has {most} clients: raise its --num_envs")
        else:
            self._streams.add(stream := Stream())
            reading = asyncio.create_task(self._read(stream, context))
            reading.add_done_callback(lambda _: stream.outbox.put_nowait(Ending(_Code.OK)))
            try:
                while isinstance(item := await stream.outbox.get(), bytes):
                    stream.is_waiting = False
                    await context.write(item)
                ending = item
            except grpc.aio.BaseError:  # The client has gone.
                return
            finally:
                reading.cancel()
                self._streams.remove(stream)
                self._inbox.put((stream, None))
        context.set_code(ending.code)
        context.set_details(ending.details[:1000])  # A longer status would exceed gRPC's limit on metadata.

    async def _read(self, stream: Stream, context: grpc.aio.ServicerContext) -> None:
        """Answers a client's hello, and queues its messages until it leaves or breaks the protocol."""
        parse, refuse = self._terms.method.received.FromString, stream.outbox.put_nowait
        try:
            if (data := await asyncio.wait_for(context.read(), protocol.HANDSHAKE_SECONDS)) is grpc.aio.EOF:
                return
            if (version := (first := parse(data)).hello.version) != protocol.VERSION:
                fault = f"the first message must be a hello of protocol version {protocol.VERSION}, not {version}"
                return refuse(Ending(_Code.FAILED_PRECONDITION, f"{fault}: use the learner's service.proto"))
            self._terms.greet(first.hello)
            stream.hello = first
            stream.outbox.put_nowait(b"")  # This is any message with no field set.
            self._inbox.put((stream, first))
            while (data := await context.read()) is not grpc.aio.EOF:
                if stream.is_waiting:
                    raise UserError("a request came before the reply to the last one: wait for each reply")
                stream.is_waiting = self._terms.take_turns
                self._inbox.put((stream, parse(data)))
        except TimeoutError:
            refuse(Ending(_Code.DEADLINE_EXCEEDED, f"no hello came within {protocol.HANDSHAKE_SECONDS:g} s"))
        except DecodeError:
            refuse(Ending(_Code.INVALID_ARGUMENT, "a message could not be decoded: use the learner's service.proto"))
        except UserError as error:
            refuse(Ending(_Code.INVALID_ARGUMENT, str(error)))


def _post(items: list[tuple[Stream, bytes | Ending]]) -> None:
    for stream, item in items:
        stream.outbox.put_nowait(item)


def _check_free(address: Address) -> None:
    """Raises the system's own error if `address` cannot be bound, since gRPC's does not give the reason."""
    family, *_, place = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
    socket.create_server(place, family=family).close()
