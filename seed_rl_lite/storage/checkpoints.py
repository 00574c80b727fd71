"""Writes and reads checkpoints. Each is a TensorFlow checkpoint `ckpt-<steps>` of named arrays and one JSON record."""

import dataclasses
import json
import logging
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.errors import TrainingError, UserError, require
from seed_rl_lite.storage import migrations
from seed_rl_lite.storage.files import replacing, sync, user_path
from seed_rl_lite.storage.folder import FORMAT_VERSION, check_format, checkpoint_steps

_log = logging.getLogger(__name__)
_KEPT = 3
_VERSION_KEY = "format_version/.ATTRIBUTES/VARIABLE_VALUE"  # Every release reads the version from this key.
_RECORD_KEY = "run:record"

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """The contents of one checkpoint.

    Attributes:
        record: The run's settings, spaces and counters.
        variables: The agent's variables, by path.
        best: The variables of the best policy so far. It is empty until there is one.
        feed: The feed's state.
        version: The format that it was written in. `migrations.variables` renames the arrays of an older format.
    """

    record: dict[str, Any]
    variables: Arrays
    best: Arrays
    feed: Arrays
    version: int = FORMAT_VERSION


def save(directory: Path, checkpoint: Checkpoint) -> None:
    """Writes a checkpoint, and then removes all but the newest few. If writing fails, earlier ones are untouched."""
    tensors: dict[str, Any] = checkpoint.variables | {f"best:{key}": x for key, x in checkpoint.best.items()}
    if not all(np.isfinite(array).all() for array in tensors.values()):
        raise TrainingError("the weights are no longer finite, so they were not saved: lower --learning_rate")
    tensors |= {f"feed:{key}": array for key, array in checkpoint.feed.items()}
    tensors |= {_VERSION_KEY: FORMAT_VERSION, _RECORD_KEY: json.dumps(checkpoint.record)}
    name, draft = f"ckpt-{checkpoint.record['steps']}", directory / ".draft"
    try:
        with tf.device("CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=str(draft / name),
                tensor_names=list(tensors),
                shape_and_slices=[""] * len(tensors),
                tensors=[tf.constant(value) for value in tensors.values()],
            )
        for file in sorted(draft.glob(f"{name}.*")):  # The index, which makes a checkpoint visible, goes last.
            sync(file)
            file.replace(directory / file.name)
        sync(directory)
        with replacing(directory / "checkpoint") as pointer:  # What tf.train.latest_checkpoint reads.
            pointer.write_text(f'model_checkpoint_path: "{name}"\n')
    except (OSError, tf.errors.OpError) as error:
        raise TrainingError(
            f"writing a checkpoint to {directory} failed, and earlier ones are intact: {error}"
        ) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    for prefix in _prefixes(directory)[_KEPT:]:
        for file in sorted(directory.glob(f"{prefix.name}.*"), reverse=True):
            file.unlink()


def newest(directory: Path, set_aside_damaged: bool = False) -> Checkpoint | None:
    """Returns the newest intact checkpoint, or None if the directory has no checkpoint.

    It raises a `UserError` if all are damaged. With `set_aside_damaged`, damaged ones that it skips are renamed.
    """
    damaged: list[Path] = []
    for prefix in _prefixes(directory):
        checkpoint = _read(prefix)
        if checkpoint is not None:
            for bad in damaged:
                _log.warning("checkpoint %s is damaged; falling back to %s", bad, prefix.name)
                for file in directory.glob(f"{bad.name}.*") if set_aside_damaged else ():
                    file.replace(file.with_name(f"damaged-{file.name}"))
            return checkpoint
        damaged.append(prefix)
    require(not damaged, f"every checkpoint in {directory} is damaged: restore one, or start in another --logdir")
    return None


def find(name: str) -> Checkpoint:
    """Returns the checkpoint that `--init_checkpoint` names: a run folder, its checkpoints folder, or a ckpt-N."""
    path = user_path(name)
    if path.is_dir():
        checkpoint = newest(path / "checkpoints") or newest(path)
    else:
        checkpoint = _read(path.with_name(re.sub(r"\.(index|data-.*)$", "", path.name)))
    if checkpoint is None:
        raise UserError(f"--init_checkpoint={name} is not a readable checkpoint: give a run folder or its ckpt-N")
    return checkpoint


def arrays_of(variables: Mapping[str, Any]) -> Arrays:
    """Returns the value of each variable as a NumPy array."""
    return {name: np.asarray(x.numpy() if hasattr(x, "numpy") else x) for name, x in variables.items()}


def _prefixes(directory: Path) -> list[Path]:
    return [directory / f"ckpt-{steps}" for steps in checkpoint_steps(directory)]


def _read(prefix: Path) -> Checkpoint | None:
    """Returns the checkpoint, or None if it is damaged. Reading every tensor verifies its checksum."""
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        version = int(reader.get_tensor(_VERSION_KEY))
        check_format(version, prefix)
        tensors = {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map() if key != _VERSION_KEY}
        tensors = migrations.tensors(tensors, version)
        record = migrations.record(json.loads(tensors.pop(_RECORD_KEY)), version)
    except UserError:
        raise
    except (tf.errors.OpError, ValueError, LookupError, RuntimeError):  # Damage can cause any of these.
        return None
    best, feed = (
        {key.removeprefix(kind): np.asarray(tensors.pop(key)) for key in list(tensors) if key.startswith(kind)}
        for kind in ("best:", "feed:")
    )
    return Checkpoint(record, arrays_of(tensors), best, feed, version)
