"""The manifest of an export, which tells its user how to prepare observations and how to apply actions."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seed_rl_lite.config import wrappers
from seed_rl_lite.envs.critic_keys import acting_record
from seed_rl_lite.envs.table_columns import COLUMNS_KEY
from seed_rl_lite.storage import migrations
from seed_rl_lite.storage.folder import check_format

MANIFEST = Path("assets.extra/seed_rl_lite.json")
WITHHELD = "<withheld>"


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """Returns an export's manifest in today's format, or None if it is missing or damaged."""
    try:
        manifest = json.loads((directory / MANIFEST).read_text())
        version = int(manifest["format_version"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    check_format(version, directory)
    return migrations.manifest(manifest)


def described(record: Mapping[str, Any], share_env_kwargs: bool = False) -> dict[str, Any]:
    """Returns the manifest's entries about the environment, from a checkpoint's record.

    An export is made for sharing, and an argument may be a secret. So unless `share_env_kwargs` is set, it has only the
    names of the environment's arguments, and of a wrapper's arguments only the values that hold no text.
    """
    settings = record["settings"] | record["environment"]
    kwargs, applied = settings["env_kwargs"], wrappers.parsed(settings.get("env_wrappers", ""))
    return {
        **{name: record[name] for name in ("team", "players") if name in record},
        **{name: acting_record(record)[name] for name in ("spaces", "space_json", "factory")},
        "env_name": settings["env_name"],
        "env_kwargs": dict(kwargs) if share_env_kwargs else dict.fromkeys(kwargs, WITHHELD),
        "env_wrappers": [{"name": name, "kwargs": x if share_env_kwargs else without_text(x)} for name, x in applied],
        "observation_keys": list(settings.get("observation_keys", ())),
        "num_action_repeats": max(settings["num_action_repeats"], record["settings"]["num_action_repeats"]),
        **(record["preprocessing"] or {}),
        **({COLUMNS_KEY: settings[COLUMNS_KEY]} if COLUMNS_KEY in settings else {}),
    }


def without_text(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `arguments` with `WITHHELD` in place of each value that holds any text."""
    return {name: WITHHELD if '"' in json.dumps(value) else value for name, value in arguments.items()}
