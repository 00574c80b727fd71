"""Records a policy's episodes as a Minari dataset."""

import contextlib
import dataclasses
import json
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.datasets import OWN_KEY
from seed_rl_lite.envs.groups.group import EnvGroup
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import MASK_KEY, nest
from seed_rl_lite.errors import import_extra, require
from seed_rl_lite.evaluation.playing import PlayConfig, Played, Purpose, play
from seed_rl_lite.export.loaded_policy import LoadedPolicy
from seed_rl_lite.storage.files import sync

_ROOT = "MINARI_DATASETS_PATH"
_ID = r"(?:[-\w][-\w]+/|(?:[-\w]+/){2,})?[-\w]+-v\d+"


def new_dataset_path(name: str) -> Path:
    """Returns the path of a new dataset, or raises a `UserError` if its id is invalid or already in use."""
    minari = import_extra("minari", "record", "datasets")
    require(bool(re.fullmatch(_ID, name)), f"--dataset must be an id such as cartpole/expert-v0, not {name!r}")
    require("data" not in name.split("/"), "--dataset cannot have `data` as a namespace: Minari reserves that name")
    path = minari.storage.get_dataset_path(name)
    require(not path.exists(), f"the dataset {name} exists already: choose another id, or `minari delete {name}`")
    return path


def record(policy: LoadedPolicy, source: EnvSource, config: PlayConfig, name: str) -> Played:
    """Plays episodes and stores them as the dataset `name`, which appears only once it is complete."""
    import minari
    import minari.namespace

    root = minari.storage.get_dataset_path()
    with tempfile.TemporaryDirectory(dir=root, prefix=".recording-") as draft:  # Minari ignores hidden folders.
        with _datasets_in(draft):
            dataset = _empty_dataset(name, source, config)
        dataset.storage.update_metadata({OWN_KEY: json.dumps(source.settings)})
        played = play(policy, source, config, on_step=_Recorder(source, dataset), purpose=Purpose.RECORDING)
        for file in Path(draft, name).rglob("*"):
            sync(file)
        if (namespace := name.rpartition("/")[0]) and namespace not in minari.namespace.list_local_namespaces():
            minari.namespace.create_namespace(namespace)
        Path(draft, name).rename(new_dataset_path(name))
    return played


class _Recorder:
    """Collects the current episode of each environment, and writes it to the dataset when it ends."""

    def __init__(self, source: EnvSource, dataset: Any) -> None:
        self._dataset, self._observed = dataset, len(source.spaces.observation_leaves)
        self._own_spaces = _with_text_keys(source.spaces.observation), _with_text_keys(source.spaces.action)
        self._has_mask = source.spaces.mask_input is not None
        self._episodes: dict[int, list[list[np.ndarray]]] = {}

    def __call__(self, group: EnvGroup, wanted: np.ndarray) -> None:
        steps, ended = group.steps, []
        arrays = [*steps.observation, *steps.action, steps.reward, steps.terminated]
        for row in np.flatnonzero(wanted).tolist():
            if row in self._episodes or not steps.done[row]:
                self._episodes.setdefault(row, []).append([array[row].copy() for array in arrays])
                ended += [self._buffer(self._episodes.pop(row))] if steps.done[row] else []
        if ended:
            self._dataset.update_dataset_from_buffer(ended)

    def _buffer(self, rows: list[list[np.ndarray]]) -> Any:
        """Converts an episode to Minari's form. Each row holds an observation and the action that led to it."""
        from minari.data_collector import EpisodeBuffer

        *leaves, rewards, terminations = map(np.stack, zip(*rows, strict=True))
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


def _empty_dataset(name: str, source: EnvSource, config: PlayConfig) -> Any:
    """Creates the dataset. It uses Arrow instead of HDF5 if HDF5 would read a key of the spaces as a path."""
    import minari

    spaces = source.spaces
    keys = [str(key) for leaf in spaces.observation_leaves + spaces.action_leaves for key in leaf.path]
    with warnings.catch_warnings(action="ignore"):  # Minari warns about each optional field that is left out.
        return minari.create_dataset_from_buffers(
            name,
            [],
            env=_spec(source),
            observation_space=_with_text_keys(spaces.observation),
            action_space=_with_text_keys(spaces.action),
            algorithm_name="seed-rl-lite",
            description=f"A policy {'sampling' if config.sample else 'acting greedily'} in {source.name}.",
            data_format="arrow" if any("/" in key or key in ("", ".") for key in keys) else "hdf5",
            jpeg_encoding=False,
        )


def _spec(source: EnvSource) -> gym.envs.registration.EnvSpec | None:
    """Returns the environment's spec, if Minari can store it and it recreates the environment being played."""
    with contextlib.suppress(Exception), contextlib.closing(source.make()) as env:
        spec = dataclasses.replace(env.spec, vector_entry_point=None)
        if callable(made_by := spec.entry_point):
            spec.entry_point = f"{made_by.__module__}:{made_by.__qualname__}"
        spec = gym.envs.registration.EnvSpec.from_json(spec.to_json())
        with contextlib.closing(gym.make(spec)) as again:
            same = (again.observation_space, again.action_space) == (source.spaces.observation, source.spaces.action)
        return spec if same and source.repeats == 1 else None
    return None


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
