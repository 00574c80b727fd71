"""Naming the variables of a format 1 checkpoint, which holds them as the lists `policy` and `training`.

The names come from the live agent, put in the order in which format 1 listed them. A name with a word that is
not in `_WORDS` belongs to a variable that format 1 did not have.
"""

import dataclasses
import math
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
_MISFIT = "the checkpoint's weights have other shapes than this network's: use the encoder that it was trained with"


def migrated(checkpoint: Checkpoint, agent: Part) -> Checkpoint:
    """All of a checkpoint that `agent` wrote with the same fixed settings."""
    live, arrays = _paths(agent), _listed(checkpoint.variables, "training")
    variables = _policy(checkpoint.variables, live)
    for section in _TRAINING:
        if f"{section}/steps" in live:
            variables |= _optimizer(section, live, arrays)
        else:  # An encoder that critics share with the policy is listed again, and has its name already.
            variables |= {name: _next(arrays) for name in _ordered(live, section)}
    require(next(arrays, None) is None, _MISFIT)
    first = {id(variable): name for name, variable in reversed(live.items())}
    variables = {first[id(live[name])]: array for name, array in variables.items()}
    return dataclasses.replace(checkpoint, variables=variables, best=_policy(checkpoint.best, live), version=2)


def networks(checkpoint: Checkpoint, agent: Part, with_critics: bool) -> Checkpoint:
    """Only the policy, and if asked the critics, of which `agent` may have another number."""
    live, arrays = _paths(agent), _listed(checkpoint.variables, "training")
    variables = _policy(checkpoint.variables, live)
    of_policy = {id(live[name]) for name in variables}
    count = 1 + checkpoint.record["settings"].get("twin_critics", True)
    for section in _CRITICS[:2] if with_critics else ():
        for index in range(count):
            for name in _ordered(live, f"{section}/0"):
                if id(live[name]) not in of_policy:
                    variables[name.replace(f"{section}/0", f"{section}/{index}")] = _next(arrays)
                elif not index:
                    _next(arrays)
    variables |= {name: _next(arrays) for name in _ordered(live, "temperature") if with_critics}
    return dataclasses.replace(checkpoint, variables=variables, best=_policy(checkpoint.best, live), version=2)


def _paths(agent: Part) -> dict[str, Stored]:
    return {path: found for path, found in walk(agent) if not isinstance(found, Part)}


def _policy(lists: Arrays, live: Mapping[str, Stored]) -> Arrays:
    arrays, names = list(_listed(lists, "policy")), _ordered(live, "policy")
    require(not lists or [x.shape for x in arrays] == [tuple(live[name].shape) for name in names], _MISFIT)
    return dict(zip(names, arrays, strict=False))


def _optimizer(section: str, live: Mapping[str, Stored], arrays: Iterator[np.ndarray]) -> Arrays:
    """Keras's: the count, the learning rate, and each moment as one vector over all the variables."""
    variables = {f"{section}/steps": _next(arrays)}
    _next(arrays)
    for moment in ("momentum", "velocity"):
        if names := _ordered(live, f"{section}/{moment}"):
            flat, ends = _next(arrays), np.cumsum([math.prod(live[name].shape) for name in names])
            require(flat.size == ends[-1], _MISFIT)
            pieces = zip(names, np.split(flat, ends[:-1]), strict=True)
            variables |= {name: piece.reshape(live[name].shape) for name, piece in pieces}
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


def _next(arrays: Iterator[np.ndarray]) -> np.ndarray:
    array = next(arrays, None)
    require(array is not None, _MISFIT)
    return np.asarray(array)
