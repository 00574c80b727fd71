"""Writes and reads the files beside a checkpoint: the `call_envs` calls so far, and the replay buffer's contents.

Each is written before its checkpoint appears, and shares the checkpoint's prefix so that it is removed with it.
"""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from seed_rl_lite.envs.calls import EnvCall
from seed_rl_lite.errors import UserError, one_line
from seed_rl_lite.storage.files import replacing
from seed_rl_lite.storage.folder import RunFolder

_log = logging.getLogger(__name__)
_CALLS, _CONTENTS = "calls.json", "replay.npz"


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
        return [EnvCall(*call) for call in json.loads(path.read_text())] if path.exists() else []
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged: delete it to resume without the earlier call_envs") from None


def write_contents(folder: RunFolder, steps: int, contents: Mapping[str, np.ndarray]) -> None:
    """Stores the feed's contents, if it has any, beside the checkpoint at `steps`."""
    if contents:
        with replacing(_path(folder, steps, _CONTENTS)) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **contents)


def drop_contents(folder: RunFolder) -> None:
    """Deletes the saved replay buffer, for a run that will not be resumed."""
    drop_other_contents(folder, -1)


def drop_other_contents(folder: RunFolder, steps: int) -> None:
    """Deletes the replay buffers saved with other checkpoints, and any temporary ones that a killed run left."""
    for path in folder.checkpoints.glob(f"*ckpt-*.{_CONTENTS}*"):
        if path != _path(folder, steps, _CONTENTS):
            path.unlink()


def read_contents(folder: RunFolder, steps: int, refill: Callable[[Mapping[str, np.ndarray]], None]) -> None:
    """Passes the saved replay buffer, if any, to `refill`. One that is unusable or fails its checksum only warns."""
    path = _path(folder, steps, _CONTENTS)
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as contents:
            refill(contents)
    except FileNotFoundError:
        pass
    except UserError as error:
        _log.warning("the saved replay buffer is not used, and a new one is filled: %s", error)
    except Exception as error:  # Each kind of damage raises a different exception.
        _log.warning("%s is damaged, so a new replay buffer is filled: %s", path, one_line(error))


def _path(folder: RunFolder, steps: int, kind: str) -> Path:
    return folder.checkpoints / f"ckpt-{steps}.{kind}"
