"""Migrates format 2 to format 3.

Format 2 gained settings and variables over time, so a folder may lack some. Each missing one gets the value that
reproduces how runs behaved before it existed.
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

_FIXED_HORIZON = {
    "adapt_discounting": "false",
    "adapt_lambda": "false",
    "held_noise": "0.0",
    "adapt_held_noise": "false",
}
_PLAIN_VALUES = {"normalize_values": "false"}
# The values for flags that a run may lack. An agent is known by flags that only it has, not by its name, so that this
# also holds for a user's agent that derives from it.
_ADDED_SETTINGS = {
    "baseline_cost lambda_": {"barrier_cost": "0.0", "reward_centering": "0.0"},  # The actor-critics.
    "baseline_cost clip_pg_rho_threshold": _FIXED_HORIZON  # vtrace
    | {"entropy_fraction": "none", "num_epochs": "1", "minibatch_size": "none"},
    "policy_loss vmpo_epsilon": _FIXED_HORIZON | {"std_fraction": "none"},  # ppo
    "dueling eval_epsilon": _PLAIN_VALUES  # dqn, c51 and r2d2
    | {"exploration_persistence": "1", "exploration_temperature": "0.0"},
    "polyak entropy_cost_adjustment_speed": _PLAIN_VALUES  # sac
    | {"critic": "plain", "policy_delay": "1", "adapt_n_steps": "false", "adapt_discounting": "false"},
    "polyak target_noise_clip": _PLAIN_VALUES,  # ddpg
    "polyak diagonal": _PLAIN_VALUES,  # naf
}
_ADDED_VARIABLES = {
    r".*/preprocessor/amplified/amount|policy/temperature/amount|warm_start/left|(horizon|lookahead)/.*": 0.0,
    # Values stay in the units of the rewards, as if one reward of 1 had set their unit. So does the last reward.
    r"policy/scale/(unit|rewards/count|rewards/mean|targets/variance)": 1.0,
    # Observations keep their own units and origin, and an image keeps one range for all its channels.
    r"(.*/preprocessor/(moments|scales)/.*|gaps)/(origin|adapts|needs_float64|by_channel)": 0.0,
    r"(.*/preprocessor/(moments|scales)/.*|gaps)/gain": 1.0,
    r".*/preprocessor/scales/.*/mean": 0.0,
    r".*/preprocessor/scales/.*/(count|variance)": 1.0,
    r"(policy/scale/base|target_unit|policy/reward_size|add_ons/rnd/reward_size)/amount": 1.0,
    r"policy/scale/(inherited|rewards/variance|targets/count|targets/mean)|(reach|least_unit)/amount": 0.0,
}
_COPIED = "policy/copied/"  # An actor's copy of a variable of its critic is named by this and the original's name.


def flags(stored: dict[str, str]) -> dict[str, str]:
    """Returns a run's stored flags, with a value for each one that was added later."""
    added = {"atari_mode": "standard", "env_mode": "as_given", "normalize_images": "false", "image_channels": "widest"}
    added |= {"curiosity_weight": "1.5", "competitive": "false", "past_opponents": "0.0", "critic_keys": ""}
    for marks, values in _ADDED_SETTINGS.items():
        added |= values if stored.keys() >= set(marks.split()) else {}
    if stored.get("target_entropy", "none") != "none" and stored.keys() >= {"entropy_fraction", "clip_rho_threshold"}:
        stored = stored | {"entropy_fraction": "none"}  # It had no effect beside a target, and is now refused there.
    return stored | {name: text for name, text in added.items() if name not in stored}


def record(stored: dict[str, Any], checkpoint: Path) -> dict[str, Any]:
    """Returns a checkpoint's record, with a value for each entry that was added later."""
    opening = list[float](), len(stored["episodes"])
    stored = {"factory": None, "add_ons": [], "info": {}, "opening": opening, "standing": {}} | stored
    return _with_scores(_without_values(stored), checkpoint)


def manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns an export's manifest. It does not say which of the run's policies it holds."""
    return _without_values(stored) | {"policies": [], "space_json": _spaces_of(stored)}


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
        stored = record(json.JSONDecoder().raw_decode(found[0].decode() if found else "")[0], checkpoint)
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


def variables(stored: dict[str, np.ndarray], live: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Returns a checkpoint's arrays, with a value for each `live` variable that was added later."""
    own_names = {id(variable): name for name, variable in reversed(list(live.items()))}.values()
    originals = {name: name.removeprefix(_COPIED) for name in own_names if name.startswith(_COPIED)}
    stored = stored | {
        name: np.full(live[name].shape, value, live[name].numpy().dtype)
        for pattern, value in _ADDED_VARIABLES.items()
        for name in own_names
        if name not in stored and re.fullmatch(pattern, name)
    }
    return stored | {name: stored[original] for name, original in originals.items() if original in stored}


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
        "environment": {},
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
