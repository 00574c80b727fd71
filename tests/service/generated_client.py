"""A simulator that knows only service.proto and docs/protocol.md. It runs beside the modules that protoc generates.

It plays episodes of three steps, each with a reward of 2, until the run ends.
"""

import json
import queue
import struct
import sys
from pathlib import Path

import grpc
import service_pb2 as messages
import service_pb2_grpc as stubs

service = json.loads(Path(sys.argv[1]).read_text())
requests = queue.SimpleQueue()
replies = stubs.LearnerStub(grpc.insecure_channel(service["address"])).Play(
    iter(requests.get, None), metadata=[("authorization", f"Bearer {service['token']}")]
)


def ask(**fields):
    requests.put(messages.Request(**fields))
    reply = next(replies)
    assert not reply.error, reply.error
    return reply


observation_space = '{"type": "Box", "shape": [2], "dtype": "float32", "low": "-inf", "high": "inf"}'
hello = messages.Hello(version=1, observation_space=observation_space, action_space='{"type": "Discrete", "n": 3}')
try:
    ask(call=messages.HELLO, hello=hello)
    while True:
        for time, call in enumerate([messages.START, messages.STEP, messages.STEP]):
            reply = ask(call=call, observation=[struct.pack("<2f", time, 0)], reward=2, action_mask=bytes([1, 0, 1]))
            assert struct.unpack("<q", reply.action[0])[0] in (0, 2)
        info = {"level": messages.Numbers(values=[5])}
        ask(call=messages.TERMINATE, observation=[struct.pack("<2f", 3, 0)], reward=2, info=info)
except grpc.RpcError as error:
    assert error.code() == grpc.StatusCode.OUT_OF_RANGE, error
assert not any(name.startswith("seed_rl_lite") for name in sys.modules)
