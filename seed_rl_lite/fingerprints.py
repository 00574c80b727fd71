"""Tells the Python objects that a run is given apart, without storing any value of theirs, which may be a secret.

A fingerprint has the form `name#outline.contents`. The outline is a digest of a function's own names and constants,
and the contents are a digest of the data and the code that it refers to.
"""

import contextlib
import dis
import enum
import functools
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

_SCALARS = (int, float, complex, str, bytes, type(None), range, enum.Enum, os.PathLike, np.generic)
_MUTATORS = {"append", "extend", "add", "pop", "setdefault"}  # Code that calls these holds logs, not settings.
_DEEPEST = 8


def fingerprint(thing: Any) -> str:
    """Returns a text that is the same in every process, given the same code and arguments. It is empty for None."""
    return "" if thing is None else f"{outlined(_outline(thing))}.{_digest(repr(_contents(thing, 0)))}"


def outlined(outline: str) -> str:
    """Returns a fingerprint without contents, from an outline that begins with the object's name."""
    return f"{outline.split()[0]}#{_digest(outline)}"


def same(first: str, second: str) -> bool:
    """Returns whether two fingerprints agree, as far as both go."""
    return first == second or first.startswith(f"{second}.") or second.startswith(f"{first}.")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _outline(thing: Any) -> str:
    if isinstance(thing, functools.partial):
        text = f"{_outline(thing.func)} with {_ordered(thing.args)} {_ordered(thing.keywords)}"
    elif inspect.isfunction(thing):
        code, held = thing.__code__, inspect.getclosurevars(thing)
        plain = {name: x for name, x in {**held.globals, **held.nonlocals}.items() if isinstance(x, int | float | str)}
        defaults = [_ordered(thing.__defaults__), _ordered(thing.__kwdefaults__), plain]
        constants = [x for x in code.co_consts if isinstance(x, int | float | str) and x != thing.__doc__]
        text = f"{thing.__name__} of {', '.join(map(str, [*code.co_names, *constants, *filter(None, defaults)]))}"
    else:
        text = getattr(thing, "__name__", type(thing).__name__)
    return " ".join(re.sub(r" at 0x[^>]*", "", text).split())


def _ordered(value: Any) -> Any:
    """Sorts the sets inside `value`, whose order differs between processes."""
    if type(value) in (list, tuple):
        return type(value)(map(_ordered, value))
    if type(value) is dict:
        return {key: _ordered(x) for key, x in value.items()}
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else value


def _contents(thing: Any, depth: int) -> Any:
    """Returns what `thing` holds as plain data. Libraries and classes count only by their names."""

    def of(*parts: Any) -> list[Any]:
        return [_contents(part, depth + 1) for part in parts] if depth < _DEEPEST else []

    if isinstance(thing, _SCALARS):
        return repr(thing)
    if isinstance(thing, np.ndarray):
        return thing.shape, hashlib.sha256(thing.tobytes()).hexdigest() if thing.dtype != object else None
    if isinstance(thing, Mapping):
        return sorted(map(repr, of(*thing.items()))) if thing is not os.environ else None
    if isinstance(thing, list | tuple | set | frozenset):
        return of(*thing) if isinstance(thing, list | tuple) else sorted(map(repr, of(*thing)))
    if isinstance(thing, functools.partial):
        return of(thing.func, thing.args, thing.keywords)
    if inspect.ismethod(thing):
        return of(thing.__func__, thing.__self__)
    if inspect.iscode(thing):
        used = [x.argval for x in dis.get_instructions(thing) if x.opname == "LOAD_CONST" or x.opcode in dis.hasname]
        return of(*used, *(x for x in thing.co_consts if isinstance(x, tuple)))
    if inspect.isfunction(thing) and not _is_installed(thing):
        return of(thing.__code__, thing.__defaults__, thing.__kwdefaults__, *_held_by(thing))
    if inspect.isroutine(thing) or inspect.isclass(thing) or inspect.ismodule(thing):
        return getattr(thing, "__qualname__", thing.__name__)
    return type(thing).__qualname__, of(*_arguments_of(thing))


def _held_by(function: Any) -> list[Any]:
    held = inspect.getclosurevars(function)
    logs = (list, set, dict) if _MUTATORS.intersection(function.__code__.co_names) else ()
    used = {name: function.__globals__.get(name) for name in _globals_in(function.__code__)} | dict(held.nonlocals)
    return [x for _, x in sorted(used.items()) if not isinstance(x, logs)]


def _globals_in(code: Any) -> list[str]:
    own = [x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"]
    return own + [name for inner in code.co_consts if inspect.iscode(inner) for name in _globals_in(inner)]


def _arguments_of(instance: Any) -> list[Any]:
    """Returns what an object was constructed with, as far as it shows. State that it gained later is left out."""
    with contextlib.suppress(AttributeError, TypeError, NotImplementedError):  # A Keras layer's names count up.
        own = {key: x for key, x in instance.get_config().items() if key != "name" and "layers" not in key}
        plain = {key: x for key, x in own.items() if not isinstance(x, Mapping)}
        return [plain, *getattr(instance, "layers", ())]
    attributes, code = getattr(instance, "__dict__", {}), getattr(type(instance).__init__, "__code__", None)
    if _is_installed(type(instance)) and type(instance).__name__ not in ("Namespace", "SimpleNamespace"):
        return []
    names = attributes if code is None or code.co_flags & inspect.CO_VARKEYWORDS else code.co_names + code.co_varnames
    return (
        [{name: x for name, x in attributes.items() if name in names}] if code or _is_installed(type(instance)) else []
    )


def _is_installed(thing: Any) -> bool:
    """Returns whether a function or class belongs to Python, to this package, or to an installed library."""
    module = str(thing.__module__)
    if module.partition(".")[0] in (*sys.stdlib_module_names, "seed_rl_lite"):
        return True
    return bool(re.search(r"(site|dist)-packages", getattr(sys.modules.get(module), "__file__", None) or ""))
