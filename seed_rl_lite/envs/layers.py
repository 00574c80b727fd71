"""Looks through the wrappers of a single environment, a vector environment or a game, and adds taps between them."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

_LINKS = ("env", "aec_env")  # A wrapper keeps what it wraps under one of these names.
_SPACES = ("observation_space", "action_space", "single_observation_space", "single_action_space")
USE_SYNC = "use a SyncVectorEnv instead, since the actors already run in parallel"
Result = tuple[Any, ...]  # What `reset` or `step` returns. The observation is first, and the info is last.


class Proxy:
    """Stands for an environment of any kind. Unlike a Gymnasium wrapper, it passes on every attribute and `spec`."""

    env: Any

    def __init__(self, env: Any, **own: Any) -> None:
        vars(self).update(own, env=env)

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self.env, name, value)


class Tap(Proxy):
    """Passes each result of `reset` and `step` through `change`. A malformed one is left for the step checker."""

    def __init__(self, env: Any, change: Callable[[Result], Result]) -> None:
        super().__init__(env, _change=change)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        return self._changed(self.env.reset(*args, **kwargs), 2)

    def step(self, action: Any) -> Any:
        return self._changed(self.env.step(action), 5)

    def _changed(self, result: Any, length: int) -> Any:
        return self._change(tuple(result)) if isinstance(result, tuple | list) and len(result) == length else result


def layers(env: Any) -> list[Any]:
    """Returns the wrappers of `env` from the outermost inwards, and last the environment itself."""
    found = [env]
    while link := _link(found[-1]):
        found.append(vars(found[-1])[link])
    return [layer for layer in found if not isinstance(layer, Proxy)]


def inner(layer: Any) -> Any:
    """Returns what the wrapper `layer` wraps."""
    return vars(layer)[_link(layer)]


def replaced(env: Any, layer: Any, new: Any) -> Any:
    """Returns `env` with `new` in the place of one of its layers."""
    if env is layer:
        return new
    setattr(env, _link(env), replaced(inner(env), layer, new))
    return env


def is_stock(layer: Any, *prefixes: str) -> bool:
    """Returns whether `layer` is of a Gymnasium or PettingZoo class whose name has one of the `prefixes`."""
    return any(
        cls.__module__.startswith(("gymnasium.", "pettingzoo.")) and cls.__name__.lstrip("_").startswith(prefixes)
        for cls in type(layer).__mro__
    )


def space_of(layer: Any, role: str, player: Any = None) -> Any:
    """Returns the "observation" or "action" space of one sub-environment, or None if the layer has none.

    For a game, it is the space of `player`, or else of the first player.
    """
    space = getattr(layer, f"{'single_' * isinstance(layer, gym.vector.VectorEnv)}{role}_space", None)
    if callable(space):
        players = getattr(layer, "possible_agents", ())
        return space(player) if player in players else next(map(space, players), None)
    return space


def seed_spaces(env: Any, seed: int) -> None:
    """Seeds the spaces of `env`, its wrappers, its players and its sub-environments, since any may sample from them."""
    seen: dict[int, gym.Space] = {}
    for layer in reversed(layers(env)):
        held = [getattr(layer, name, None) for name in _SPACES]
        held += [of(player) for of in held if callable(of) for player in getattr(layer, "possible_agents", ())]
        for space in (*held, *getattr(layer, "__dict__", {}).values()):
            if isinstance(space, gym.Space) and id(space) not in seen:
                space.seed(seed + len(seen))
                seen[id(space)] = space
        for number, member in enumerate(layer.envs if isinstance(layer, gym.vector.SyncVectorEnv) else ()):
            seed_spaces(member, int(np.random.SeedSequence([seed, number]).generate_state(1)[0]))


def with_info(result: Result, key: str, value: Any) -> Result:
    """Returns `result` with one more entry in a copy of its info."""
    return (*result[:-1], {**(result[-1] if isinstance(result[-1], Mapping) else {}), key: value})


def _link(layer: Any) -> str:
    """Returns the name under which `layer` holds what it wraps, or "" if it is not a wrapper."""
    own = getattr(layer, "__dict__", ())
    return next((name for name in _LINKS if name in own), "") if getattr(layer, "unwrapped", layer) is not layer else ""
