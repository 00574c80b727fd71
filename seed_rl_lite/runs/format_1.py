"""Naming the variables of a format 1 checkpoint, which holds them as the lists `policy` and `training`.

The names come from the live agent, put in the order in which format 1 listed them. A name with a word that is
not in `_WORDS` belongs to a variable that format 1 did not have.
"""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping

import numpy as np

from seed_rl_lite.named_state import Part, Stored, walk
from seed_rl_lite.runs.checkpoints import Arrays, Checkpoint
from seed_rl_lite.settings import require

_WORDS = (
    *("policy", "preprocessor", "encoders", "cores", "cell", "head", "q_head", "value_head", "heads"),
    *("custom", "cnns", "mlp", "convs", "stacks", "kernel", "recurrent_kernel", "bias", "projection"),
    *("moments", "advantage", "value", "count", "mean", "variance"),
    *("entropy", "kl", "vmpo_temperature", "vmpo_kl", "temperature", "parameter"),
)
# The `training` list of any agent was those of these that it has.
_CRITICS = ("critics/encoders", "critics/heads", "temperature")
_TRAINING = (
    *("entropy", "kl", "vmpo_temperature", "vmpo_kl", "baseline/returns", "target"),
    *(*_CRITICS, "critics/target", "critics/descent", "descent", "kl_penalty", "rate_factor", "target_actor"),
)
_REWARD_SIZE = "policy/value_head/reward_size"  # Format 1 took it to be 1.
_MISFIT = "the checkpoint's weights have other shapes than this network's: use the encoder that it was trained with"


def migrated(checkpoint: Checkpoint, agent: Part) -> Checkpoint:
    """All of a checkpoint that `agent` wrote with the same fixed settings."""
    live, arrays = _paths(agent), _listed(checkpoint.variables, "training")
    variables, grown = _policy(checkpoint.variables, live), _grown(checkpoint, live)
    for section in _TRAINING:
        if f"{section}/steps" in live:
            variables |= _optimizer(section, live, arrays, grown)
        else:  # An encoder that critics share with the policy is listed again, and has its name already.
            variables |= {name: _next(arrays, name in grown) for name in _ordered(live, section)}
    require(next(arrays, None) is None, _MISFIT)
    first = {id(variable): name for name, variable in reversed(live.items())}
    variables = {first[id(live[name])]: array for name, array in variables.items()}
    return dataclasses.replace(checkpoint, variables=variables, best=_policy(checkpoint.best, live), version=2)


def networks(checkpoint: Checkpoint, agent: Part, with_critics: bool) -> Checkpoint:
    """Only the policy, and if asked the critics, of which `agent` may have another number."""
    live, arrays = _paths(agent), _listed(checkpoint.variables, "training")
    variables = _policy(checkpoint.variables, live)
    grown = _grown(checkpoint, live)
    of_policy = {id(live[name]) for name in variables}
    count = 1 + checkpoint.record["settings"].get("twin_critics", True)
    for section in _CRITICS[:2] if with_critics else ():
        for index in range(count):
            for name in _ordered(live, f"{section}/0"):
                if id(live[name]) not in of_policy:
                    variables[name.replace(f"{section}/0", f"{section}/{index}")] = _next(arrays, name in grown)
                elif not index:
                    _next(arrays)
    variables |= {name: _next(arrays) for name in _ordered(live, "temperature") if with_critics}
    return dataclasses.replace(checkpoint, variables=variables, best=_policy(checkpoint.best, live), version=2)


def _paths(agent: Part) -> dict[str, Stored]:
    return {path: found for path, found in walk(agent) if not isinstance(found, Part)}


def _policy(lists: Arrays, live: Mapping[str, Stored]) -> Arrays:
    arrays, names = list(_listed(lists, "policy")), _ordered(live, "policy")
    require(not lists or [x.shape for x in arrays] == [tuple(live[name].shape) for name in names], _MISFIT)
    added = {_REWARD_SIZE: np.ones((), np.float32)} if arrays and _REWARD_SIZE in live else {}
    return dict(zip(names, arrays, strict=False)) | added


def _grown(checkpoint: Checkpoint, live: Mapping[str, Stored]) -> set[str]:
    """Format 1's critics did not see the last reward. Their first kernels, and its copies, get a row of zeros."""
    layer = r"encoders/\d/mlp/0" if "critics/encoders/0/mlp/0/kernel" in live else r"heads/\d/0"
    kernels = {name for name in live if re.fullmatch(f"critics/(.*/)?{layer}/kernel", name)}
    return kernels if checkpoint.record["settings"]["use_last_reward"] else set()


def _optimizer(section: str, live: Mapping[str, Stored], arrays: Iterator[np.ndarray], grown: set[str]) -> Arrays:
    """Keras's: the count, the learning rate, and each moment as one vector over all the variables."""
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


def _ordered(live: Mapping[str, Stored], section: str) -> list[str]:
    """The names in `section`, a shared variable only once."""
    ranked = []
    for name in live:
        words = name.split("/")[section.count("/") + 1 :]
        if f"{name}/".startswith(f"{section}/") and all(word.isdigit() or word in _WORDS for word in words):
            ranked.append(([int(word) if word.isdigit() else _WORDS.index(word) for word in words], name))
    first: dict[int, str] = {}
    for _, name in sorted(ranked):
        first.setdefault(id(live[name]), name)
    return list(first.values())


def _listed(lists: Arrays, name: str) -> Iterator[np.ndarray]:
    return (lists[f"{name}/{index}"] for index in range(sum(key.startswith(f"{name}/") for key in lists)))


def _next(arrays: Iterator[np.ndarray], grown: bool = False) -> np.ndarray:
    array = next(arrays, None)
    require(array is not None, _MISFIT)
    return np.pad(np.asarray(array), [(0, 1), (0, 0)]) if grown else np.asarray(array)
