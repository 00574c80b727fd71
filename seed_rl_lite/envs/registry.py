"""Taking Gymnasium's registry along to actors, where the script that filled it has not run."""

import contextlib
import dataclasses
import functools
import pickle
import warnings
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator


def by_value(spec: EnvSpec, wrap: Callable[[Any], Any] = lambda target: target) -> EnvSpec:
    """An actor has another __main__, so what the user's script defines cannot travel by name."""
    entry_points: dict[str, Any] = {}
    for key in ("entry_point", "vector_entry_point"):
        target = getattr(spec, key)
        target = load_env_creator(target) if isinstance(target, str) and target.startswith("__main__:") else target
        entry_points[key] = wrap(target) if callable(target) else target
    return dataclasses.replace(spec, **entry_points)


def packed() -> list[bytes]:
    specs = []
    for spec in list(gym.registry.values()):
        with contextlib.suppress(Exception):  # One that cannot travel matters only if it is used, and fails then.
            specs.append(cloudpickle.dumps(by_value(spec, _Unopened)))
    return specs


def unpack(specs: list[bytes]) -> None:
    warnings.filterwarnings("ignore", ".*Overriding environment")  # The module that registered it may follow.
    for data in specs:
        with contextlib.suppress(Exception):
            spec = pickle.loads(data)
            gym.registry[spec.id] = spec


class _Unopened:
    """An entry point whose module is imported only if it is used."""

    def __init__(self, target: Callable[..., Any]) -> None:
        self._data = cloudpickle.dumps(target)

    @functools.cached_property
    def _target(self) -> Callable[..., Any]:
        return pickle.loads(self._data)

    def __call__(self, **kwargs: Any) -> Any:
        return self._target(**kwargs)
