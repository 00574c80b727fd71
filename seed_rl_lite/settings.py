"""Frozen dataclasses that validate themselves, and describe themselves well enough to generate flags."""

import dataclasses
import inspect
import json
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar, dataclass_transform

from seed_rl_lite.errors import UserError

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class About:
    """A setting's help text and limits. `fixed` ones shape the checkpoint, so a resumed run must keep them."""

    help: str
    least: float | None = None
    above: float | None = None
    most: float | None = None
    fixed: bool = False


@dataclasses.dataclass(frozen=True)
class Setting:
    """One field of a settings class."""

    name: str
    kind: Any
    optional: bool
    about: About
    group: str

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()

    def validated(self, value: Any) -> Any:
        """Returns `value` as this setting's type, or raises a `UserError`."""
        if value is None and self.optional:
            return None
        if self.choices:
            self._require(value in self.choices, value, "one of " + ", ".join(self.choices))
            return value
        if self.kind is bool:
            self._require(isinstance(value, bool), value, "true or false")
            return value
        if self.kind is str:
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            self._require(isinstance(value, str) and "\n" not in value, value, "one line of text")
            return value
        if self.kind in (int, float):
            return self._number(value, self.kind)
        if typing.get_origin(self.kind) is tuple:
            self._require(isinstance(value, Iterable) and not isinstance(value, str), value, "a list of counts")
            return tuple(self._number(item, int) for item in value)
        self._require(isinstance(value, Mapping) and _is_json(value), value, 'a JSON object, like {"g": 9.8}')
        return dict(value)

    def _number(self, value: Any, kind: Callable[[Any], float]) -> float:
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        self._require(real and math.isfinite(value), value, "a finite number")
        self._require(kind is float or value == int(value), value, "a whole number")
        about = self.about
        self._require(about.least is None or value >= about.least, value, f"at least {about.least}")
        self._require(about.above is None or value > about.above, value, f"above {about.above}")
        self._require(about.most is None or value <= about.most, value, f"at most {about.most}")
        return kind(value)

    def _require(self, holds: bool, value: Any, wanted: str) -> None:
        require(holds, f"--{self.name} must be {wanted}, not {value!r}")


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,))
def settings(cls: type[_T]) -> type[_T]:
    return dataclasses.dataclass(frozen=True, kw_only=True)(cls)


@settings
class Settings:
    """Declare a field as `name: Annotated[type, About(...)] = default`.

    A subclass changes only the default with `name: type = other`. Rules that span fields go in `check`.
    """

    title: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for setting in describe(type(self)).values():
            object.__setattr__(self, setting.name, setting.validated(getattr(self, setting.name)))
        self.check()

    def check(self) -> None:
        """Raises a `UserError` for a combination that cannot work."""


def describe(cls: type) -> dict[str, Setting]:
    """Every setting of `cls`, base classes first."""
    found = {}
    for base in reversed(cls.__mro__):
        for name, hint in inspect.get_annotations(base).items():
            if typing.get_origin(hint) is Annotated:
                kind, about = typing.get_args(hint)
                optional = types.NoneType in typing.get_args(kind)
                kind = typing.get_args(kind)[0] if optional else kind
                found[name] = Setting(name, kind, optional, about, getattr(base, "title", ""))
    return found


def require(holds: bool, message: str) -> None:
    if not holds:
        raise UserError(message)


def _is_json(value: Mapping[str, Any]) -> bool:
    try:
        json.dumps(dict(value))
    except TypeError:
        return False
    return True
