"""Reads local Minari datasets: their spaces, their environments, and their episodes, which it validates."""

import contextlib
import dataclasses
import functools
import json
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.source import EnvFactory, EnvSource, make_source, no_env
from seed_rl_lite.envs.spaces import MASK_KEY, Leaf, Spaces, selected
from seed_rl_lite.errors import UserError, import_extra, one_line, require

_log = logging.getLogger(__name__)
OWN_KEY = "seed_rl_lite"  # Under this key of a dataset's metadata, `record` saves the environment's settings as JSON.
_ROUNDING = 1e-3  # An action that exceeds its bounds by more than this fraction of their width causes a warning.


class Episode(NamedTuple):
    """One episode of T steps from a dataset."""

    observation: list[np.ndarray]  # [T + 1, ...] for each leaf
    action: list[np.ndarray]  # [T, ...] for each leaf
    reward: np.ndarray  # [T]
    terminated: bool  # If this is false, the episode was truncated.


class Dataset:
    """A local Minari dataset.

    Attributes:
        name: The dataset's Minari id.
        steps: The total number of steps. `len(dataset)` is the number of episodes.
        spaces: The dataset's spaces, with the observation restricted to `observation_keys` if any were given.
    """

    def __init__(self, name: str, observation_keys: Sequence[str] = ()) -> None:
        minari, self.name, self._has_warned = import_extra("minari", "--dataset", "datasets"), name, False
        if not (minari.storage.get_dataset_path(name) / "data").is_dir():
            with warnings.catch_warnings(action="ignore"):
                local = ", ".join(minari.list_local_datasets()) or "none"
            raise UserError(f"there is no local dataset {name} (there are: {local}): run `minari download {name}`")
        with self._readable("its description"):
            self._minari = minari.load_dataset(name)
            self.steps = int(self._minari.total_steps)
        require(len(self._minari) > 0 and self.steps > 0, f"the dataset {name} is empty: it has no steps")
        self.spaces = Spaces(selected(self._minari.observation_space, observation_keys), self._minari.action_space)

    def __len__(self) -> int:
        return len(self._minari)

    def check_fits(self, spaces: Spaces, owner: str) -> None:
        """Raises `UserError` unless the dataset's spaces match `spaces`, which the message attributes to `owner`.

        The order of keys and the dtypes may differ, because Minari preserves neither.
        """
        for role, leaves in (("observation", "own_leaves"), ("action", "action_leaves")):
            ours, theirs = ({_path(leaf): leaf for leaf in getattr(side, leaves)} for side in (self.spaces, spaces))
            for path in {**theirs, **ours}:
                if path not in ours or path not in theirs or not _alike(ours[path], theirs[path], role):
                    own, other = (_shown(side[path].space) if path in side else "none" for side in (ours, theirs))
                    name = {**theirs, **ours}[path].name(role)
                    raise UserError(f"as its {name}, the dataset {self.name} has {own}, but {owner} has {other}")

    def episode(self, index: int, spaces: Spaces) -> Episode:
        """Returns a validated episode with the leaf order and dtypes of `spaces`, which must pass `check_fits`."""
        with self._readable(f"episode {index}"):
            data = self._minari[index]
            observation = [_picked(leaf, data.observations) for leaf in spaces.own_leaves]
            if spaces.mask_input:  # Without stored masks, every action counts as allowed.
                everything = np.ones((len(data.rewards) + 1, spaces.mask_input.size), np.int8)
                observation.append(np.asarray((data.infos or {}).get(MASK_KEY, everything)))
            action = [_picked(leaf, data.actions) for leaf in spaces.action_leaves]
            reward, ends = np.asarray(data.rewards).reshape(-1), np.asarray(data.terminations).reshape(-1)
        where, length = f"episode {index} of the dataset {self.name}", len(reward)
        for rows, role, count in ((observation, "observation", length + 1), (action, "action", length)):
            for i, leaf in enumerate(getattr(spaces, f"{role}_leaves")):
                rows[i] = _checked(rows[i], leaf.space, count, f"{where} has", leaf.name(role))
        reward = _checked(reward, gym.spaces.Box(-np.inf, np.inf, ()), length, f"{where} has", "reward")
        require(_is_allowed(observation, action, spaces), f"{where} takes an action that its {MASK_KEY} forbids")
        self._warn_if_out_of_bounds(action, spaces, where)
        return Episode(observation, action, reward, bool(ends[-1:].any()))

    def has_masks(self) -> bool:
        """Returns whether the dataset stores an action mask in its `infos`."""
        return MASK_KEY in (self.examples(1)[0].infos or {})

    def examples(self, count: int) -> list[Any]:
        """Returns up to `count` of the first episodes, in Minari's own format."""
        with self._readable("its first episodes"):
            return [self._minari[index] for index in range(min(count, len(self)))]

    def environment(self, config: RuntimeConfig) -> EnvSource | None:
        """Returns the environment that the dataset names, or None. Arguments in `config` override the stored ones."""
        metadata = self._minari.storage.metadata
        own = json.loads(metadata.get(OWN_KEY, "{}"))
        if own.get("env_name"):
            own["env_kwargs"] |= config.env_kwargs
            own |= {name: x for name in ("observation_keys", "env_wrappers") if (x := getattr(config, name))}
            own |= {"env_mode": config.env_mode} if config.env_mode == "as_given" else {}
            return make_source(RuntimeConfig(**own, info_keys=config.info_keys))
        spec = self._minari.env_spec
        if spec is None:
            return None
        make = functools.partial(self._minari.recover_environment, eval_env=True)
        with warnings.catch_warnings(action="ignore"):
            return dataclasses.replace(make_source(config, make), name=spec.id, factory="")

    def _warn_if_out_of_bounds(self, action: list[np.ndarray], spaces: Spaces, where: str) -> None:
        for leaf, rows in zip(spaces.action_leaves, action, strict=True):
            if isinstance(leaf.space, gym.spaces.Box) and not self._has_warned:
                low, high = leaf.space.low.astype(float), leaf.space.high.astype(float)
                slack = _ROUNDING * np.where(np.isfinite(high - low), high - low, 1)
                if ((rows < low - slack) | (rows > high + slack)).any():
                    self._has_warned = True
                    _log.warning("%s has an %s beyond its bounds; such actions are clipped", where, leaf.name("action"))

    @contextlib.contextmanager
    def _readable(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each kind of damage raises a different exception type.
            raise UserError(
                f"the dataset {self.name} is damaged: reading {part} failed with {one_line(error)}"
            ) from None


def open_datasets(names: Sequence[str], config: RuntimeConfig) -> list[Dataset]:
    """Opens the datasets that `--dataset` names, with the config's `observation_keys`."""
    require(len(set(names)) == len(names), "--dataset names one dataset twice")
    return [Dataset(name, config.observation_keys) for name in names]


def source_of(names: Sequence[str], config: RuntimeConfig, factory: EnvFactory | None = None) -> EnvSource:
    """Returns a source with the datasets' common spaces and, if possible, an environment.

    The environment is the one that `factory` or `--env_name` gives, or else the one that the first dataset names.
    """
    require(bool(names), f"{config.agent} learns from a dataset: pass --dataset, with an id from `minari list local`")
    first, *others = open_datasets(names, config)
    for other in others:
        other.check_fits(first.spaces, f"the dataset {first.name}")
    if config.env_name or factory is not None:
        source = make_source(config, factory)
        first.check_fits(source.spaces, source.name)
        return source
    try:
        if named := first.environment(config):
            first.check_fits(named.spaces, named.name)
            return named
    except UserError as error:
        require(not config.env_kwargs, str(error))
        _log.warning("the environment that the dataset %s names cannot be used: %s", first.name, error)
    return EnvSource(f"the dataset {first.name}", first.spaces, 1, no_env)


def _path(leaf: Leaf) -> tuple[str, ...]:
    return tuple(map(str, leaf.path))


def _picked(leaf: Leaf, nested: Any) -> np.ndarray:
    for key in leaf.path:
        nested = nested[str(key) if isinstance(nested, Mapping) else key]
    return np.asarray(nested)


def _alike(first: Leaf, second: Leaf, role: str) -> bool:
    a, b = first.space, second.space
    if type(a) is not type(b) or a.shape != b.shape:
        return False
    if first.choices is not None:
        return np.array_equal(first.choices, second.choices) and np.array_equal(a.start, b.start)  # type: ignore[arg-type]
    if not isinstance(a, gym.spaces.Box):
        return True
    if role == "observation":  # Integer pixels in 0 to 255 cannot replace float pixels in 0 to 1.
        return (a.dtype.kind == "f") == (b.dtype.kind == "f")
    return np.allclose(a.low, b.low) and np.allclose(a.high, b.high)


def _shown(space: gym.Space) -> str:
    return " ".join(str(space).split())[:200]


def _checked(rows: np.ndarray, space: Any, count: int, has: str, name: str) -> np.ndarray:
    """Returns `rows` as [count, ...] in the space's dtype, or raises `UserError` if they do not fit the space."""
    shape = (count, *space.shape)
    fits = rows.dtype.kind in "biuf" and rows.squeeze().shape == tuple(n for n in shape if n != 1)
    require(fits, f"{has} {name}s of {rows.dtype} and shape {rows.shape}, but its space and length require {shape}")
    rows = rows.reshape(shape)
    with np.errstate(all="ignore"):
        typed = rows.astype(space.dtype, copy=False)
        good = np.isfinite(rows.astype(np.float32)) & np.isfinite(typed) if rows.dtype.kind == "f" else np.True_
    require(bool(good.all()), f"{has} a NaN or infinite {name}, at step {_first_false(good)}")
    good = np.True_ if typed.dtype.kind == "f" or typed is rows else typed == rows
    if (choices := Leaf((), space).choices) is not None:
        good = good & (rows >= space.start) & (rows < space.start + choices.reshape(space.shape))
    require(bool(good.all()), f"{has} an {name} outside its space {_shown(space)}, at step {_first_false(good)}")
    return typed


def _first_false(good: Any) -> int:
    return int(np.unravel_index(np.argmin(good), np.shape(good) or (1,))[0])


def _is_allowed(observation: list[np.ndarray], action: list[np.ndarray], spaces: Spaces) -> bool:
    """Returns whether the action mask, if there is one, allows every action of an episode."""
    steps = len(action[0])
    if not spaces.mask_leaves or not steps:
        return True
    mask = np.concatenate([observation[i][:-1].reshape(steps, -1) for i in spaces.mask_leaves], 1)
    return bool(spaces.allows(mask if spaces.mask_entries is None else mask[:, spaces.mask_entries], action).all())
