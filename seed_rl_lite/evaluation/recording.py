"""Records a policy's episodes as a Minari dataset."""

import contextlib
import tempfile
from typing import IO, Any

import gymnasium as gym
import numpy as np

from seed_rl_lite.envs.dataset_env import minari_spec, own_metadata
from seed_rl_lite.envs.groups.group import EnvGroup
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import MASK_KEY, nest
from seed_rl_lite.evaluation.dataset_draft import DatasetDraft
from seed_rl_lite.evaluation.dataset_draft import new_dataset_path as new_dataset_path
from seed_rl_lite.evaluation.playing import Play, PlayConfig, Played, Purpose
from seed_rl_lite.storage.files import writing

_BYTES_IN_MEMORY = 2**20  # An unfinished episode that is larger than this moves to a file.


def record(play: Play, source: EnvSource, config: PlayConfig, name: str, share_arguments: bool = False) -> Played:
    """Plays episodes and stores them as the dataset `name`, which appears only once it is complete.

    The values of the environment's and its wrappers' arguments are stored only if `share_arguments` is true.
    """
    with DatasetDraft(name, "record") as draft:
        draft.create(own_metadata(source, share_arguments), **_options(source, config, share_arguments))
        with contextlib.closing(_Recorder(source, draft)) as recorder:
            played = play(source, config, on_step=recorder, purpose=Purpose.RECORDING)
        draft.publish()
    return played


class _Recorder:
    """Collects the current episode of each environment in an unnamed file, and passes it on when it ends."""

    def __init__(self, source: EnvSource, draft: DatasetDraft) -> None:
        self._writer, self._draft, self._path = draft, str(draft.folder), draft.path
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


def _options(source: EnvSource, config: PlayConfig, share_arguments: bool) -> dict[str, Any]:
    """Describes the dataset to Minari. It uses Arrow if HDF5 would read a key of the spaces as a path."""
    spaces = source.spaces
    keys = [str(key) for leaf in spaces.observation_leaves + spaces.action_leaves for key in leaf.path]
    return {
        "env": minari_spec(source, share_arguments),
        "observation_space": _with_text_keys(spaces.observation),
        "action_space": _with_text_keys(spaces.action),
        "description": f"A policy {'sampling' if config.sample else 'acting greedily'} in {source.name}.",
        "data_format": "arrow" if any("/" in key or key in ("", ".") for key in keys) else "hdf5",
    }


def _with_text_keys(space: gym.Space) -> gym.Space:
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict([(str(key), _with_text_keys(child)) for key, child in space.spaces.items()])
    return gym.spaces.Tuple(map(_with_text_keys, space.spaces)) if isinstance(space, gym.spaces.Tuple) else space
