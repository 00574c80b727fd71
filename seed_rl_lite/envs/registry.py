"""Copies Gymnasium's registry to the actors, which have not run the script that registered the environments."""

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
    """Returns `spec` with entry points in `__main__` replaced by the objects, and `wrap` applied to callable ones.

    An actor has a different `__main__`, so it cannot look up by name what the user's script defines.
    """
    entry_points: dict[str, Any] = {}
    for key in ("entry_point", "vector_entry_point"):
        target = getattr(spec, key)
        target = load_env_creator(target) if isinstance(target, str) and target.startswith("__main__:") else target
        entry_points[key] = wrap(target) if callable(target) else target
    return dataclasses.replace(spec, **entry_points)


def packed() -> list[bytes]:
    """Returns every registered spec that can be pickled, as bytes."""
    specs = []
    for spec in list(gym.registry.values()):
        with contextlib.suppress(Exception):  # An unpicklable spec matters only if it is used, and fails then.
            specs.append(cloudpickle.dumps(by_value(spec, _LazyEntryPoint)))
    return specs


def unpack(specs: list[bytes]) -> None:
    """Registers in this process the specs that `packed` returned."""
    warnings.filterwarnings("ignore", ".*Overriding environment")  # Its module may register it again later.
    for data in specs:
        with contextlib.suppress(Exception):
            spec = pickle.loads(data)
            gym.registry[spec.id] = spec


class _LazyEntryPoint:
    """An entry point whose module is imported only if it is used."""

    def __init__(self, target: Callable[..., Any]) -> None:
        self._data = cloudpickle.dumps(target)

    @functools.cached_property
    def _target(self) -> Callable[..., Any]:
        return pickle.loads(self._data)

    def __call__(self, **kwargs: Any) -> Any:
        return self._target(**kwargs)
