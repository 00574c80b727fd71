"""Picks one sub-environment's part from what a vector environment returns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def member_info(info: Any, member: int, keys: Iterable[str]) -> dict[str, Any]:
    """Returns those of `keys` that one sub-environment reported.

    `info` has an array under each `key` and its mask under `_key`, or else it is a sequence with a dict for each.
    """
    if isinstance(info, list | tuple | np.ndarray):
        own = info[member] if isinstance(info[member], Mapping) else {}
        return {key: own[key] for key in keys if key in own}
    if not isinstance(info, Mapping):
        return {}
    return {
        key: entry_of(info[key], member) for key in keys if key in info and entry_of(info.get(f"_{key}", 1), member)
    }


def entry_of(values: Any, member: int, tuples_nest: bool = False) -> Any:
    """Returns one sub-environment's entry. A value that is not an array applies to all of them.

    With `tuples_nest`, a tuple holds a batch for each part of a Tuple space, instead of an entry for each member.
    """
    if isinstance(values, Mapping):
        own = (key for key in values if not (str(key).startswith("_") and key[1:] in values))
        return {key: entry_of(values[key], member, tuples_nest) for key in own}
    if tuples_nest and isinstance(values, tuple):
        return tuple(entry_of(part, member, tuples_nest) for part in values)
    return values[member] if isinstance(values, list | tuple) or np.ndim(values) else values
