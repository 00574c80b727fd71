"""TensorFlow checkpoints, `ckpt-<steps>`: three numbered lists of variables and one JSON record."""

import dataclasses
import json
import logging
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from seed_rl_lite.errors import TrainingError, UserError
from seed_rl_lite.runs.folder import FORMAT_VERSION, check_format, checkpoint_steps, replacing, sync, user_path
from seed_rl_lite.settings import require

_log = logging.getLogger(__name__)
_KEPT = 3
_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    record: dict[str, Any]  # Settings, spaces and counters.
    policy: list[np.ndarray]
    training: list[np.ndarray]
    best: list[np.ndarray]  # The policy at its best; empty before there is one.


def save(directory: Path, checkpoint: Checkpoint) -> None:
    """Adds a checkpoint, and only then removes old ones. If it fails, the earlier ones are untouched."""
    lists = {name: getattr(checkpoint, name) for name in ("policy", "training", "best")}
    if not all(np.isfinite(array).all() for arrays in lists.values() for array in arrays):
        raise TrainingError("the weights are no longer finite, so they were not saved: lower --learning_rate")
    name, draft = f"ckpt-{checkpoint.record['steps']}", directory / ".draft"
    try:
        with tf.device("CPU:0"):
            tf.train.Checkpoint(
                format_version=tf.Variable(FORMAT_VERSION),
                record=tf.Variable(json.dumps(checkpoint.record)),
                **{key: [tf.Variable(array) for array in arrays] for key, arrays in lists.items()},
            ).write(str(draft / name))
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
    """The newest checkpoint that is whole, or None if there is none at all."""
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
    """What `--init_checkpoint` names: a run folder, its checkpoints folder, or one checkpoint."""
    path = user_path(name)
    if path.is_dir():
        checkpoint = newest(path / "checkpoints") or newest(path)
    else:
        checkpoint = _read(path.with_name(re.sub(r"\.(index|data-.*)$", "", path.name)))
    if checkpoint is None:
        raise UserError(f"--init_checkpoint={name} is no readable checkpoint: give a run folder or a ckpt-N in it")
    return checkpoint


def arrays_of(variables: Iterable[Any]) -> list[np.ndarray]:
    return [np.asarray(variable.numpy() if hasattr(variable, "numpy") else variable) for variable in variables]


def assign(variables: Sequence[keras.Variable | tf.Variable], arrays: Sequence[np.ndarray]) -> None:
    require(
        [tuple(variable.shape) for variable in variables] == [array.shape for array in arrays],
        "the checkpoint's weights have other shapes than this network's: use the encoder that it was trained with",
    )
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)


def _prefixes(directory: Path) -> list[Path]:
    return [directory / f"ckpt-{steps}" for steps in checkpoint_steps(directory)]


def _read(prefix: Path) -> Checkpoint | None:
    """Reads every tensor, which verifies its checksum. None means damaged."""
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        version = int(reader.get_tensor("format_version" + _SUFFIX))
        check_format(version, prefix)
        keys = reader.get_variable_to_shape_map()
        lists = {
            name: [
                np.asarray(reader.get_tensor(f"{name}/{index}{_SUFFIX}"))
                for index in range(sum(key.startswith(f"{name}/") for key in keys))
            ]
            for name in ("policy", "training", "best")
        }
        return Checkpoint(json.loads(reader.get_tensor("record" + _SUFFIX)), **lists)
    except UserError:
        raise
    except (
        tf.errors.OpError,
        ValueError,
        IndexError,
        RuntimeError,
    ):  # The reader raises each for some damage.
        return None
