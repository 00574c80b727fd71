"""Opens what earlier releases wrote. No other code knows any format but today's.

There is one module for each old format, which takes its contents to the next format. The functions here chain them.
Nothing on disk changes until a resumed run saves.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seed_rl_lite.storage.migrations import format_1, format_2

Scope = format_1.Scope


def flags(stored: dict[str, str], folder: Path) -> dict[str, str]:
    """Returns the flags of the run in `folder`, with the values that it had for the settings that came later."""
    if "atari_mode" in stored:  # Format 3 is the first to store it.
        return stored
    return format_2.flags(stored if (folder / "defaults.json").exists() else format_1.flags(stored))


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns an export's manifest in today's format."""
    return format_2.manifest(format_1.UNKNOWN | stored) if stored["format_version"] <= 2 else stored


def status(checkpoint: Path) -> dict[str, Any]:
    """Returns the `status.json` of a folder that has none, given its newest `checkpoint`."""
    return format_2.status(checkpoint)


def tensors(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Returns a checkpoint's tensors under today's kinds of key. The variables still need `variables`."""
    return format_1.tensors(stored) if version == 1 else stored


def record(stored: dict[str, Any], version: int, checkpoint: Path) -> dict[str, Any]:
    """Returns a checkpoint's record of settings and counters in today's format."""
    stored = format_1.record(stored) if version == 1 else stored
    return format_2.record(stored, checkpoint) if version <= 2 else stored


def variables(
    stored: dict[str, Any], version: int, settings: Mapping[str, Any], live: Mapping[str, Any], scope: Scope
) -> dict[str, Any]:
    """Returns a checkpoint's arrays under today's names, with values for the variables that it lacks.

    Args:
        stored: The arrays of the agent, or those of its best policy.
        version: The checkpoint's format.
        settings: The settings of the run that wrote it.
        live: Each variable of the agent that will take the arrays, under every path that leads to it.
        scope: How much the caller needs. A checkpoint of another agent can give only its policy.
    """
    stored = format_1.variables(stored, settings, live, scope) if stored and version == 1 else stored
    return format_2.variables(stored, live) if stored and version <= 2 else stored
