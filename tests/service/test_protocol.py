"""What the server does with messages that our own client would never send."""

import json
import queue
import socket
import subprocess
import sys

import grpc
import pytest
from google.protobuf import descriptor_pb2

from seed_rl_lite.config.addresses import Address
from seed_rl_lite.service import protocol, service_pb2
from seed_rl_lite.service.service_pb2 import START, Hello, Reply, Request
from tests.harness import ROOT
from tests.service.stand_ins import ZEROS, Echo

BOX = {"type": "Box", "shape": [3], "dtype": "float32", "low": -9, "high": 9}
START_WELL = Request(call=START, observation=[bytes(12)])


def hello(version=1, observation=BOX):
    spaces = {"observation_space": json.dumps(observation), "action_space": '{"type": "Discrete", "n": 2}'}
    return Request(hello=Hello(version=version, **spaces))


def converse(learner, messages, token=None):
    """Sends each message after the reply to the last. Returns the replies, or the error that ends the stream."""
    outbox, replies = queue.SimpleQueue(), []
    metadata = [("authorization", f"Bearer {learner.token}")] if token is None else token
    with grpc.insecure_channel(learner.address) as channel:
        incoming = channel.stream_stream("/seed_rl_lite.Learner/Play")(iter(outbox.get, None), metadata=metadata)
        try:
            for message in messages:
                if message is not None:
                    outbox.put(message if isinstance(message, bytes) else message.SerializeToString())
                replies.append(Reply.FromString(next(incoming)))
        except grpc.RpcError as error:
            return f"{error.code().name}: {error.details()}"
        finally:
            outbox.put(None)
    return replies


def test_each_breach_ends_only_its_own_stream_with_a_status_that_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "HANDSHAKE_SECONDS", 1.0)
    breaches = {
        "FAILED_PRECONDITION: the first message must be a hello of protocol version 1, not 2": [hello(version=2)],
        "FAILED_PRECONDITION: the first message must be a hello": [START_WELL],
        "DEADLINE_EXCEEDED: no hello came within 1 s": [None],
        "INVALID_ARGUMENT: a message could not be decoded": [hello(), b"\xff\xff"],
        "INVALID_ARGUMENT: observation_space is not valid": [hello(observation=[1])],
        "INVALID_ARGUMENT: observation_space takes 4,000,000,000,000": [
            hello(observation=BOX | {"shape": [10**6] * 2})
        ],
        "INVALID_ARGUMENT: a space's dtype must be one of": [hello(observation=BOX | {"dtype": "object"})],
        "RESOURCE_EXHAUSTED": [hello(), Request(call=START, observation=[bytes(protocol.MAX_MESSAGE_BYTES)])],
    }
    with Echo(tmp_path) as learner, learner.connect() as bystander:
        bystander.start(ZEROS)
        with socket.create_connection(Address.parse(learner.address, "address"), timeout=20) as mute:
            assert converse(learner, [hello()], token=[]).startswith("UNAUTHENTICATED")
            for status, messages in breaches.items():
                assert converse(learner, messages).startswith(status)
            while mute.recv(4096):  # The server hangs up on a connection that never speaks.
                pass
        assert bystander.step(ZEROS, 0) == 1


def test_a_bad_request_gets_an_error_and_the_stream_goes_on(tmp_path):
    short, two = Request(call=START, observation=[bytes(8)]), Request(call=START, observation=[bytes(12)] * 2)
    with Echo(tmp_path) as learner:
        _, *errors, last = converse(learner, [hello(), short, two, Request(call=9), hello(), START_WELL])
    causes = ["has 8 bytes, but float32 of shape (3,) takes 12", "has 2 arrays", "the call 9", "the call 0"]
    assert all(cause in reply.error for cause, reply in zip(causes, errors, strict=True))
    assert (last.error, last.action, last.info_keys) == ("", [b"\1" + bytes(7)], ["is_success", "success"])


def test_the_generated_module_is_that_of_the_proto_file(tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={tmp_path / 'set'}"]
    subprocess.run([*protoc, "seed_rl_lite/service/service.proto"], cwd=ROOT, check=True)
    (compiled,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in [*compiled.message_type, *(x for outer in compiled.message_type for x in outer.nested_type)]:
        for field in message.field:
            field.ClearField("json_name")
    assert compiled == descriptor_pb2.FileDescriptorProto.FromString(service_pb2.DESCRIPTOR.serialized_pb)


@pytest.mark.parametrize(
    ("text", "is_loopback"),
    [("127.0.0.1:0", True), ("localhost:1", True), ("[::1]:1", True), ("0.0.0.0:1", False), ("localhost.x:1", False)],
)
def test_only_loopback_counts_as_loopback(text, is_loopback):
    address = Address.parse(text, "--serve")
    assert (str(address), address.is_loopback) == (text, is_loopback)
