"""Reads and writes flag files: both those that people write, and the `flags.cfg` of a run.

`shlex` cannot be used, because absl accepts lines with unquoted JSON or spaces, and those must keep working.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from seed_rl_lite.errors import UserError

_NAME = re.compile(r"(--?[A-Za-z][\w-]*)(\s*=)?")
# A value ends at the end of the line, a backslash, the next flag or a comment, except inside quotes or a JSON string.
_END = r"(?=\s*\\?$|\s+\\?\s*(?:--[A-Za-z]|-[A-Za-z]\w+=|//|%s))"
_VALUE = r"""|\s*(?P<quote>["'])(?P<quoted>.*?)(?P=quote)|\s*[{\[](?>"(?:\\.|[^"\\])*"|'[^']*'|.)*?|.*?"""
_PATHS = ("logdir", "init_checkpoint", "export_dir")  # In these, `run #2` is a name, and does not start a comment.
_DOUBTFUL = re.compile(r"""\s.*[=#;]|#\s|\\\s|^["'“]""")  # An unquoted path that may include a comment or a flag.


def read(path: Path, strict: bool = False) -> list[str]:
    """Returns the arguments in a file, each flag as `--name` or `--name=value`. `strict` refuses ambiguous paths."""
    try:
        found = [pair for text in path.read_text("utf-8-sig").split("\n") for pair in _arguments(text)]
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read the --flagfile {path}, which must be UTF-8 text: {error}") from None
    for argument in (argument for argument, doubtful in found if doubtful and strict):
        name, _, value = argument.lstrip("-").partition("=")
        raise UserError(
            f"in {path}, it is unclear where the path in {argument} ends: put quotes around the path, as in "
            f"{line(name, value)}, and any comment or other flag after them"
        )
    return [argument for argument, _ in found]


def line(name: str, value: str) -> str:
    """Returns the line that stores one flag. The value is quoted only if it would otherwise be misread."""
    forms = [f"--{name}={quote}{value}{quote}" for quote in ("", "'", '"')]
    return next((form for form in forms if list(_arguments(form)) == [(forms[0], False)]), forms[0])


def _arguments(text: str) -> Iterator[tuple[str, bool]]:
    """Yields each argument on one line, and whether it is ambiguous."""
    while (text := text.strip()) not in ("", "\\") and not text.startswith(("#", "//")):
        flag = _NAME.match(text)
        name, has_equals, rest = (flag[1], bool(flag[2]), text[flag.end() :]) if flag else ("", False, text)
        found = re.match(f"(?:{_VALUE}){_END % ('#(?![0-9])' if name.lstrip('-') in _PATHS else '#')}", rest)
        assert found is not None
        value = found["quoted"] if found["quote"] else found[0].strip()
        doubtful = name.lstrip("-") in _PATHS and not found["quote"] and bool(_DOUBTFUL.search(value))
        yield f"{name}={value}" if name and (has_equals or found[0]) else name or value, doubtful
        text = rest[found.end() :].lstrip().removeprefix("\\")
