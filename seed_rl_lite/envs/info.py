"""Figures from `info`: writing them into the step arrays, and averaging those of finished episodes."""

import collections
import logging
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from seed_rl_lite.envs.columns import FromFinalInfo, FromInfo, InfoColumn
from seed_rl_lite.errors import BadData

_log = logging.getLogger(__name__)
SUCCESS = "success_rate"
# How a final column tells the learner that there was no figure.
_ABSENT, _NO_NUMBER = math.nan, math.inf


# In a game of several players, the row of one who left last holds the means over all. Other final rows hold NaN.
GAME_COLUMNS = {name: FromFinalInfo(()) for name in ("game/return", "game/length")}


def of_games(ends: np.ndarray, columns: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Those of the players' `ends` that end a game, and the game's return and length there, [..., 2]."""
    totals = np.stack([columns[name] for name in GAME_COLUMNS], -1)
    return ends & np.isfinite(totals[..., 1]), totals


def metric_columns(info_keys: Iterable[str]) -> dict[str, FromFinalInfo]:
    asked = {f"info/{key}": FromFinalInfo((key,)) for key in info_keys}
    return {SUCCESS: FromFinalInfo(("is_success", "success"))} | asked


class InfoWriter:
    """Fills the info columns of one group."""

    def __init__(self, env_name: str, columns: Mapping[str, InfoColumn], arrays: Mapping[str, np.ndarray]) -> None:
        self._env_name = env_name
        self._finals = [(x.keys, arrays[name]) for name, x in columns.items() if isinstance(x, FromFinalInfo)]
        self._each_step = [(x, arrays[name]) for name, x in columns.items() if isinstance(x, FromInfo)]
        self.reads_every_step = bool(self._each_step)
        self._keys = [column.key for column, _ in self._each_step] + [key for keys, _ in self._finals for key in keys]

    def write(self, row: int, info: Mapping[str, Any], starts: bool, ends: bool) -> None:
        """For one environment, whose row `starts` or `ends` an episode, or neither."""
        info = info if isinstance(info, Mapping) else {}
        for column, array in self._each_step:
            array[row] = self._checked(column, info, starts)
        for keys, array in self._finals if ends else ():
            array[row] = next((_number(info[key]) for key in keys if key in info), _ABSENT)

    def write_vector(self, info: Mapping[str, Any], starts: np.ndarray, ends: np.ndarray) -> None:
        """A vector environment gives an array for each key, and under `_key` which of its entries are set."""
        info = info if isinstance(info, Mapping) else {}
        if not self._each_step and not any(key in info for key in self._keys):
            for _, array in self._finals:
                array.fill(_ABSENT)
            return
        for row in range(len(ends)) if self._each_step else np.flatnonzero(ends).tolist():
            self.write(row, self.of_member(info, row), starts[row], ends[row])

    def of_member(self, info: Mapping[str, Any], member: int) -> dict[str, Any]:
        """What is of use in a vector environment's `info`, for one of its members."""
        present = (key for key in self._keys if key in info and _entry(info.get(f"_{key}", True), member))
        return {key: _entry(info[key], member) for key in present}

    def _checked(self, column: FromInfo, info: Mapping[str, Any], starts: bool) -> Any:
        if column.key not in info:
            if column.default is None and not starts:
                raise BadData(
                    f"a step of {self._env_name} has no info[{column.key!r}]: correct the key, or give its column "
                    "a default"
                )
            return column.default or 0
        value = np.asarray(info[column.key])
        if value.dtype.kind in "biuf" and value.squeeze().shape == tuple(n for n in column.shape if n != 1):
            with np.errstate(all="ignore"):
                stored = value.reshape(column.shape).astype(column.dtype)
            if np.isfinite(stored).all() and (stored.dtype.kind == "f" or (stored.ravel() == value.ravel()).all()):
                return stored
        raise BadData(
            f"{self._env_name} returned info[{column.key!r}] = {' '.join(repr(info[column.key]).split()):.80}, but "
            f"its column holds finite {np.dtype(column.dtype)} of shape {column.shape}: change one of the two"
        )


class InfoMeans:
    """Means of the final columns over the last `window` episodes, or over all. It names a useless key once."""

    def __init__(self, names: Iterable[str], window: int | None, recent: Mapping[str, Sequence[Any]]) -> None:
        names = [name for name in names if name not in GAME_COLUMNS]
        self.recent = {name: collections.deque(recent.get(name, ()), window) for name in names}  # None: no figure.
        self._seen = {name for name, values in self.recent.items() if any(x is not None for x in values)}
        self._named: set[str] = set()

    def add(self, name: str, values: Sequence[float]) -> None:
        """One value for each episode that has ended."""
        if name in GAME_COLUMNS:
            return
        figures = [value if math.isfinite(value) else None for value in values]
        self.recent[name].extend(figures)
        if figures.count(None) < len(figures):
            self._seen.add(name)
        if _NO_NUMBER in values:
            self._name_once(name, "is not a finite number in an episode's final info, so it is left out")
        elif name not in self._seen and len(self.recent[name]) == self.recent[name].maxlen:
            self.name_absent_keys()

    def name_absent_keys(self) -> None:
        for name, values in self.recent.items():
            if values and name != SUCCESS and name not in self._seen:
                self._name_once(name, "of --info_keys is in no episode's final info")

    def means(self) -> dict[str, float | None]:
        """A key's mean is over the episodes that have it. But an episode that reports no success had none."""
        means: dict[str, float | None] = {}
        for name, values in self.recent.items():
            figures = [value for value in values if value is not None]
            if name != SUCCESS:
                means[name] = sum(figures) / len(figures) if figures else None
            elif name in self._seen:
                means[name] = sum(figures) / len(values)
        return means

    def _name_once(self, name: str, fault: str) -> None:
        if name not in self._named:
            self._named.add(name)
            key = "'is_success' or 'success'" if name == SUCCESS else repr(name.removeprefix("info/"))
            _log.warning("the key %s %s", key, fault)


def _number(value: Any) -> float:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return float(value) if isinstance(value, numbers.Real) and math.isfinite(value) else _NO_NUMBER


def _entry(values: Any, row: int) -> Any:
    """One environment's entry. What is no array holds for all of them."""
    return values[row] if isinstance(values, list | tuple) or np.ndim(values) else values
