"""Opens what earlier releases wrote. No other code knows any format but today's.

There is one module for each old format, which takes its contents to the next format. The functions here chain them.
Nothing on disk changes until a resumed run saves.
"""

import ast
import contextlib
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from seed_rl_lite import fingerprints
from seed_rl_lite.storage.migrations import format_1, format_2

Scope = format_1.Scope


def flags(stored: dict[str, str], folder: Path) -> dict[str, str]:
    """Returns the flags of the run in `folder`, with the values that it had for the settings that came later."""
    if "atari_mode" in stored:  # Format 3 is the first to store it.
        return stored
    return format_2.flags(stored if (folder / "defaults.json").exists() else format_1.flags(stored))


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns an export's manifest in today's format."""
    if stored["format_version"] > 2:
        return stored
    stored = _without_values(format_1.UNKNOWN | stored)
    return stored | {"policies": [], "space_json": _spaces_of(stored)}


def status(checkpoint: Path) -> dict[str, Any]:
    """Returns the `status.json` of a folder that has none, from the record in its newest `checkpoint`.

    The record is JSON text among the checkpoint's bytes, so it is found without TensorFlow.
    """
    found = None
    with contextlib.suppress(OSError):
        found = re.search(
            rb'\{"(spaces|settings|steps)": [ -~]*', Path(f"{checkpoint}.data-00000-of-00001").read_bytes()
        )
    try:
        stored = record(json.JSONDecoder().raw_decode(found[0].decode() if found else "")[0], 2, checkpoint)
    except (ValueError, KeyError):
        return {"objects": {}, "finished": False}
    settings, returns = stored["settings"], [total for total, _ in stored["episodes"]]
    objects = {
        "factory": stored["factory"] or "unknown" * (not settings["env_name"] and not settings.get("dataset")),
        "encoder": "unknown" * stored["custom_encoder"],
        "add_ons": ",".join(name for name in stored["add_ons"] if name not in ("rnd", "vae")),
    }
    target = math.inf if settings.get("target_return") is None else settings["target_return"]
    finished = (
        stored["steps"] * settings["num_action_repeats"] >= settings["total_environment_frames"]
        or (len(returns) == 100 and sum(returns) / 100 >= target)
        or stored["standing"].get("misses", 0) >= (settings.get("patience") or math.inf)
    )
    return {"objects": {name: text for name, text in objects.items() if text}, "finished": finished}


def tensors(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Returns a checkpoint's tensors under today's kinds of key. The variables still need `variables`."""
    return format_1.tensors(stored) if version == 1 else stored


def record(stored: dict[str, Any], version: int, checkpoint: Path) -> dict[str, Any]:
    """Returns a checkpoint's record of settings and counters in today's format."""
    stored = format_1.record(stored) if version == 1 else stored
    return _with_scores(_without_values(format_2.record(stored)), checkpoint) if version <= 2 else stored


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


def _without_values(stored: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 describe a factory by its outline in plain text, with the values that it reads."""
    return stored | {"factory": stored["factory"] and fingerprints.outlined(stored["factory"])}


def _with_scores(stored: dict[str, Any], checkpoint: Path) -> dict[str, Any]:
    """Adds what the choice between the best and the last policy needs. A curriculum's best is of an earlier task."""
    standing = dict(stored["standing"])
    if standing.get("criterion") == "eval/return":
        standing |= {"latest": standing["figures"].get("eval/return"), "first": standing["best"]}
        if returns := [total for total, _ in stored["episodes"]]:
            standing["noise"] = float(np.std(returns)) * math.sqrt(2 / stored["settings"]["eval_episodes"])
    best_return = None if Path(f"{checkpoint}.calls.json").exists() else stored["best_return"]
    added = {
        "best_spread": (0.0, 100),
        "comparable": len(stored["episodes"]),
        "last_is_best": False,
        "space_json": None,
        "preprocessing": None,
    }
    return stored | added | {"standing": standing, "best_return": best_return}


def _spaces_of(manifest: dict[str, Any]) -> dict[str, Any] | None:
    """Returns spaces with the dtypes, shapes and choices that a manifest's summary gives, and with arbitrary bounds."""
    lines = iter(manifest["spaces"] or ())

    def space(names: Any, role: str) -> dict[str, Any]:
        if isinstance(names, dict):
            return {"type": "Dict", "spaces": [[key, space(child, role)] for key, child in names.items()]}
        if isinstance(names, tuple):
            return {"type": "Tuple", "spaces": [space(child, role) for child in names]}
        found = re.fullmatch(r"\S+ (\w+)(\[.*?])(?: of (.*) from (.*)|( from .*))?", next(lines))
        assert found is not None
        array = {"dtype": found[1], "shape": json.loads(found[2])}
        if found[3]:
            n, start = (np.reshape(json.loads(found[i]), array["shape"]).tolist() for i in (3, 4))
            return array | {"type": "MultiDiscrete" if array["shape"] else "Discrete", "n": n, "start": start}
        return array | {"type": "MultiBinary" if role == "action" and not found[5] else "Box", "low": 0, "high": 1}

    return manifest["spaces"] and {x: space(ast.literal_eval(manifest[x]), x) for x in ("observation", "action")}
