"""Describes how a run differs from the one that wrote a checkpoint."""

import json
from collections.abc import Mapping
from operator import eq
from typing import Any

from seed_rl_lite import fingerprints
from seed_rl_lite.config.flags import flag_text, without_secrets

_WITHOUT_EFFECT = ("logdir", "init_checkpoint")  # Changing these does not affect a resumed run.


def changes_since(then: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """Returns a description of each difference between two checkpoint records, by setting or by record key."""
    old, changes = then["settings"], {}
    for name, value in json.loads(json.dumps(now["settings"])).items():
        if name in old and old[name] != value and name not in _WITHOUT_EFFECT:
            changes[name] = without_secrets(f"--{name}={flag_text(old[name])} (now {flag_text(value)})")
    for name, what in (("spaces", "the spaces"), ("factory", "the environment factory"), ("add_ons", "the add-ons")):
        if then[name] is not None and not (fingerprints.same if name == "factory" else eq)(then[name], now[name]):
            changes[name] = f"{what} {then[name] or 'none'} (now {now[name] or 'none'})"
    if then["custom_encoder"] != now["custom_encoder"]:
        changes["custom_encoder"] = "your own encoder" if then["custom_encoder"] else "the built-in encoder"
    return changes
