"""Copies values from `info` into the step arrays, and averages those of finished episodes."""

import collections
import logging
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from seed_rl_lite.envs.columns import EPISODE_COST, FinalTotal, FromFinalInfo, FromInfo, InfoColumn, summed_keys
from seed_rl_lite.envs.masks import MaskReader, late_mask
from seed_rl_lite.envs.spaces import MASK_KEY
from seed_rl_lite.envs.vector_info import member_info
from seed_rl_lite.errors import BadData

_log = logging.getLogger(__name__)
SUCCESS = "success_rate"
# A `FromFinalInfo` column holds these values when its key was absent, or its value was not a finite number.
_ABSENT, _NO_NUMBER = math.nan, math.inf
# In the step that ends a game, its first slot holds these means over the players. At other times they are NaN.
GAME_COLUMNS = {name: FromFinalInfo(()) for name in ("game/return", "game/length")}
# `IS_NEW` is 1 in the slots that a step of a game has written. The other slots' players are waiting or absent.
# `PLAYER_RETURN` has each player's return in the step that ends a game, and NaN for one who took no part.
IS_NEW, PLAYER_RETURN = "game/is_new", "game/player_return"
SEAT_COLUMNS = {IS_NEW: FromFinalInfo(()), PLAYER_RETURN: FromFinalInfo(())}
OF_GAMES = GAME_COLUMNS.keys() | SEAT_COLUMNS.keys()


def of_games(ends: np.ndarray, columns: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns which of the players' `ends` also end a whole game, and that game's return and length, [..., 2]."""
    totals = np.stack([columns[name] for name in GAME_COLUMNS], -1)
    return ends & np.isfinite(totals[..., 1]), totals


def metric_columns(info_keys: Iterable[str], cost_key: str | None = None) -> dict[str, FromFinalInfo]:
    """Returns the columns that the metrics need: the success rate, any cost, and one for each of `--info_keys`."""
    asked = {f"info/{key}": FromFinalInfo((key,)) for key in info_keys}
    asked |= {} if cost_key is None else {EPISODE_COST: FinalTotal((cost_key,))}
    return {SUCCESS: FromFinalInfo(("is_success", "success"))} | asked


class InfoWriter:
    """Fills the info columns of one group, and its action masks if they come through `info`.

    Args:
        env_name: The environment's name in messages.
        columns: The columns to fill, by name.
        arrays: The group's rows of each column.
        mask: The reader of the masks, or None if the run takes none from `info`.
        expects_no_mask: Whether a mask in `info` is an error, because the first reset showed none.
    """

    def __init__(
        self,
        env_name: str,
        columns: Mapping[str, InfoColumn],
        arrays: Mapping[str, np.ndarray],
        mask: MaskReader | None,
        expects_no_mask: bool,
    ) -> None:
        self._env_name, self._mask, self._expects_no_mask = env_name, mask, expects_no_mask
        summed = summed_keys(columns)
        self._totals = [(key, arrays[name], isinstance(columns[name], FromInfo)) for name, key in summed.items()]
        columns = {name: column for name, column in columns.items() if name not in summed}
        self._finals = [
            (x.keys, arrays[name]) for name, x in columns.items() if isinstance(x, FromFinalInfo) and x.keys
        ]
        self._each_step = [(x, arrays[name]) for name, x in columns.items() if isinstance(x, FromInfo)]
        self._fills_every_step = bool(self._each_step or summed)
        self.reads_every_step = bool(self._fills_every_step or mask)
        self.keys = [column.key for column, _ in self._each_step] + [key for keys, _ in self._finals for key in keys]
        self.keys += summed.values()

    def write(self, row: int, info: Any, starts: bool, ends: bool) -> None:
        """Writes one environment's `info` into `row`, where `starts` and `ends` mark the boundaries of an episode."""
        info = info if isinstance(info, Mapping) else {}
        if self._mask:
            self._mask.write(row, info.get(MASK_KEY), ends)
        self._write_columns(row, info, starts, ends)

    def write_vector(self, info: Any, starts: np.ndarray, ends: np.ndarray) -> None:
        """Writes a vector environment's `info`, in either form that `member_info` reads."""
        self.check_for_mask(info)
        if self._mask and not self._mask.write_all(info):
            for row in range(len(ends)):
                self._mask.write(row, member_info(info, row, [MASK_KEY]).get(MASK_KEY), ends[row])
        if not self._fills_every_step and isinstance(info, Mapping) and not any(key in info for key in self.keys):
            for _, array in self._finals:
                array.fill(_ABSENT)
            return
        for row in range(len(ends)) if self._fills_every_step else np.flatnonzero(ends).tolist():
            self._write_columns(row, member_info(info, row, self.keys), starts[row], ends[row])

    def of_member(self, info: Any, member: int) -> dict[str, Any]:
        """Returns one sub-environment's part of a vector environment's `info`, with only the keys that `write` uses."""
        return member_info(info, member, [*self.keys, MASK_KEY])

    def check_for_mask(self, info: Any) -> None:
        """Raises `BadData` if `info` has an action mask that the run would ignore."""
        info = info[0] if type(info) is list and info else info
        if self._expects_no_mask and isinstance(info, dict) and info.get(MASK_KEY) is not None:
            raise late_mask(self._env_name)

    def _write_columns(self, row: int, info: Mapping[str, Any], starts: bool, ends: bool) -> None:
        for column, array in self._each_step:
            array[row] = self._checked(column, info, starts)
        for key, array, is_needed in self._totals:
            amount = 0.0 if starts else _number(info[key]) if key in info else _ABSENT
            if is_needed and not math.isfinite(amount):
                given = f"= {' '.join(repr(info[key]).split()):.80}" if key in info else "missing"
                raise BadData(
                    f"a step of {self._env_name} has info[{key!r}] {given}: return a finite number there in every "
                    "step, or name another key with --cost_key"
                )
            array[row] = 0.0 if starts else array[row] + amount
        for keys, array in self._finals if ends else ():
            array[row] = next((_number(info[key]) for key in keys if key in info), _ABSENT)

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
    """Averages the `FromFinalInfo` columns over the last `window` episodes, or over all if `window` is None.

    It warns once about each key that is absent or not a number. In `recent`, None marks an episode without a value.
    """

    def __init__(self, names: Iterable[str], window: int | None, recent: Mapping[str, Sequence[Any]]) -> None:
        names = [name for name in names if name not in OF_GAMES]
        self.recent = {name: collections.deque(recent.get(name, ()), window) for name in names}
        self._seen = {name for name, values in self.recent.items() if any(x is not None for x in values)}
        self._warned: set[str] = set()

    def add(self, name: str, values: Sequence[float]) -> None:
        """Records the values of the column `name`, one for each episode that has ended."""
        if name in OF_GAMES:
            return
        usable = [value if math.isfinite(value) else None for value in values]
        self.recent[name].extend(usable)
        if usable.count(None) < len(usable):
            self._seen.add(name)
        if _NO_NUMBER in values:
            self._warn_once(name, "is not a finite number in an episode's final info, so it is left out")
        elif name not in self._seen and len(self.recent[name]) == self.recent[name].maxlen:
            self.name_absent_keys()

    def name_absent_keys(self) -> None:
        """Warns about each of `--info_keys` that no finished episode has reported."""
        for name, values in self.recent.items():
            if values and name != SUCCESS and name not in self._seen:
                absent = "of --info_keys is in no episode's final info"
                self._warn_once(name, "has no value, as a step lacks --cost_key" if name == EPISODE_COST else absent)

    def means(self) -> dict[str, float | None]:
        """Returns each column's mean over the episodes that report it. A missing success counts as a failure."""
        means: dict[str, float | None] = {}
        for name, values in self.recent.items():
            usable = [value for value in values if value is not None]
            if name != SUCCESS:
                means[name] = sum(usable) / len(usable) if usable else None
            elif name in self._seen:
                means[name] = sum(usable) / len(values)
        return means

    def _warn_once(self, name: str, fault: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            key = "'is_success' or 'success'" if name == SUCCESS else repr(name.removeprefix("info/"))
            _log.warning("the key %s %s", key, fault)


def _number(value: Any) -> float:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return float(value) if isinstance(value, numbers.Real) and math.isfinite(value) else _NO_NUMBER
