"""Resolves the paths that users give, and replaces files atomically, so that none is ever half written."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from seed_rl_lite.errors import require

PathLike = str | os.PathLike[str]


def user_path(path: PathLike) -> Path:
    """Returns an absolute path with `~` expanded, which neither a shell nor a flag file does for `--flag=~/x`."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def tensorflow_path(path: PathLike) -> Path:
    """Returns `user_path(path)`, but refuses glob characters: TensorFlow expands them, and cannot escape them."""
    absolute = user_path(path)
    found = re.search(r"[\[\\*?]", str(absolute))
    require(not found, f"TensorFlow cannot read files under {absolute}: choose a path without {found and found[0]}")
    return absolute


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a temporary path for a file or a folder, which replaces `target` only if the block succeeds."""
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
    """Flushes a file or a folder to disk."""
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
