"""Resolves the paths that users give, and writes files so that none is ever half written."""

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from seed_rl_lite.errors import WriteError, require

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
def writing(path: Path, *other_errors: type[Exception]) -> Iterator[None]:
    """Turns an `OSError` in the block, or one of `other_errors`, into a `WriteError` of one line that names `path`."""
    failures: tuple[type[Exception], ...] = (OSError, *other_errors)
    try:
        yield
    except failures as error:
        text = " ".join(str(error).split())  # TensorFlow buries the system's reason in a long message.
        known = (os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.EFBIG))
        reason = getattr(error, "strerror", None) or next((x for x in known if x in text), text)
        raise WriteError(f"writing {path} failed ({reason})") from None


@contextlib.contextmanager
def replacing(target: Path, *other_errors: type[Exception]) -> Iterator[Path]:
    """Yields a temporary path for a file or a folder, which replaces `target` only if the block succeeds.

    It creates the parent folders, and reports a failure as `writing` does.
    """
    with writing(target, *other_errors), scratch(target) as draft:
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            sync(file)
        if target.is_dir():
            target.rename(_hidden(target, "old"))
        draft.replace(target)


@contextlib.contextmanager
def scratch(target: Path) -> Iterator[Path]:
    """Yields an unused path beside `target`, and removes it afterwards. After a kill, the next call removes it."""
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        _recover(target)
    try:
        yield _hidden(target, "draft")
    finally:
        _recover(target)


def tidy(directory: Path) -> None:
    """Clears up after a process that was killed while it wrote in `directory`. Nothing else may be writing there."""
    for path in [*directory.glob(".?*.draft"), *directory.glob(".?*.old")]:
        _recover(path.with_name(path.stem[1:]))


def sync(path: Path) -> None:
    """Flushes a file or a folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _recover(target: Path) -> None:
    """Removes the draft of `target`. A folder that was moved aside is put back, unless its successor is in place."""
    old = _hidden(target, "old")
    if old.exists() and not target.exists():
        old.rename(target)
    remove(old)
    remove(_hidden(target, "draft"))


def _hidden(target: Path, suffix: str) -> Path:
    return target.with_name(f".{target.name}.{suffix}")
