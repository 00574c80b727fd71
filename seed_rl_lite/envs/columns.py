"""Declares columns: named arrays that are stored with every step, beside its observation, action and reward."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class FromInfo:
    """Declares a column that stores `info[key]` in the same row as the observation that came with that `info`.

    Attributes:
        key: The key to read from the `info` that `reset` and `step` return.
        shape: The shape of one step's value. The default is a scalar.
        dtype: The NumPy dtype in which the value is stored.
        default: The value to store when `info` lacks the key. If it is None, a missing key is stored as 0 after
            `reset`, and is an error after `step`.
    """

    key: str
    shape: tuple[int, ...] = ()
    dtype: Any = np.float32
    default: float | None = None


@dataclasses.dataclass(frozen=True)
class FromPolicy:
    """Declares a column that stores, as float32, a value that the policy computed when it acted.

    Attributes:
        key: The value to store: `"parameters"` (of the action distribution), `"features"`, or a key of the `columns` in
            the policy's `Decision`.
    """

    key: str


@dataclasses.dataclass(frozen=True)
class FromFinalInfo:
    """Declares a column, for the metrics, that stores a number from an episode's final `info`.

    Only the row that ends an episode holds a meaningful value.

    Attributes:
        keys: The keys to try, in order. The first one that is present is used.
    """

    keys: tuple[str, ...]
    shape = ()
    dtype = np.float64


Column = FromInfo | FromPolicy
InfoColumn = FromInfo | FromFinalInfo
