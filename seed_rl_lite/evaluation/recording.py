"""Records a policy's episodes as a Minari dataset."""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.dataset_env import minari_spec, own_metadata
from seed_rl_lite.envs.groups.group import EnvGroup
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import MASK_KEY, nest
from seed_rl_lite.errors import import_extra, require
from seed_rl_lite.evaluation.dataset_writer import DatasetWriter
from seed_rl_lite.evaluation.playing import Play, PlayConfig, Played, Purpose
from seed_rl_lite.storage.files import sync, writing

_ROOT = "MINARI_DATASETS_PATH"
_ID = r"(?:[-\w][-\w]+/|(?:[-\w]+/){2,})?[-\w]+-v\d+"
_DRAFT = ".recording-"  # Minari ignores hidden folders.
_BYTES_IN_MEMORY = 2**20  # An unfinished episode that is larger than this moves to a file.


def new_dataset_path(name: str) -> Path:
    """Returns the path of a new dataset, or raises a `UserError` if its id is invalid or already in use.

    It also removes the drafts that killed commands left.
    """
    minari = import_extra("minari", "record", "datasets")
    require(bool(re.fullmatch(_ID, name)), f"--dataset must be an id such as cartpole/expert-v0, not {name!r}")
    require("data" not in name.split("/"), "--dataset cannot have `data` as a namespace: Minari reserves that name")
    root, path = minari.storage.get_dataset_path(), minari.storage.get_dataset_path(name)
    with _locked(root):
        for draft in root.glob(f"{_DRAFT}*"):
            with contextlib.suppress(OSError), _locked(draft, fcntl.LOCK_NB):
                shutil.rmtree(draft)
    require(not path.exists(), f"the dataset {name} exists already: choose another id, or `minari delete {name}`")
    return path


def record(play: Play, source: EnvSource, config: PlayConfig, name: str, share_arguments: bool = False) -> Played:
    """Plays episodes and stores them as the dataset `name`, which appears only once it is complete.

    The values of the environment's and its wrappers' arguments are stored only if `share_arguments` is true.
    """
    import minari
    import minari.namespace

    root, path = minari.storage.get_dataset_path(), new_dataset_path(name)
    with contextlib.ExitStack() as stack:
        with writing(path):
            with _locked(root):  # So that no other command finds the draft before it is locked.
                draft = Path(tempfile.mkdtemp(dir=root, prefix=_DRAFT))
                stack.enter_context(_locked(draft))
                stack.callback(shutil.rmtree, draft, ignore_errors=True)
            with _datasets_in(str(draft)):
                storage = _empty_dataset(name, source, config, share_arguments).storage
            storage.update_metadata(own_metadata(source, share_arguments))
            writer = stack.enter_context(contextlib.closing(DatasetWriter(storage.data_path)))
        recorder = stack.enter_context(contextlib.closing(_Recorder(source, writer, draft, path)))
        played = play(source, config, on_step=recorder, purpose=Purpose.RECORDING)
        with writing(path):
            writer.finish()
            for file in (draft / name).rglob("*"):
                sync(file)
            new_dataset_path(name)  # Another command may have taken the id.
            with _locked(root):
                namespace = name.rpartition("/")[0]
                if namespace and namespace not in minari.namespace.list_local_namespaces():
                    minari.namespace.create_namespace(namespace)
                (draft / name).rename(path)
    return played


class _Recorder:
    """Collects the current episode of each environment in an unnamed file, and passes it on when it ends."""

    def __init__(self, source: EnvSource, writer: DatasetWriter, draft: Path, path: Path) -> None:
        self._writer, self._draft, self._path = writer, str(draft), path
        self._observed = len(source.spaces.observation_leaves)
        self._own_spaces = _with_text_keys(source.spaces.observation), _with_text_keys(source.spaces.action)
        self._has_mask = source.spaces.mask_input is not None
        self._episodes: dict[int, IO[bytes]] = {}

    def __call__(self, group: EnvGroup, wanted: np.ndarray) -> None:
        steps = group.steps
        arrays = [*steps.observation, *steps.action, steps.reward, steps.terminated]
        with writing(self._path):
            for row in np.flatnonzero(wanted).tolist():
                if row not in self._episodes:
                    if steps.done[row]:
                        continue
                    self._episodes[row] = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=self._draft)  # noqa: SIM115
                self._episodes[row].write(b"".join(array[row].tobytes() for array in arrays))
                if steps.done[row]:
                    self._episodes[row].seek(0)
                    dtype = np.dtype([("", array.dtype, array.shape[1:]) for array in arrays])
                    rows = np.frombuffer(self._episodes[row].read(), dtype)
                    self._episodes.pop(row).close()
                    self._writer.add(self._buffer(rows))

    def close(self) -> None:
        for file in self._episodes.values():
            with contextlib.suppress(OSError):  # Closing writes what is buffered.
                file.close()

    def _buffer(self, rows: np.ndarray) -> Any:
        """Converts an episode to Minari's form. Each row holds an observation and the action that led to it."""
        from minari.data_collector import EpisodeBuffer

        *leaves, rewards, terminations = (rows[name].copy() for name in rows.dtype.names or ())
        observations, actions = leaves[: self._observed], [leaf[1:] for leaf in leaves[self._observed :]]
        is_last = np.arange(len(rows)) == len(rows) - 1
        return EpisodeBuffer(
            observations=nest(self._own_spaces[0], observations),
            actions=nest(self._own_spaces[1], actions),
            rewards=rewards[1:],
            terminations=terminations[1:],
            truncations=(is_last & ~terminations)[1:],
            infos={MASK_KEY: observations[-1]} if self._has_mask else None,
        )


def _empty_dataset(name: str, source: EnvSource, config: PlayConfig, share_arguments: bool) -> Any:
    """Creates the dataset. It uses Arrow instead of HDF5 if HDF5 would read a key of the spaces as a path."""
    import minari

    spaces = source.spaces
    keys = [str(key) for leaf in spaces.observation_leaves + spaces.action_leaves for key in leaf.path]
    with warnings.catch_warnings(action="ignore"):  # Minari warns about each optional field that is left out.
        return minari.create_dataset_from_buffers(
            name,
            [],
            env=minari_spec(source, share_arguments),
            observation_space=_with_text_keys(spaces.observation),
            action_space=_with_text_keys(spaces.action),
            algorithm_name="seed-rl-lite",
            description=f"A policy {'sampling' if config.sample else 'acting greedily'} in {source.name}.",
            data_format="arrow" if any("/" in key or key in ("", ".") for key in keys) else "hdf5",
            jpeg_encoding=False,
        )


def _with_text_keys(space: gym.Space) -> gym.Space:
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(str(key), _with_text_keys(child)) for key, child in space.spaces.items()])
    return gym.spaces.Tuple(map(_with_text_keys, space.spaces)) if isinstance(space, gym.spaces.Tuple) else space


@contextlib.contextmanager
def _datasets_in(folder: str) -> Iterator[None]:
    """Points Minari at `folder` for the duration of the block."""
    earlier, os.environ[_ROOT] = os.environ.get(_ROOT), folder
    try:
        yield
    finally:
        del os.environ[_ROOT]
        os.environ.update({} if earlier is None else {_ROOT: earlier})


@contextlib.contextmanager
def _locked(folder: Path, options: int = 0) -> Iterator[None]:
    """Holds a lock on `folder`, which ends with the process. With `LOCK_NB`, it raises `OSError` if it cannot."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(*() if options else (OSError,)):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX | options)
        yield
    finally:
        os.close(descriptor)
