"""The files of a run that serves simulators: how they reach it, and which spaces they have."""

import contextlib
import json
from pathlib import Path

from seed_rl_lite.config.addresses import Address
from seed_rl_lite.envs import space_json
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.service.secret import Secret, certificate_in
from seed_rl_lite.storage.files import replacing
from seed_rl_lite.storage.folder import RunFolder

_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError)


def write_service(folder: RunFolder, address: Address, secret: Secret) -> None:
    """Stores what simulators need in `service.json`. The key has a file of its own, since they must not get it."""
    described = {"address": str(address), "token": secret.token}
    if secret.private_key:
        described["certificate"] = certificate_in(secret.token)
        _write_privately(folder.service_key, secret.private_key)
    _write_privately(folder.service, json.dumps(described, indent=2) + "\n")


def read_service(folder: RunFolder) -> tuple[int, Secret | None]:
    """Returns the port and the secret of the run's last launch, or 0 and None if it has none."""
    with contextlib.suppress(*_DAMAGE):
        stored = json.loads(folder.service.read_text())
        key = folder.service_key.read_text() if certificate_in(stored["token"]) else ""
        if stored["token"]:
            return Address.parse(stored["address"], "address").port, Secret(stored["token"], key)
    return 0, None


def write_spaces(folder: RunFolder, spaces: Spaces) -> None:
    """Stores the simulators' spaces, which a resumed run needs before it can read a checkpoint."""
    with replacing(folder.spaces) as draft:
        draft.write_text(json.dumps(space_json.to_json(spaces)) + "\n")


def read_spaces(folder: RunFolder) -> Spaces | None:
    """Returns the stored spaces, unless the run has no checkpoint and so starts afresh."""
    with contextlib.suppress(*_DAMAGE):
        if folder.newest_checkpoint_steps():
            return space_json.from_json(json.loads(folder.spaces.read_text()))
    return None


def _write_privately(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.touch(0o600, exist_ok=False)
        draft.write_text(text)
