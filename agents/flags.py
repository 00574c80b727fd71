"""absl flags, generated from settings classes so that each name, default and help text stands once."""

import difflib
import json
import re
import textwrap
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from absl import flags

from seed_rl_lite.errors import UserError
from seed_rl_lite.runs.folder import flag_text
from seed_rl_lite.settings import Setting, defaults, describe, require

_UNSET = ("", "none", "null", "auto")


def expand_flag_files(arguments: Sequence[str]) -> list[str]:
    """Replaces each `--flagfile` by the flags in it, without the quotes that a shell would have removed."""
    try:
        expanded = flags.FlagValues().read_flags_from_files(arguments, force_gnu=True)
    except (flags.Error, UnicodeError) as error:
        raise UserError(
            f"cannot read the --flagfile, which must be UTF-8 text with one flag a line: {error}"
        ) from error
    return [line if line in arguments else re.sub(r"""^([^=]*=)(["'])(.*)\2$""", r"\1\3", line) for line in expanded]


def read(
    settings: Iterable[Setting],
    arguments: Sequence[str],
    known_only: bool = False,
    hints: Mapping[str, str] | None = None,
) -> dict[str, list[str]]:
    """The texts given for each flag, in order. `hints` explain flags that exist, but not here."""
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for setting in settings:
        if setting.kind is bool:
            flags.DEFINE_bool(setting.name, None, setting.about.help, values, __name__)
        else:
            flags.DEFINE_multi_string(setting.name, None, setting.about.help, values, module_name=__name__)
    try:
        _, *rest = values(["seed-rl-lite", *arguments], known_only=known_only)
    except flags.UnrecognizedFlagError as error:
        raise UserError(_unknown(error.flagname, list(values), hints or {})) from error
    except flags.Error as error:
        raise UserError(f"{' '.join(str(error).split())}; see --help") from error
    require(known_only or not rest, f"unexpected {rest[:1] and rest[0]!r}: write each flag as --name=value")
    given = {name: values[name].value for name in values if values[name].present}
    return {name: value if isinstance(value, list) else [flag_text(value)] for name, value in given.items()}


def parse_settings(cls: type, texts: Mapping[str, str]) -> dict[str, Any]:
    """Flag texts as arguments for `cls`, which goes on to validate them."""
    settings = describe(cls)
    return {name: _parse(settings[name], text) for name, text in texts.items() if name in settings}


def help_text(cls: type, overrides: Mapping[str, Any] | None = None) -> str:
    """The flags of `cls` by group, each with its default."""
    shown = defaults(cls) | dict(overrides or {})
    groups: dict[str, list[str]] = {}
    for name, setting in describe(cls).items():
        flag = f"  --{name}={flag_text(shown.get(name, ''))}"
        choices = f" One of: {', '.join(setting.choices)}." if setting.choices else ""
        lines = textwrap.wrap(setting.about.help + choices, 76) or [""]
        rows = (
            [flag, *(" " * 42 + line for line in lines)]
            if len(flag) > 40
            else [flag.ljust(42) + lines[0], *(" " * 42 + line for line in lines[1:])]
        )
        groups.setdefault(setting.group, []).extend(rows)
    return "\n\n".join("\n".join([f"{title}:", *rows]) for title, rows in groups.items())


def _parse(setting: Setting, text: str) -> Any:
    """A text that is not of the setting's type is returned as it is, for validation to name."""
    if setting.kind is str:
        return text
    text = text.strip()
    if setting.optional and text.lower() in _UNSET:
        return None
    if setting.choices:
        return next((choice for choice in setting.choices if choice.lower() == text.lower()), text)
    if setting.kind is bool:
        return {"true": True, "false": False}.get(text, text)
    if setting.kind in (int, float):
        return _number(text)
    if typing.get_origin(setting.kind) is tuple:
        if typing.get_args(setting.kind)[0] is str:
            return [item.strip().strip("\"'") for item in re.sub(r"^\[(.*)\]$", r"\1", text).split(",")]
        return [_number(item) for item in re.findall(r"[^\s,]+", text.strip("[]()"))]
    try:
        return json.loads(text or "{}")
    except ValueError:
        return text


def _number(text: str) -> float | str:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _unknown(name: str, known: list[str], hints: Mapping[str, str]) -> str:
    if hint := hints.get(name) or hints.get(name.removeprefix("no")):
        return hint
    if name.split()[:1] != [name]:
        return f"unknown flag {'--' + name!r}: in a flag file, write each flag as --name=value on its own line"
    close = difflib.get_close_matches(name, known, 1)
    return f"unknown flag --{name}: " + (f"did you mean --{close[0]}?" if close else "see --help")
