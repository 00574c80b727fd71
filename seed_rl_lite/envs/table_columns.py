"""Describes how the columns of an imported table make up an observation and an action."""

import math
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from seed_rl_lite.errors import UserError, require

COLUMNS_KEY = "columns"  # The description is under this key of a dataset's metadata, and of an export's manifest.
NUMBERS, CATEGORIES = "numbers", "categories"  # The keys of a space that has columns of both kinds.
# If an episode's last row gives no transition, these infos keep the action and the reward of every row, [T + 1, ...].
LOGGED_ACTION, LOGGED_REWARD = "logged_action", "logged_reward"
TRUTH = {"false": False, "true": True}


def tidy(text: str) -> str:
    """Returns `text` with single spaces and composed accents, so that texts that look equal are equal."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def column_name(text: str) -> str:
    """Returns the one spelling of a column's name, which is in lower case."""
    return tidy(text).lower()


class TableColumn(NamedTuple):
    """One column of an observation or an action.

    Attributes:
        name: The column's name.
        labels: What each category stands for: texts, numbers or booleans. It is empty for a column of numbers.
    """

    name: str
    labels: Sequence[Any] = ()

    @property
    def start(self) -> int:
        """The first category's value in the space. Consecutive whole numbers stand for themselves."""
        whole = all(type(label) is int for label in self.labels)
        return self.labels[0] if whole and self.labels[-1] - self.labels[0] == len(self.labels) - 1 else 0

    def encoded(self, value: Any) -> float:
        """Returns the number that stands for a cell's `value` in the space, or raises a `UserError`."""
        text = tidy(str(value))
        try:
            number = float(TRUTH.get(text.lower(), text))
        except ValueError:
            number = math.nan
        if not self.labels:
            require(math.isfinite(number), f"the row has {value!r} as its {self.name}: give a finite number")
            return number
        for index, label in enumerate(self.labels):
            if label == (text if isinstance(label, str) else number):
                return self.start + index
        known = ", ".join(map(str, self.labels))
        raise UserError(f"the row has {value!r} as its {self.name}, which the logs never had: give one of {known:.300}")


class Fields:
    """The columns that make up an observation, or those that make up an action.

    Numbers form one Box and categories one MultiDiscrete, in the order of the columns. A single category is a Discrete.
    Columns of both kinds form a Dict of the two.
    """

    def __init__(self, columns: Sequence[TableColumn]) -> None:
        self.columns = list(columns)
        self._numbers = [index for index, column in enumerate(columns) if not column.labels]
        self._categories = [index for index, column in enumerate(columns) if column.labels]

    @classmethod
    def from_json(cls, stored: Sequence[Mapping[str, Any]]) -> "Fields":
        return cls([TableColumn(column["name"], column.get("labels", ())) for column in stored])

    def to_json(self) -> list[dict[str, Any]]:
        return [{"name": x.name} | ({"labels": list(x.labels)} if x.labels else {}) for x in self.columns]

    def space(self, low: np.ndarray, high: np.ndarray, dtype: Any) -> gym.Space:
        """Returns the space, given the bounds [C] of all columns, of which those of the numbers count."""
        parts: dict[str, gym.Space] = {}
        if self._categories:
            sizes, starts = zip(*((len(x.labels), x.start) for x in self.columns if x.labels), strict=True)
            parts[CATEGORIES] = (
                gym.spaces.MultiDiscrete(list(sizes), start=list(starts))
                if len(sizes) > 1
                else gym.spaces.Discrete(sizes[0], start=starts[0])
            )
        if self._numbers:
            low, high = low[self._numbers].astype(dtype), high[self._numbers].astype(dtype)
            parts[NUMBERS] = gym.spaces.Box(low, high, dtype=dtype)
        return gym.spaces.Dict(parts) if len(parts) > 1 else next(iter(parts.values()))

    def packed(self, values: np.ndarray, dtype: Any = np.float64) -> Any:
        """Arranges the encoded `values` [..., C] of the columns in the structure of the space."""
        parts = {}
        if chosen := self._categories:
            parts[CATEGORIES] = values[..., chosen if len(chosen) > 1 else chosen[0]].astype(np.int64)
        if self._numbers:
            parts[NUMBERS] = values[..., self._numbers].astype(dtype)
        return parts if len(parts) > 1 else next(iter(parts.values()))

    def unpacked(self, member: Any) -> np.ndarray:
        """Returns the encoded values [..., C] of the columns in members of the space. It is the inverse of `packed`."""
        parts = member if isinstance(member, Mapping) else {NUMBERS if self._numbers else CATEGORIES: member}
        arrays = [np.asarray(parts[NUMBERS], float)] if self._numbers else []
        if chosen := self._categories:
            arrays.append(np.asarray(parts[CATEGORIES], float)[..., slice(None) if len(chosen) > 1 else None])
        return np.concatenate(arrays, -1)[..., np.argsort(self._numbers + self._categories)]

    def why_unreadable(self, source: "Fields") -> str:
        """Returns why the columns of `source` cannot be `recoded` as these, as the end of a sentence, or ""."""
        theirs = {column.name: column for column in source.columns}
        for name, labels in self.columns:
            if name not in theirs:
                return f"lacks the column {name!r}: import a table that has it"
            if bool(labels) != bool(theirs[name].labels):
                kind = "categories" if labels else "numbers"
                return f"has no {kind} in its column {name!r}: import it with --{kind}={name!r}"
            for label in (label for label in theirs[name].labels if label not in labels):
                return f"has {label!r} as its {name}, which is new: leave out those episodes, or train on them too"
        return ""

    def recoded(self, members: Any, source: "Fields") -> Any:
        """Returns `members` [N, ...] of the space of `source` as members of this one, matched by names and labels."""
        names, values, parts = [column.name for column in source.columns], source.unpacked(members), []
        for column in self.columns:
            place = names.index(column.name)
            other, cells = source.columns[place], values[:, place]
            if column.labels:
                codes = {label: code for code, label in enumerate(column.labels, column.start)}
                cells = np.array([codes[other.labels[int(cell) - other.start]] for cell in cells])
            parts.append(cells)
        return self.packed(np.stack(parts, -1))

    def is_row(self, given: Any) -> bool:
        """Returns whether `given` has values by the names of columns, instead of being a member of the space."""
        return hasattr(given, "keys") and not (set(given.keys()) == {NUMBERS, CATEGORIES} and np.ndim(given[NUMBERS]))

    def from_row(self, row: Mapping[str, Any]) -> Any:
        """Returns the member of the space that a row stands for. The row may have further columns."""
        cells = {column_name(str(name)): value for name, value in row.items()}
        missing = ", ".join(column.name for column in self.columns if column.name not in cells)
        require(not missing, f"the row lacks {missing}: give a value for each column of the observation")
        return self.packed(np.array([column.encoded(cells[column.name]) for column in self.columns], float))

    def to_cells(self, member: Any) -> Any:
        """Returns a member of the space as the table would hold it: one value, or with several columns, a dict."""
        cells = {
            column.name: column.labels[int(value) - column.start] if column.labels else value
            for column, value in zip(self.columns, self.unpacked(member).tolist(), strict=True)
        }
        return cells if len(cells) > 1 else cells[self.columns[0].name]
