"""Generates absl flags from settings classes, so that each name, default and help text is written only once."""

import ast
import contextlib
import difflib
import hashlib
import json
import re
import textwrap
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from absl import flags

from seed_rl_lite.config.fields import AUTO, Setting, Settings, defaults, describe
from seed_rl_lite.errors import UserError, require

_S = TypeVar("_S", bound=Settings)
_BOOLEANS = dict.fromkeys(("true", "t", "1"), True) | dict.fromkeys(("false", "f", "0"), False)  # absl's spellings.
_SECRET = re.compile(r'(?i)("[^"]*(?:token|secret|passw|credential|auth|api_?key)[^"]*": )("(?:\\.|[^"\\])*")')
_UNSET = ("", "none", "null", "auto")


def flag_text(value: Any) -> str:
    """Returns a value as it is written after `--name=`."""
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return json.dumps(value) if isinstance(value, Mapping) else str(value)


def flags_text(values: Mapping[str, Any]) -> str:
    """Returns settings as they would be typed on one command line."""
    return without_secrets(" ".join(f"--{name}={flag_text(value)}" for name, value in values.items()))


def without_secrets(text: str) -> str:
    """Returns flags for a log or a plot, with a digest in place of each JSON string whose key suggests a secret."""
    return _SECRET.sub(
        lambda found: f'{found[1]}"<withheld {hashlib.sha256(found[2].encode()).hexdigest()[:6]}>"', text
    )


def read(
    settings: Iterable[Setting],
    arguments: Sequence[str],
    known_only: bool = False,
    hints: Mapping[str, str] | None = None,
) -> dict[str, list[str]]:
    """Returns the values given for each flag, as text and in order.

    Args:
        settings: The flags to accept.
        arguments: The command line, without the command.
        known_only: Whether to ignore other arguments instead of refusing them.
        hints: Error messages, by name, for flags that exist only elsewhere, such as those of another agent. A name
            also matches with hyphens for its underscores.
    """
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for setting in settings:
        if setting.kind is bool:
            flag: flags.Flag[Any] = flags.Flag(flags.ArgumentParser(), None, setting.name, None, "", boolean=True)
            flags.DEFINE_flag(flag, values, __name__)
        else:
            flags.DEFINE_multi_string(setting.name, None, setting.about.help, values, module_name=__name__)
    try:
        _, *rest = values(["seed-rl-lite", *arguments], known_only=known_only)
    except flags.UnrecognizedFlagError as error:
        raise UserError(_unknown(error.flagname, list(values), hints or {})) from error
    except flags.Error as error:
        raise UserError(f"{' '.join(str(error).split())}; see --help") from error
    except ValueError as error:  # absl raises it for a value after `--noname`.
        name = str(error).lstrip("-").partition("=")[0].removeprefix("no")
        raise UserError(f"--no{name} takes no value: write --{name}=false or --{name}=true") from error
    require(known_only or not rest, f"unexpected {rest[:1] and rest[0]!r}: write each flag as --name=value")
    given = {name: values[name].value for name in values if values[name].present}
    return {name: value if isinstance(value, list) else [str(value)] for name, value in given.items()}


def build(cls: type[_S], arguments: Sequence[str], known_only: bool = False) -> _S:
    """Returns an instance of `cls` from a command line. If a flag is repeated, its last value counts."""
    given = read(describe(cls).values(), arguments, known_only)
    return cls(**parse_settings(cls, {name: texts[-1] for name, texts in given.items()}))


def parse_settings(cls: type, texts: Mapping[str, str]) -> dict[str, Any]:
    """Converts the texts of flags to keyword arguments for `cls`, which validates them. Unknown names are dropped."""
    settings = describe(cls)
    return {name: _parse(settings[name], text) for name, text in texts.items() if name in settings}


def help_text(cls: type, overrides: Mapping[str, Any] | None = None) -> str:
    """Returns the help for the flags of `cls` by section. Each shows its default, or its value in `overrides`."""
    shown = defaults(cls) | dict(overrides or {})
    groups: dict[str, list[str]] = {}
    for name, setting in describe(cls).items():
        flag = f"  --{name}={flag_text(shown.get(name, ''))}"
        choices = f" One of: {', '.join(setting.choices)}." if setting.choices else ""
        lines = textwrap.wrap(setting.about.help + choices, 76) or [""]
        rows = [flag] * (len(flag) > 40) + [" " * 42 + line for line in lines]
        rows[0] = flag + rows[0][len(flag) :]
        groups.setdefault(setting.group, []).extend(rows)
    return "\n\n".join("\n".join([f"{title}:", *rows]) for title, rows in groups.items())


def _parse(setting: Setting, text: str) -> Any:
    """Converts a text to the setting's type. An invalid text is returned unchanged, for validation to report."""
    if setting.kind is str:
        return text
    text = text.strip()
    if setting.derived and text.lower() == AUTO:
        return AUTO
    if setting.optional and text.lower() in _UNSET:
        return None
    if setting.choices:
        return next((choice for choice in setting.choices if choice.lower() == text.lower()), text)
    if setting.kind is bool:
        return _BOOLEANS.get(text.lower(), text)
    if setting.kind in (int, float):
        return _number(text)
    if typing.get_origin(setting.kind) is tuple:
        if typing.get_args(setting.kind)[0] is str:
            return [item.strip().strip("\"'") for item in re.sub(r"^\[(.*)\]$", r"\1", text).split(",")]
        return [_number(item) for item in re.findall(r"[^\s,]+", text.strip("[]()"))]
    for parse in (json.loads, _python_literal):  # People also paste dicts from Python.
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return json.loads(json.dumps(parse(text or "{}")))
    return text


def _python_literal(text: str) -> Any:
    """Parses a Python literal. Dict keys must be strings, because a run stores its settings as JSON."""
    tree = ast.parse(text, mode="eval")
    keys = [key for node in ast.walk(tree) if isinstance(node, ast.Dict) for key in node.keys]
    if not all(isinstance(key, ast.Constant) and isinstance(key.value, str) for key in keys):
        raise ValueError(text)
    return ast.literal_eval(tree)


def _number(text: str) -> float | str:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text


def _unknown(name: str, known: list[str], hints: Mapping[str, str]) -> str:
    plain = name.replace("-", "_")
    if plain not in known and (hint := hints.get(plain) or hints.get(plain.removeprefix("no"))):
        return hint
    close = difflib.get_close_matches(name.lower(), known, 1)
    return f"unknown flag --{name}: " + (f"did you mean --{close[0]}?" if close else "see --help")
