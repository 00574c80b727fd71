"""Paths as users give them, and replacing a file so that it is never half written."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from seed_rl_lite.errors import require

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """A shell leaves the ~ of --flag=~/x alone, and so does a flag file."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def tensorflow_path(path: PathLike) -> Path:
    """A `user_path` that TensorFlow can read back. It takes paths as patterns, and has no way to quote them."""
    absolute = user_path(path)
    found = re.search(r"[\[\\*?]", str(absolute))
    require(not found, f"TensorFlow cannot read files under {absolute}: choose a path without {found and found[0]}")
    return absolute


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or a folder at. It takes the place of `target` only once it is whole."""
    draft, old = (target.with_name(f".{target.name}.{suffix}") for suffix in ("draft", "old"))
    _remove(draft)
    try:
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            sync(file)
        if target.is_dir():
            _remove(old)
            target.rename(old)
        draft.replace(target)
        _remove(old)
    finally:
        _remove(draft)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
