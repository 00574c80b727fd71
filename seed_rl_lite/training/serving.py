"""Opens the service of a run with `--serve`, before anything else of the run exists, and closes it last."""

import contextlib
import socket
from collections.abc import Callable, Iterator

import psutil

from seed_rl_lite.actors.simulator_pool import Simulators
from seed_rl_lite.config.addresses import Address
from seed_rl_lite.config.runtime import RuntimeConfig, values_of
from seed_rl_lite.console import say
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.errors import UserError
from seed_rl_lite.service.secret import Secret
from seed_rl_lite.service.server import FINISHED, STOPPED
from seed_rl_lite.storage import service_files
from seed_rl_lite.storage.folder import RunFolder

_EVERY_INTERFACE = ("0.0.0.0", "::")


@contextlib.contextmanager
def serving(config: RuntimeConfig, check: Callable[[EnvSource], None]) -> Iterator[Simulators]:
    """Claims the run folder, listens with the port and the token of any earlier launch, and yields the simulators.

    A new run first waits for one whose source passes `check`. Afterwards, the simulators are told whether the run has
    finished. If it has not, they wait for it to resume.
    """
    folder, address = RunFolder(config.logdir), Address.parse(config.serve, "--serve")
    with folder.claimed():
        port, secret = service_files.read_service(folder)
        address, spaces = address._replace(port=address.port or port), service_files.read_spaces(folder)
        if secret is None or not (secret.private_key or address.is_loopback):
            secret = Secret.new(address)
        try:
            simulators = Simulators(address, secret, config, spaces, check)
        except OSError as error:
            raise UserError(
                f"cannot listen on {address} ({error.strerror}): give --serve a host of this machine and a free port"
            ) from None
        ending = STOPPED
        try:
            if not folder.newest_checkpoint_steps():
                folder.write_flags(values_of(config))
            service_files.write_service(folder, address := _reachable(simulators.server.address), secret)
            say(f"Serving simulators at {address}{', over TLS' * bool(secret.private_key)}. They need {folder.service}")
            if spaces is None:
                say("Waiting for the first of them to start an episode.")
                service_files.write_spaces(folder, simulators.source().spaces)
            yield simulators
            ending = FINISHED if folder.is_finished() else STOPPED
        finally:
            simulators.server.close(ending)


def _reachable(address: Address) -> Address:
    """Returns the address for clients. For a server on every interface, that is one of the machine's own."""
    if address.host not in _EVERY_INTERFACE:
        return address
    up = {name for name, interface in psutil.net_if_stats().items() if interface.isup}
    own = [x for name, addresses in psutil.net_if_addrs().items() if name in up for x in addresses]
    found = (Address(x.address, address.port) for x in own if x.family == socket.AF_INET)
    return next((x for x in found if not x.is_loopback), Address("127.0.0.1", address.port))
