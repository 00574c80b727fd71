"""Run by test_client.py, inside a network namespace, which it gives an address that is not loopback."""

import json
import socket
import ssl
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import cluster
from seed_rl_lite import client
from seed_rl_lite.client import Refused, connect
from seed_rl_lite.config.addresses import Address
from seed_rl_lite.errors import UserError
from seed_rl_lite.service.secret import Secret
from tests.service.stand_ins import BOX, TWO, ZEROS, Echo

assert cluster.is_isolated()
subprocess.run(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
logdir, client.HANDSHAKE_SECONDS = Path(sys.argv[1]), 0

with Echo(logdir, serve="0.0.0.0:0") as first, first.connect() as agent:
    address, bare_token = Address.parse(first.address, "address"), first.token.partition(".")[0]
    assert address.host == "192.0.2.1" and agent.start(ZEROS) == 1

    context = ssl.create_default_context(cadata=json.loads((logdir / "service.json").read_text())["certificate"])
    context.set_alpn_protocols(["h2"])
    context.wrap_socket(socket.create_connection(address), server_hostname="seed-rl-lite").close()

    with pytest.raises(UserError, match="not sent to 192.0.2.1 unencrypted"):  # noqa: RUF043
        connect(first.address, bare_token, BOX, TWO)
    with pytest.raises(ConnectionError):
        connect(f"127.0.0.1:{address.port}", bare_token, BOX, TWO)
    with pytest.raises(Refused, match="token is not that of the run"):
        connect(first.address, Secret.new(address).token, BOX, TWO)

with Echo(logdir, serve="0.0.0.0:0") as second, first.connect() as agent:
    assert (second.address, second.token) == (first.address, first.token) and agent.start(ZEROS) == 1
assert "PRIVATE" not in (logdir / "service.json").read_text()
assert stat.S_IMODE((logdir / "service.key").stat().st_mode) == 0o600
