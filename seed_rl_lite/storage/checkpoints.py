"""Writes and reads checkpoints. Each is a TensorFlow checkpoint `ckpt-<steps>` of named arrays and one JSON record."""

import dataclasses
import json
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from seed_rl_lite.console import say
from seed_rl_lite.errors import TrainingError, UserError, require
from seed_rl_lite.storage import choice, migrations, sidecar_files
from seed_rl_lite.storage.files import replacing, scratch, sync, user_path, writing
from seed_rl_lite.storage.folder import FORMAT_VERSION, check_format, checkpoint_steps

_log = logging.getLogger(__name__)
_NEWEST, _MOST = 3, 8  # A run keeps its newest checkpoints, and older ones at widening intervals up to this total.
_VERSION_KEY = "format_version/.ATTRIBUTES/VARIABLE_VALUE"  # Every release reads the version from this key.
_RECORD_KEY = "run:record"
_EXPORTS = ("best_model", "last_model", "saved_model")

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
        opponents: The variables of the policies in the pool of `--past_opponents`, by the step count of each.
    """

    record: dict[str, Any]
    variables: Arrays
    best: Arrays
    feed: Arrays
    version: int = FORMAT_VERSION
    opponents: Mapping[int, Arrays] = dataclasses.field(default_factory=dict)

    @property
    def teams(self) -> list[str]:
        """The names of a game's teams. It is empty for any other run."""
        return list(self.record.get("teams", ()))

    def of_team(self, name: str) -> "Checkpoint":
        """Returns one team's part, in the form of the checkpoint of a run that has only that team."""
        if not self.teams:
            return self
        prefix, own = team_prefix(name, self.teams), self.record["teams"][name]

        def part(arrays: Arrays) -> Arrays:
            return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}

        record, opponents = self.record | own | {"teams": {name: own}}, {k: part(x) for k, x in self.opponents.items()}
        return Checkpoint(record, part(self.variables), part(self.best), part(self.feed), self.version, opponents)

    def collapse(self) -> str:
        """Returns how the last policy is clearly worse than the best, or "" if the last is the default."""
        return choice.collapse(self.record) if self.best else ""

    def has_other_best(self) -> bool:
        """Returns whether the best policy is another than the last."""
        return bool(self.best) and not self.record["last_is_best"]


def team_prefix(name: str, teams: Collection[str]) -> str:
    """Returns what the names of a team's arrays begin with. A run's only team needs nothing."""
    return f"teams/{name}/" if len(teams) > 1 else ""


def save(directory: Path, checkpoint: Checkpoint) -> None:
    """Writes a checkpoint, and then thins out the older ones. If writing fails, earlier ones are untouched."""
    tensors: dict[str, Any] = checkpoint.variables | {f"best:{key}": x for key, x in checkpoint.best.items()}
    tensors |= {f"opponent:{steps}:{key}": x for steps, own in checkpoint.opponents.items() for key, x in own.items()}
    if not all(np.isfinite(array).all() for array in tensors.values()):
        raise TrainingError("the weights are no longer finite, so they were not saved: lower --learning_rate")
    tensors |= {f"feed:{key}": array for key, array in checkpoint.feed.items()}
    tensors |= {_VERSION_KEY: FORMAT_VERSION, _RECORD_KEY: json.dumps(checkpoint.record)}
    name = f"ckpt-{checkpoint.record['steps']}"
    with writing(directory / name, tf.errors.OpError), scratch(directory / "ckpt") as draft:
        with tf.device("CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=str(draft / name),
                tensor_names=list(tensors),
                shape_and_slices=[""] * len(tensors),
                tensors=[tf.constant(value) for value in tensors.values()],
            )
        for file in (files := sorted(draft.glob(f"{name}.*"))):
            sync(file)
        for file in files:  # The index, which makes a checkpoint visible, goes last.
            file.replace(directory / file.name)
        sync(directory)
        with replacing(directory / "checkpoint") as pointer:  # What tf.train.latest_checkpoint reads.
            pointer.write_text(f'model_checkpoint_path: "{name}"\n')
        kept = {f"ckpt-{steps}" for steps in thinned(checkpoint_steps(directory))}
        for file in sorted(directory.glob("ckpt-[0-9]*.*"), reverse=True):
            if file.name.partition(".")[0] not in kept and not sidecar_files.is_contents(file):
                file.unlink()


def thinned(steps: Sequence[int]) -> list[int]:
    """Returns which checkpoints to keep, given their steps, newest first.

    It drops the one that leaves the smallest gap for its age, so that the intervals widen towards the run's start.
    """
    kept = [*steps, 0]
    while len(kept) > _MOST + 1:
        del kept[min(range(_NEWEST, len(kept) - 1), key=lambda i: (kept[i - 1] - kept[i + 1]) / (kept[0] - kept[i]))]
    return kept[:-1]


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
                    if not sidecar_files.is_contents(file):
                        file.replace(file.with_name(f"damaged-{file.name}"))
            return checkpoint
        damaged.append(prefix)
    require(not damaged, f"every checkpoint in {directory} is damaged: restore one, or start in another --logdir")
    return None


def find(name: str) -> tuple[Checkpoint, bool]:
    """Returns the checkpoint that `--init_checkpoint` names, and whether its best policy is meant instead of its last.

    The name is that of a run folder, of its checkpoints folder or one of its exports, or of a ckpt-N.
    """
    path, checkpoint = user_path(name), None
    if path.parent.name in _EXPORTS and path.is_dir():  # The export of one team.
        checkpoint, best = find(str(path.parent))
        require(path.name in checkpoint.teams, f"--init_checkpoint={name} is no team of that run: give its folder")
        return checkpoint.of_team(path.name), best
    if path.name in _EXPORTS:
        checkpoint = newest(path.parent / "checkpoints")
    elif path.is_dir():
        checkpoint = newest(path / "checkpoints") or newest(path)
    elif checkpoint := _read(path.with_name(re.sub(r"\.(index|data-.*)$", "", path.name))):
        return checkpoint, False
    if checkpoint is None:
        raise UserError(f"--init_checkpoint={name} is not a readable checkpoint: give a run folder or its ckpt-N")
    if path.name in ("best_model", "last_model"):
        return checkpoint, path.name == "best_model" and checkpoint.has_other_best()
    if collapse := checkpoint.collapse():
        say(f"Taking the best policy. The last, in {name}/last_model, is passed over because {collapse}.")
    return checkpoint, bool(collapse)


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
        record = migrations.record(json.loads(tensors.pop(_RECORD_KEY)), version, prefix)
    except UserError:
        raise
    except (tf.errors.OpError, ValueError, LookupError, RuntimeError):  # Damage can cause any of these.
        return None
    best, feed = (
        {key.removeprefix(kind): np.asarray(tensors.pop(key)) for key in list(tensors) if key.startswith(kind)}
        for kind in ("best:", "feed:")
    )
    opponents: dict[int, Arrays] = {}
    for key in [key for key in tensors if key.startswith("opponent:")]:
        _, steps, name = key.split(":", 2)
        opponents.setdefault(int(steps), {})[name] = np.asarray(tensors.pop(key))
    return Checkpoint(record, arrays_of(tensors), best, feed, version, dict(sorted(opponents.items())))
