"""Migrates format 2 to format 3.

Format 2 gained settings and variables over time, so a folder may lack some. Each missing one gets the value that
reproduces how runs behaved before it existed.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_ADDED_SETTINGS = [  # Each entry names some agents, and the values for flags that their runs may lack.
    ("vtrace ppo a2c vpg trpo feudal", {"barrier_cost": "0.0"}),
    ("vtrace", {"entropy_fraction": "none", "num_epochs": "1", "minibatch_size": "none"}),
    ("ppo", {"std_fraction": "none"}),
    ("dqn c51 r2d2", {"exploration_persistence": "1", "exploration_temperature": "0.0"}),
    ("dqn c51 r2d2 sac ddpg naf", {"normalize_values": "false"}),
]
_ADDED_VARIABLES = {
    r".*/preprocessor/amplified/amount|policy/temperature/amount|warm_start/left": 0.0,
    # Values stay in the units of the rewards, as if one reward of 1 had set their unit. So does the last reward.
    r"policy/scale/(unit|rewards/count|rewards/mean|targets/variance)": 1.0,
    r"(policy/scale/base|target_unit|policy/reward_size|add_ons/rnd/reward_size)/amount": 1.0,
    r"policy/scale/(inherited|rewards/variance|targets/count|targets/mean)|(reach|least_unit)/amount": 0.0,
}
_COPIED = "policy/copied/"  # An actor's copy of a variable of its critic is named by this and the original's name.


def flags(stored: dict[str, str]) -> dict[str, str]:
    """Returns a run's stored flags, with a value for each one that was added later."""
    added = {"atari_mode": "standard", "normalize_images": "false", "curiosity_weight": "1.5"}
    for agents, values in _ADDED_SETTINGS:
        added |= values if stored.get("agent") in agents.split() else {}
    if stored.get("target_entropy", "none") != "none" and "entropy_fraction" in stored and stored["agent"] == "vtrace":
        stored = stored | {"entropy_fraction": "none"}  # It had no effect beside a target, and is now refused there.
    return stored | {name: text for name, text in added.items() if name not in stored}


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint's record, with a value for each entry that was added later."""
    opening = list[float](), len(stored["episodes"])
    return {"factory": None, "add_ons": [], "info": {}, "opening": opening, "standing": {}} | stored


def variables(stored: dict[str, np.ndarray], live: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Returns a checkpoint's arrays, with a value for each `live` variable that was added later."""
    own_names = {id(variable): name for name, variable in reversed(list(live.items()))}.values()
    originals = {name: name.removeprefix(_COPIED) for name in own_names if name.startswith(_COPIED)}
    stored = stored | {name: stored[original] for name, original in originals.items() if original in stored}
    return stored | {
        name: np.full((), value, np.float32)
        for pattern, value in _ADDED_VARIABLES.items()
        for name in own_names
        if name not in stored and re.fullmatch(pattern, name)
    }
