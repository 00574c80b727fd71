"""Represents calls of an environment's methods so that they can be sent to actors and saved in a run folder."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seed_rl_lite.errors import UserError


class EnvCall(NamedTuple):
    """One call of a method of an environment, as requested through `call_envs`."""

    method: str
    arguments: str  # These are JSON, so that resuming a run never loads a pickle.

    @classmethod
    def of(cls, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "EnvCall":
        """Returns the call `method(*args, **kwargs)`, or raises `UserError` if its arguments cannot be stored."""
        if not isinstance(method, str) or method.startswith("__"):
            raise UserError(f"call_envs takes the name of a method, not {method!r}")
        return cls(method, json.dumps(_encoded([list(args), dict(kwargs)])))

    def apply(self, env: Any) -> None:
        """Calls the method on the outermost wrapper that has it, or through a vector environment's `call`."""
        args, kwargs = _decoded(json.loads(self.arguments))
        while not hasattr(env, self.method) and hasattr(env, "env"):
            env = env.env
        if not hasattr(env, self.method) and hasattr(env, "num_envs"):
            if not hasattr(env, "call"):
                raise AttributeError(f"its vector version has no {self.method}: pass --vectorization=python")
            env.call(self.method, *args, **kwargs)
        else:
            getattr(env if hasattr(env, self.method) else env.unwrapped, self.method)(*args, **kwargs)


def _encoded(value: Any) -> Any:
    """Converts `value` to JSON types. Each container becomes a list whose first item names its type."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return ["array", value.dtype.str, value.shape, value.ravel().tolist()]
    if isinstance(value, Mapping):
        return ["dict", *(_encoded(item) for item in value.items())]
    if isinstance(value, list | tuple):
        return ["list" if isinstance(value, list) else "tuple", *map(_encoded, value)]
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise UserError(
        f"call_envs cannot store a {type(value).__name__} for a resume: pass numbers, strings, arrays, or lists, "
        "tuples and dicts of them"
    )


def _decoded(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    kind, *items = value
    if kind == "array":
        return np.array(items[2], items[0]).reshape(items[1])
    return {"dict": dict, "list": list, "tuple": tuple}[kind](map(_decoded, items))
