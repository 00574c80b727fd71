"""Declares columns: named arrays that are stored with every step, beside its observation, action and reward."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

COST_SO_FAR = "cost_so_far"  # With `--cost_limit`, the column that agents learn from.
EPISODE_COST = "episode_cost"  # The metric of the same total at the end of an episode.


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


@dataclasses.dataclass(frozen=True)
class RunningTotal(FromInfo):
    """Declares a column that stores the sum of `info[key]` over the episode's steps so far."""

    dtype: Any = np.float64


@dataclasses.dataclass(frozen=True)
class FinalTotal(FromFinalInfo):
    """Declares a column, for the metrics, that stores the sum of `info[keys[0]]` over an episode's steps."""


def summed_keys(columns: Mapping[str, object]) -> dict[str, str]:
    """Returns the key of `info` that each `RunningTotal` and `FinalTotal` adds up, by the name of the column."""
    running = {name: x.key for name, x in columns.items() if isinstance(x, RunningTotal)}
    return running | {name: x.keys[0] for name, x in columns.items() if isinstance(x, FinalTotal)}


Column = FromInfo | FromPolicy
InfoColumn = FromInfo | FromFinalInfo
