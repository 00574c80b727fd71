"""Reads network addresses of the form HOST:PORT."""

import ipaddress
import re
from typing import NamedTuple

from seed_rl_lite.errors import UserError


class Address(NamedTuple):
    """A host and a port. Its text has an IPv6 host in brackets."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, name: str) -> "Address":
        """Returns the address in `text`, or raises a `UserError` that calls it `name`."""
        found = re.fullmatch(
            r"(?:((?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)|\[([0-9a-fA-F:.]+)\]):([0-9]{1,5})", str(text), re.ASCII
        )
        if not found or int(found[3]) >= 2**16:
            raise UserError(f"{name} must be HOST:PORT, such as 127.0.0.1:8470, not {text!r:.60}")
        return cls(found[1] or found[2], int(found[3]))

    @property
    def is_loopback(self) -> bool:
        """Whether traffic to this address is sure to stay on the machine."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
