"""What a step can carry beside its observation, action and reward. Each is declared under a name."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class FromInfo:
    """`info[key]`, in the row of the observation that it came with.

    Where `reset` leaves the key out, the row holds `default`, or 0. Where `step` does, a `default` is required.
    """

    key: str
    shape: tuple[int, ...] = ()
    dtype: Any = np.float32
    default: float | None = None


@dataclasses.dataclass(frozen=True)
class FromPolicy:
    """What the policy computed as it acted, as float32: `parameters`, `features`, or one of its own `columns`."""

    key: str


@dataclasses.dataclass(frozen=True)
class FromFinalInfo:
    """The first of `keys` in an episode's final `info`, for the metrics. Other rows hold nothing of use."""

    keys: tuple[str, ...]
    shape = ()
    dtype = np.float64


Column = FromInfo | FromPolicy
InfoColumn = FromInfo | FromFinalInfo
