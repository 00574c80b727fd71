"""Parses and formats the value of `--env_wrappers`, which may be written in several forms."""

import ast
import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from seed_rl_lite.errors import UserError

_FORMS = 'module:Class,module:Class or JSON such as ["module:Class", {"module:Class": {"argument": 1}}]'


class Wrapper(NamedTuple):
    """An environment wrapper, and the arguments to construct it with."""

    name: str  # module:Class
    kwargs: dict[str, Any]


def parsed(value: Any) -> list[Wrapper]:
    """Returns the wrappers that `value` names. It is the flag's text, or the equivalent Python lists and dicts."""
    items = _items(value) if isinstance(value, str) else value
    try:
        items = json.loads(json.dumps(items))
        return [wrapper for item in (items if isinstance(items, list) else [items]) for wrapper in _read(item)]
    except (TypeError, ValueError):
        raise UserError(f"--env_wrappers must be {_FORMS}, not {value!r}") from None


def flag_text(wrappers: Sequence[Wrapper]) -> str:
    """Returns the wrappers as the flag's text: their names with commas between, or JSON if any has arguments."""
    if not any(wrapper.kwargs for wrapper in wrappers):
        return ",".join(wrapper.name for wrapper in wrappers)
    return json.dumps([{name: kwargs} if kwargs else name for name, kwargs in wrappers])


def _items(text: str) -> Any:
    if not text.strip().startswith(("[", "{")):
        return [name for name in text.split(",") if name.strip()]
    for parse in (json.loads, ast.literal_eval):  # People also paste lists from Python.
        with contextlib.suppress(ValueError, SyntaxError):
            return parse(text.strip())
    return text.strip().strip("[]").split(",")


def _read(item: Any) -> list[Wrapper]:
    """Reads a name, a pair of name and arguments, a dict from names to arguments, or a dict of `name` and `kwargs`."""
    if isinstance(item, Mapping):
        if "name" in item and item.keys() <= {"name", "kwargs"}:
            return _read([item["name"], item.get("kwargs")])
        return [wrapper for pair in item.items() for wrapper in _read(pair)]
    name, kwargs = (item, {}) if isinstance(item, str) else item
    found = re.fullmatch(r"([\w.]+):([\w.]+)|([\w.]+)\.(\w+)", name.strip() if isinstance(name, str) else "")
    if found is None or not isinstance(kwargs, dict | None):
        raise ValueError(item)
    return [Wrapper(":".join(filter(None, found.groups())), kwargs or {})]
