"""Writes and reads the files beside the checkpoints: the `call_envs` calls so far, and the replay buffer's contents.

The calls are written before their checkpoint appears, and are removed with it. The buffer is written after the weights,
and only the newest is kept. It may be older than the newest checkpoint.
"""

import errno
import json
import logging
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.errors import UserError, one_line, require
from seed_rl_lite.storage.files import replacing, writing
from seed_rl_lite.storage.folder import RunFolder

_log = logging.getLogger(__name__)
_CALLS, _CONTENTS = "calls.json", "replay.npz"
_RESERVE = 12  # The buffer leaves room for this many checkpoints: the ones still to come, and the exports.


def write_calls(folder: RunFolder, steps: int, calls: Sequence[EnvCall]) -> None:
    """Stores the `call_envs` calls so far beside the checkpoint at `steps`."""
    path = _path(folder, steps, _CALLS)
    if not calls:
        return path.unlink(missing_ok=True)
    with replacing(path) as draft:
        draft.write_text(json.dumps(calls))


def read_calls(folder: RunFolder) -> list[EnvCall]:
    """Returns the `call_envs` calls that go with the newest checkpoint.

    They are stored outside the checkpoint because the actors start before TensorFlow is imported.
    """
    path = _path(folder, folder.newest_checkpoint_steps(), _CALLS)
    try:
        calls = [EnvCall(*call) for call in json.loads(path.read_text())] if path.exists() else []
        special = [call.method for call in calls if call.method.startswith("__")]
    except (ValueError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged: delete it to resume without the earlier call_envs") from None
    require(not special, f"{path} calls {special[:1]}, which is no method of an environment's own: delete it to resume")
    return calls


def write_contents(folder: RunFolder, steps: int, contents: Mapping[str, np.ndarray]) -> None:
    """Stores the feed's contents in place of the earlier ones, unless that would leave no room for the weights."""
    path, earlier = _path(folder, steps, _CONTENTS), contents_files(folder)
    weights = sum(file.stat().st_size for file in folder.checkpoints.glob(f"ckpt-{steps}.data-*"))
    with writing(path):
        if (
            sum(np.asarray(x).nbytes for x in contents.values()) + _RESERVE * weights
            > shutil.disk_usage(folder.path).free
        ):
            raise OSError(errno.ENOSPC, "the disk has too little room")
        with replacing(path) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **contents)
        for other in set(earlier) - {path}:
            other.unlink()


def drop_contents(folder: RunFolder) -> None:
    """Deletes the saved replay buffer."""
    for path in contents_files(folder):
        path.unlink(missing_ok=True)


def read_contents(folder: RunFolder, refill: Callable[[Mapping[str, np.ndarray]], None]) -> None:
    """Passes the saved replay buffer, if any, to `refill`. One that fails its checksum is set aside, with a warning."""
    for path in contents_files(folder)[-1:]:
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as contents:
                refill(contents)
        except UserError as error:
            raise UserError(
                f"the saved replay buffer does not fit: {error}; delete {path} to go on without it"
            ) from None
        except (MemoryError, PermissionError):
            raise
        except Exception as error:  # Each kind of damage raises a different exception.
            path.replace(path.with_name(f"damaged.{_CONTENTS}"))
            _log.warning("%s is damaged, so a new replay buffer is filled: %s", path, one_line(error))


def contents_files(folder: RunFolder) -> list[Path]:
    """Returns the saved replay buffers, oldest first. Only a kill leaves more than one."""
    return sorted(filter(is_contents, folder.checkpoints.glob("ckpt-*")), key=lambda path: (len(path.name), path.name))


def is_contents(path: Path) -> bool:
    """Returns whether `path` is named like a saved replay buffer."""
    return bool(re.fullmatch(rf"ckpt-\d+\.{_CONTENTS}", path.name))


def _path(folder: RunFolder, steps: int, kind: str) -> Path:
    return folder.checkpoints / f"ckpt-{steps}.{kind}"
