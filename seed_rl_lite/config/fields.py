"""Settings as frozen dataclasses, whose fields carry enough description to validate values and generate flags."""

import contextlib
import dataclasses
import inspect
import json
import numbers
import os
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar, dataclass_transform

from seed_rl_lite.errors import require

_T = TypeVar("_T")
# The default of a derived setting. It is typed as `Any` so that a field can have the type of its resolved value.
AUTO: Any = "auto"
_SCALARS = (bool, int, float, str)


@dataclasses.dataclass(frozen=True)
class About:
    """A setting's help text and limits.

    Attributes:
        help: The text that `--help` shows.
        least: The smallest number allowed.
        above: A number that the value must exceed.
        most: The largest number allowed.
        fixed: Whether the checkpoint depends on the setting, so that a resumed run may not change it.
        adapts: For a derived switch, the setting that it lets the run adapt, and then any others that must be left at
            `auto` for that. Choosing one of them turns the switch off, even if it was stored or copied.
    """

    help: str
    least: float | None = None
    above: float | None = None
    most: float | None = None
    fixed: bool = False
    adapts: tuple[str, ...] = ()


class Heading(str):
    """A class variable of this type starts a new section of `--help` for the fields that follow it."""


@dataclasses.dataclass(frozen=True)
class Setting:
    """The description of one field of a settings class.

    Attributes:
        name: The name of the field, which is also that of its flag.
        kind: The field's type, without `| None`.
        optional: Whether it accepts None.
        about: Its help text and limits.
        group: The section of `--help` that lists it.
        derived: Whether it accepts `auto`.
    """

    name: str
    kind: Any
    optional: bool
    about: About
    group: str
    derived: bool = False

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()

    def validated(self, value: Any) -> Any:
        """Returns `value` as this setting's type, or raises a `UserError`."""
        if (value is None and self.optional) or (self.derived and isinstance(value, str) and value == AUTO):
            return value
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
            return self._items(value, typing.get_args(self.kind)[0])
        self._require(isinstance(value, Mapping) and _is_json(value), value, 'a JSON object, like {"g": 9.8}')
        return dict(value)

    def _items(self, value: Any, kind: type) -> tuple[Any, ...]:
        if kind is str:
            texts = [value] if isinstance(value, str) else list(value) if isinstance(value, Iterable) else [value]
            self._require(all(isinstance(text, str) and "\n" not in text for text in texts), value, "a list of names")
            return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())
        listed = isinstance(value, Iterable) and not isinstance(value, str)
        self._require(listed, value, "a list of whole numbers" if kind is int else "a list of numbers")
        return tuple(self._number(item, kind) for item in value)

    def _number(self, value: Any, kind: Callable[[Any], float]) -> float:
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        self._require(real and abs(value) <= sys.float_info.max, value, "a finite number")
        self._require(kind is float or value == int(value), value, "a whole number")
        about = self.about
        self._require(about.least is None or value >= about.least, value, f"at least {about.least}")
        self._require(about.above is None or value > about.above, value, f"above {about.above}")
        self._require(about.most is None or value <= about.most, value, f"at most {about.most or 0:,}")
        return kind(value)

    def _require(self, holds: bool, value: Any, wanted: str) -> None:
        require(holds, f"--{self.name} must be {wanted}, not {value!r}")


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(dataclasses.field,))
def settings(cls: type[_T]) -> type[_T]:
    """Makes a class a frozen dataclass with keyword-only fields. Every config class needs this decorator."""
    return dataclasses.dataclass(frozen=True, kw_only=True)(cls)


@settings
class Settings:
    """The base of all settings. It checks each field's type and limits, and holds nothing but the fields.

    Declare a field as `name: Annotated[type, About(...)] = default`. A subclass changes only the default with
    `name: type = other`.
    """

    title: ClassVar[str] = "Flags"  # The section of `--help` with this class's own fields.

    def __post_init__(self) -> None:
        for setting in describe(type(self)).values():
            object.__setattr__(self, setting.name, setting.validated(getattr(self, setting.name)))


def describe(cls: type) -> dict[str, Setting]:
    """Returns every setting of `cls`, base classes first. A field of a plain type is one even without an `About`."""
    found: dict[str, Setting] = {}
    for base in reversed(cls.__mro__):
        hints, own, group = _annotations(base), vars(base), getattr(base, "title", "")
        for name, hint in hints.items():
            group = own[name] if isinstance(own.get(name), Heading) else group
            kind, about = typing.get_args(hint)[:2] if typing.get_origin(hint) is Annotated else (hint, None)
            others = [option for option in typing.get_args(kind) if option is not types.NoneType]
            optional = len(others) == 1 and types.NoneType in typing.get_args(kind)
            kind = others[0] if optional else kind
            if isinstance(about, About) or (name not in found and _is_plain(kind)):
                about = about if isinstance(about, About) else About(about if isinstance(about, str) else "")
                found[name] = Setting(name, kind, optional, about, group, name in found and found[name].derived)
        for name in found.keys() & own.keys():
            require(
                name in hints and "__dataclass_fields__" in own,
                f"{base.__name__}.{name} would be ignored: give it a type, and put @settings on the class",
            )
            found[name] = dataclasses.replace(found[name], derived=found[name].derived or own[name] == AUTO)
    return found


def defaults(cls: type) -> dict[str, Any]:
    """Returns the default of each field that has one."""
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(cls)
        if field.default is not dataclasses.MISSING or callable(field.default_factory)
    }


def unless_auto(value: _T) -> _T | None:
    """Returns the value of a setting that was chosen, and None for `auto`."""
    return None if value == AUTO else value


def _annotations(cls: type) -> dict[str, Any]:
    """Returns a class's own annotations, evaluating those that `from __future__ import annotations` made strings.

    An annotation that names something not imported stays a string, so its field does not become a flag.
    """
    hints = inspect.get_annotations(cls)
    for name, hint in hints.items():
        if isinstance(hint, str):
            holder = type(name, (), {"__annotations__": {name: hint}, "__module__": cls.__module__})
            with contextlib.suppress(NameError):
                hints[name] = inspect.get_annotations(holder, eval_str=True)[name]
    return hints


def _is_plain(kind: Any) -> bool:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return all(isinstance(choice, str) for choice in arguments)
    return kind in _SCALARS or (origin is tuple and arguments[1:] == (...,) and arguments[0] in (int, float, str))


def _is_json(value: Mapping[str, Any]) -> bool:
    try:
        json.dumps(dict(value))
    except TypeError:
        return False
    return True
