"""What both ends of a stream know besides the messages of service.proto: the version, the limits and the methods."""

from typing import Any, NamedTuple

import grpc

from seed_rl_lite.service.service_pb2 import Orders, Reply, Reports, Request

VERSION = 1
MAX_MESSAGE_BYTES = 16 * 2**20
HANDSHAKE_SECONDS = 10.0
SERVER_NAME = "seed-rl-lite"  # Every run's certificate has this name, so it is valid at any of the learner's addresses.
RUN_ENDED = grpc.StatusCode.OUT_OF_RANGE


class Method(NamedTuple):
    """A streaming method, with the types of the messages that the learner receives and sends."""

    service: str
    name: str
    received: Any
    sent: Any


PLAY = Method("seed_rl_lite.Learner", "Play", Request, Reply)
STEP = Method("seed_rl_lite.Actors", "Step", Reports, Orders)


def keepalive(interval: int, timeout: int) -> list[tuple[str, int]]:
    """Returns gRPC's options for pinging a peer after `interval` seconds, and dropping it `timeout` seconds later."""
    return [
        ("grpc.keepalive_time_ms", 1000 * interval),
        ("grpc.keepalive_timeout_ms", 1000 * timeout),
        ("grpc.http2.ping_timeout_ms", 1000 * timeout),
        ("grpc.http2.max_pings_without_data", 0),
    ]
