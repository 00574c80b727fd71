"""Migrates format 1 to format 2.

A checkpoint of format 1 holds its variables as two unnamed lists, `policy` and `training`. Their names are recovered by
sorting the live agent's variables into the order in which format 1 listed them. A name with a word that is not in
`_WORDS` belongs to a variable that format 1 did not have.
"""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from seed_rl_lite.errors import require

Scope = Literal["policy", "networks", "all"]  # "networks" are the policy and the critics.
UNKNOWN = {"spaces": None, "factory": None}  # The manifests of format 1 lack these entries.
_Lists = dict[str, np.ndarray]
_WORDS = (
    *("policy", "preprocessor", "encoders", "cores", "cell", "head", "q_head", "value_head", "heads"),
    *("custom", "cnns", "mlp", "convs", "stacks", "kernel", "recurrent_kernel", "bias", "projection"),
    *("moments", "advantage", "value", "count", "mean", "variance"),
    *("entropy", "kl", "vmpo_temperature", "vmpo_kl", "temperature", "parameter"),
)
_CRITICS = ("critics/encoders", "critics/heads", "temperature")
# An agent's `training` list held whichever of these sections the agent has, in this order.
_TRAINING = (
    *("entropy", "kl", "vmpo_temperature", "vmpo_kl", "baseline/returns", "target"),
    *(*_CRITICS, "critics/target", "critics/descent", "descent", "kl_penalty", "rate_factor", "target_actor"),
)
_REWARD_SIZE = "policy/value_head/reward_size"  # In format 1 it was always 1.
_MISFIT = "the checkpoint's weights have other shapes than this network's: use the encoder that it was trained with"


def flags(stored: dict[str, str]) -> dict[str, str]:
    """Returns a run's stored flags as format 2 has them."""
    return _with_plain_env_name(stored) | {"atari_mode": "as_registered"}


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint's record as format 2 has it."""
    return stored | {"settings": _with_plain_env_name(stored["settings"])}


def tensors(stored: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint's tensors under the kinds of key that format 2 uses."""
    keyed = {key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"): value for key, value in stored.items() if "/" in key}
    return {"run:record" if key == "record" else key.replace("best/", "best:policy/"): x for key, x in keyed.items()}


def variables(lists: _Lists, settings: Mapping[str, Any], live: Mapping[str, Any], scope: Scope) -> _Lists:
    """Returns the arrays of the two lists under the names of the `live` variables, as far as `scope` asks."""
    named, arrays = _policy(lists, live), _listed(lists, "training")
    grown = _grown(live) if settings["use_last_reward"] else set()
    gives_value = settings["agent"] in ("sac", "ddpg") and "training/0" in lists and "critics/descent/steps" in live
    if scope == "networks" or (scope == "policy" and gives_value):
        return named | _critics(arrays, live, grown, count=1 + settings.get("twin_critics", True))
    for section in _TRAINING if scope == "all" else ():
        if f"{section}/steps" in live:
            named |= _optimizer(section, live, arrays, grown)
        else:  # An encoder that the critics share with the policy is listed twice, and gets the policy's name.
            named |= {name: _next(arrays, name in grown) for name in _ordered(live, section)}
    require(scope == "policy" or next(arrays, None) is None, _MISFIT)
    first = {id(variable): name for name, variable in reversed(list(live.items()))}
    return {first[id(live[name])]: array for name, array in named.items()}


def _with_plain_env_name(settings: dict[str, Any]) -> dict[str, Any]:
    """Rewrites `envpool:Id`, which in format 1 only imported EnvPool before a Gymnasium lookup.

    Naming the submodule, as in `envpool.registration:Id`, still does exactly that.
    """
    name = settings.get("env_name", "")
    return settings | ({"env_name": name.replace(":", ".registration:")} if name.startswith("envpool:") else {})


def _critics(arrays: Iterator[np.ndarray], live: Mapping[str, Any], grown: set[str], count: int) -> _Lists:
    """Names the arrays of the checkpoint's `count` critics. The live agent may have a different number of them."""
    named, of_policy = {}, {id(live[name]) for name in _ordered(live, "policy")}
    for section, index in itertools.product(_CRITICS[:2], range(count)):
        for name in _ordered(live, f"{section}/0"):
            if id(live[name]) not in of_policy:
                named[name.replace(f"{section}/0", f"{section}/{index}")] = _next(arrays, name in grown)
            elif not index:
                _next(arrays)
    return named | {name: _next(arrays) for name in _ordered(live, "temperature")}


def _policy(lists: _Lists, live: Mapping[str, Any]) -> _Lists:
    arrays, names = list(_listed(lists, "policy")), _ordered(live, "policy")
    require(not lists or [x.shape for x in arrays] == [tuple(live[name].shape) for name in names], _MISFIT)
    added = {_REWARD_SIZE: np.ones((), np.float32)} if arrays and _REWARD_SIZE in live else {}
    return dict(zip(names, arrays, strict=False)) | added


def _grown(live: Mapping[str, Any]) -> set[str]:
    """Returns the names of the critics' first kernels and of their copies, which each need one more row of zeros.

    The row is for the last reward, which the critics of format 1 did not see.
    """
    layer = r"encoders/\d/mlp/0" if "critics/encoders/0/mlp/0/kernel" in live else r"heads/\d/0"
    return {name for name in live if re.fullmatch(f"critics/(.*/)?{layer}/kernel", name)}


def _optimizer(section: str, live: Mapping[str, Any], arrays: Iterator[np.ndarray], grown: set[str]) -> _Lists:
    """Reads a Keras optimizer's state: the step count, the learning rate, and each moment as one flat vector."""
    variables = {f"{section}/steps": _next(arrays)}
    _next(arrays)
    for moment in ("momentum", "velocity"):
        if names := _ordered(live, f"{section}/{moment}"):
            shapes = [(live[x].shape[0] - 1, live[x].shape[1]) if x in grown else live[x].shape for x in names]
            flat, ends = _next(arrays), np.cumsum([math.prod(shape) for shape in shapes])
            require(flat.size == ends[-1], _MISFIT)
            pieces = map(np.reshape, np.split(flat, ends[:-1]), shapes)
            variables |= {name: _next(pieces, name in grown) for name in names}
    return variables


def _ordered(live: Mapping[str, Any], section: str) -> list[str]:
    """Returns the names in `section` in the order of format 1. A shared variable is listed only once."""
    ranked = []
    for name in live:
        words = name.split("/")[section.count("/") + 1 :]
        if f"{name}/".startswith(f"{section}/") and all(word.isdigit() or word in _WORDS for word in words):
            ranked.append(([int(word) if word.isdigit() else _WORDS.index(word) for word in words], name))
    first: dict[int, str] = {}
    for _, name in sorted(ranked):
        first.setdefault(id(live[name]), name)
    return list(first.values())


def _listed(lists: _Lists, name: str) -> Iterator[np.ndarray]:
    return (lists[f"{name}/{index}"] for index in range(sum(key.startswith(f"{name}/") for key in lists)))


def _next(arrays: Iterator[np.ndarray], grown: bool = False) -> np.ndarray:
    array = next(arrays, None)
    require(array is not None, _MISFIT)
    return np.pad(np.asarray(array), [(0, 1), (0, 0)]) if grown else np.asarray(array)
