"""Reads local Minari datasets: their spaces, their environments, and their episodes, which it validates."""

import contextlib
import copy
import dataclasses
import itertools
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.distributions import NO_BOUND
from seed_rl_lite.envs.columns import FromInfo
from seed_rl_lite.envs.dataset_env import DatasetEnv
from seed_rl_lite.envs.source import EnvFactory, EnvSource, make_source, no_env
from seed_rl_lite.envs.spaces import MASK_KEY, Leaf, MaskInput, Spaces, mask_sizes, nest, selected
from seed_rl_lite.envs.table_columns import COLUMNS_KEY, LOGGED_ACTION, LOGGED_REWARD, Fields
from seed_rl_lite.errors import UserError, import_extra, missing_extra, one_line, require

_log = logging.getLogger(__name__)
_ROUNDING = 1e-3  # A difference of up to this fraction of a Box's width is taken for a rounding error.
_TRIAL_STEPS = 3  # An action's effect may take a few steps to show.


class Episode(NamedTuple):
    """One episode of T steps from a dataset."""

    observation: list[np.ndarray]  # [T + 1, ...] for each leaf
    columns: list[np.ndarray]  # [T + 1, ...] for each column that was asked for
    action: list[np.ndarray]  # [T, ...] for each leaf
    reward: np.ndarray  # [T]
    terminated: np.ndarray  # [T]. If the last entry is false, the episode was truncated.


class Dataset:
    """A local Minari dataset.

    It is read through Minari's storage class, which unlike `load_dataset` accepts a dataset from any version.

    Args:
        name: The dataset's Minari id.
        observation_keys: The keys of the observation to keep. If it is empty, all are kept.
        make_env: A function that makes the run's environment, which is used only if an action exceeds its bounds.

    Attributes:
        name: The dataset's Minari id.
        steps: The total number of steps. `len(dataset)` is the number of episodes.
        spaces: The dataset's spaces, with the observation restricted to `observation_keys`.
        env: The environment that the dataset names.
        columns: For an imported table, the columns of its `observation` and its `action`. Otherwise it is empty.
    """

    def __init__(self, name: str, observation_keys: Sequence[str] = (), make_env: EnvFactory = no_env) -> None:
        minari = import_extra("minari", "--dataset", "datasets")
        from minari.dataset.minari_storage import MinariStorage

        self.name, self._make_env, self._is_clipped, self._other_version = name, make_env, False, ""
        self._read_as: dict[str, tuple[Fields, Fields]] = {}  # For each role, the wanted columns and the stored ones.
        if not ((folder := minari.storage.get_dataset_path(name)) / "data").is_dir():
            local = "others"  # Minari cannot list them if a folder's name is no id.
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError, TypeError):
                local = ", ".join(minari.list_local_datasets()) or "none"
            raise UserError(f"there is no local dataset {name} (there are: {local}): run `minari download {name}`")
        with self._readable("its description"):
            metadata = MinariStorage.read_raw_metadata(folder / "data")
            if metadata["minari_version"] not in minari.supported_dataset_versions:
                self._other_version = f"{metadata['minari_version']}, but {minari.__version__} is installed"
            self.env = DatasetEnv(name, folder, metadata)
            imported = metadata.get("algorithm_name") == "seed-rl-lite" and not observation_keys
            stored = metadata.get(COLUMNS_KEY, {}) if imported else {}
            self.columns = {role: Fields.from_json(columns).to_json() for role, columns in stored.items()}
        self.env.check_opening()
        with self._readable("its description"):
            self._storage = storage = MinariStorage.read(folder / "data")
            self.steps, self._episodes = int(storage.total_steps), int(storage.total_episodes)
        require(self._episodes > 0 and self.steps > 0, f"the dataset {name} is empty: it has no steps")
        self.spaces = Spaces(selected(storage.observation_space, observation_keys), storage.action_space)

    def __len__(self) -> int:
        return self._episodes

    def check_fits(self, spaces: Spaces, owner: str) -> None:
        """Raises `UserError` unless the dataset's spaces match `spaces`, which the message attributes to `owner`.

        The order of keys and the dtypes may differ, and so may the bounds by a rounding error. A table says nothing of
        bounds, so those of an imported dataset need not match.
        """
        for role, leaves in (("observation", "own_leaves"), ("action", "action_leaves")):
            ours, theirs = ({_path(leaf): leaf for leaf in getattr(side, leaves)} for side in (self.spaces, spaces))
            for path in {**theirs, **ours}:
                if path not in ours or path not in theirs or not _alike(ours[path], theirs[path], not self.columns):
                    own, other = (_shown(side[path].space) if path in side else "none" for side in (ours, theirs))
                    raise UserError(
                        f"as its {({**theirs, **ours})[path].name(role)}, the dataset {self.name} has {own}, but "
                        f"{owner} has {other}: use a dataset with the same spaces, or convert an environment's with "
                        "--env_name and --env_wrappers"
                    )

    def read_as(self, columns: Mapping[str, Any], owner: str) -> None:
        """Makes `episode` give an imported table in the `columns` of `owner`, or raises `UserError` if it cannot.

        The table may have its columns in another order, have further ones, and lack some of the categories.
        """
        for role, stored in self.columns.items():
            self._read_as[role] = wanted, own = Fields.from_json(columns[role]), Fields.from_json(stored)
            reason = wanted.why_unreadable(own)
            require(not reason, f"compared with the {role} of {owner}, the dataset {self.name} {reason}")

    def check_columns(self, columns: Mapping[str, Any], owner: str) -> None:
        """Raises `UserError` if the dataset and `owner` come from tables with other `columns` or other categories."""
        for role in self.columns if columns else ():
            for ours, theirs in itertools.zip_longest(self.columns[role], columns[role], fillvalue="nothing"):
                require(
                    ours == theirs,
                    f"in its {role}, the dataset {self.name} has {ours!s:.200} where {owner} has {theirs!s:.200}: "
                    "import tables with the same categories, and with the same --observation",
                )

    def episode(self, index: int, spaces: Spaces, columns: Sequence[FromInfo] = (), whole: bool = False) -> Episode:
        """Returns a validated episode, with the values of `columns` from its infos.

        Its leaves have the order and dtypes of `spaces`, which must pass `check_fits`. With `whole`, it includes
        an imported last row that gave no transition, and then has only as many observations as actions.
        """
        with self._readable(f"episode {index}"):
            (data,) = self._storage.get_episodes([index])
            for role, (wanted, own) in self._read_as.items():
                data[f"{role}s"] = wanted.recoded(data[f"{role}s"], own)
                if role == "action" and LOGGED_ACTION in (logged := data.get("infos") or {}):
                    logged[LOGGED_ACTION] = wanted.recoded(logged[LOGGED_ACTION], own)
            observation = [_picked(leaf, data["observations"]) for leaf in spaces.own_leaves]
            if spaces.mask_input:  # Without stored masks, every action counts as allowed.
                everything = np.ones((len(data["rewards"]) + 1, spaces.mask_input.size), np.int8)
                observation.append(np.asarray((data.get("infos") or {}).get(MASK_KEY, everything)))
            action = [_picked(leaf, data["actions"]) for leaf in spaces.action_leaves]
            reward = np.asarray(data["rewards"]).reshape(-1)
            terminated = np.asarray(data["terminations"], bool).reshape(reward.shape)
        where, length = f"episode {index} of the dataset {self.name}", len(reward)
        for rows, role, count in ((observation, "observation", length + 1), (action, "action", length)):
            for i, leaf in enumerate(getattr(spaces, f"{role}_leaves")):
                rows[i] = _checked(rows[i], leaf.space, count, f"{where} has", leaf.name(role))
        reward = _checked(reward, gym.spaces.Box(-np.inf, np.inf, ()), length, f"{where} has", "reward")
        if spaces.mask_input and length:  # Such a mask may be mere advice, as in Taxi. A step that ignored it has none.
            observation[-1] = observation[-1].copy()
            observation[-1][:-1][~spaces.allows(observation[-1][:-1], action)] = 1
        require(_is_allowed(observation, action, spaces), f"{where} takes an action that its {MASK_KEY} forbids")
        if not (whole and self.columns):
            self._check_action_bounds(action, spaces, where)
        elif LOGGED_REWARD in (logged := data.get("infos") or {}):
            action, reward = [_picked(x, logged[LOGGED_ACTION]) for x in spaces.action_leaves], logged[LOGGED_REWARD]
        infos = [_from_infos(data.get("infos") or {}, column, length, where) for column in columns]
        return Episode(observation, infos, action, reward, terminated)

    def stored_mask(self) -> MaskInput | None:
        """Returns the action mask that the dataset stores in its `infos`, if it has one that fits its actions."""
        masks = (self.examples(1)[0].get("infos") or {}).get(MASK_KEY)
        size = int(np.prod(np.shape(masks)[1:])) if isinstance(masks, np.ndarray) else 0
        fits = size > 0 and size in mask_sizes(self.spaces.action_leaves) and not self.spaces.mask_leaves
        return MaskInput(size, f'info["{MASK_KEY}"]') if fits else None

    def examples(self, count: int) -> list[Any]:
        """Returns up to `count` of the first episodes, each a dict with Minari's `observations` and `actions`."""
        with self._readable("its first episodes"):
            return list(self._storage.get_episodes(range(min(count, len(self)))))

    def environment(self, config: RuntimeConfig) -> EnvSource | None:
        """Returns the environment that the dataset names, or None. Arguments in `config` override the stored ones."""
        if source := self.env.source(config):
            self.check_fits(source.spaces, source.name)
        return source

    def _check_action_bounds(self, action: list[np.ndarray], spaces: Spaces, where: str) -> None:
        """Raises `UserError` if an action exceeds its bounds, unless the environment clips it as training does."""
        if self._is_clipped or not len(action[0]):
            return
        taken, clipped, beyond = [rows[0] for rows in action], [rows[0] for rows in action], ""
        for i, (leaf, rows) in enumerate(zip(spaces.action_leaves, action, strict=True)):
            if isinstance(space := leaf.space, gym.spaces.Box):
                excess = np.abs(rows.astype(float) - np.clip(rows, space.low, space.high))
                taken[i] = np.take_along_axis(rows, excess.argmax(0)[None], 0)[0]  # The worst value of each entry.
                clipped[i] = np.clip(taken[i], space.low, space.high)
                if (excess > _slack(space)).any():
                    beyond = f"an {leaf.name('action')} of {rows.flat[excess.argmax()]:g}, outside {_shown(space)}"
        if beyond:
            self._is_clipped = _act_alike(self._make_env, nest(spaces.action, taken), nest(spaces.action, clipped))
            require(
                self._is_clipped,
                f"{where} has {beyond}, and the run has no environment that clips it: clip or rescale the dataset's "
                "actions to their space",
            )

    @contextlib.contextmanager
    def _readable(self, part: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each kind of damage raises a different exception type.
            if isinstance(error, ImportError) and "minari[" in str(error):
                raise missing_extra("--dataset", "datasets") from None
            fault = f"reading {part} failed with {one_line(error)}"
            raise UserError(
                f"the dataset {self.name} is from Minari {self._other_version}, and {fault}: install that version"
                if self._other_version
                else f"the dataset {self.name} is damaged: {fault}"
            ) from None


def open_datasets(names: Sequence[str], config: RuntimeConfig, make_env: EnvFactory = no_env) -> list[Dataset]:
    """Opens the datasets that `--dataset` names, with the config's `observation_keys`."""
    require(len(set(names)) == len(names), "--dataset names one dataset twice")
    return [Dataset(name, config.observation_keys, make_env) for name in names]


def source_of(names: Sequence[str], config: RuntimeConfig, factory: EnvFactory | None = None) -> EnvSource:
    """Returns a source with the datasets' common spaces and, if possible, an environment.

    The environment is the one that `factory` or `--env_name` gives, or else the one that the first dataset names.
    """
    require(bool(names), f"{config.agent} learns from a dataset: pass --dataset, with an id from `minari list local`")
    first, *others = open_datasets(names, config)
    for other in others:
        other.check_columns(first.columns, f"the dataset {first.name}")
        other.check_fits(first.spaces, f"the dataset {first.name}")
    columns = {COLUMNS_KEY: first.columns} if first.columns else {}
    if config.env_name or factory is not None:
        source = make_source(config, factory)
        first.check_fits(source.spaces, source.name)
        first.env.check_task(config, source.repeats * source.own_repeats)
        return dataclasses.replace(source, settings={**source.settings, **columns})
    try:
        if named := first.environment(config):
            return named
    except UserError as error:
        require(not (config.env_kwargs or config.env_wrappers), str(error))
        _log.warning("the policy is trained, but plays no episodes, because %s", error)
    mask = first.stored_mask() if config.env_mode != "as_given" else None
    action = _covering([x.spaces.action for x in (first, *others)]) if first.columns else first.spaces.action
    spaces = Spaces(first.spaces.observation, action, mask)
    return EnvSource(f"the dataset {first.name}", spaces, 1, no_env, settings=first.env.settings | columns)


def _covering(spaces: Sequence[Any]) -> gym.Space:
    """Returns the smallest space that holds all of `spaces`, which differ at most in their bounds."""
    if isinstance(first := spaces[0], gym.spaces.Dict):
        return gym.spaces.Dict({key: _covering([space[key] for space in spaces]) for key in first})
    if isinstance(first, gym.spaces.Box):
        return gym.spaces.Box(np.min([x.low for x in spaces], 0), np.max([x.high for x in spaces], 0), dtype=np.float32)
    return first


def _path(leaf: Leaf) -> tuple[str, ...]:
    return tuple(map(str, leaf.path))


def _picked(leaf: Leaf, nested: Any) -> np.ndarray:
    for key in leaf.path:
        nested = nested[str(key) if isinstance(nested, Mapping) else key]
    return np.asarray(nested)


def _from_infos(infos: Mapping[str, Any], column: FromInfo, steps: int, where: str) -> np.ndarray:
    """Returns a column's values [T + 1, ...] for an episode of T `steps`. The infos may leave out that of `reset`."""
    defaults = np.full((steps + 1, *column.shape), column.default or 0, column.dtype)
    if column.key not in infos:
        require(
            column.default is not None or not steps,
            f"{where} has no info[{column.key!r}] to fill its column: give the column a default, or record the dataset "
            "with Minari's DataCollector(env, record_infos=True)",
        )
        return defaults
    values = np.atleast_1d(infos[column.key])
    count = steps if len(values) == steps else steps + 1
    defaults[steps + 1 - count :] = _checked(values, column, count, f"{where} has", f"info[{column.key!r}]")
    return defaults


def _act_alike(make_env: EnvFactory, first: Any, second: Any) -> bool:
    """Returns whether two actions lead to the same observations and rewards. It is false if they cannot be tried."""

    def outcome(env: gym.Env, action: Any) -> tuple[list[Any], list[float]]:
        env.reset(seed=0)
        observations, rewards = [], []
        for _ in range(_TRIAL_STEPS):
            observation, reward, terminated, truncated, _ = env.step(copy.deepcopy(action))
            observations.append(copy.deepcopy(observation))
            rewards.append(float(reward))
            if terminated or truncated:
                break
        return observations, rewards

    with (
        contextlib.suppress(Exception),
        warnings.catch_warnings(action="ignore"),
        contextlib.closing(make_env()) as env,
    ):
        ours, theirs = outcome(env, first), outcome(env, second)
        return data_equivalence(ours[0], theirs[0]) and np.allclose(ours[1], theirs[1], atol=0)
    return False


def _alike(first: Leaf, second: Leaf, in_bounds: bool) -> bool:
    a, b = first.space, second.space
    if type(a) is not type(b) or a.shape != b.shape:
        return False
    if first.choices is not None:
        return np.array_equal(first.choices, second.choices) and np.array_equal(a.start, b.start)  # type: ignore[arg-type]
    if not (in_bounds and isinstance(a, gym.spaces.Box)):
        return True
    ours, theirs = _bounds(a), _bounds(b)
    with np.errstate(invalid="ignore"):
        return bool(((ours == theirs) | (np.abs(ours - theirs) <= np.maximum(_slack(a), _slack(b)))).all())


def _bounds(space: gym.spaces.Box) -> np.ndarray:
    """Returns the lower and the upper bounds, [2, ...], with infinity for those that only stand for it."""
    bounds = np.array([space.low, space.high], float)
    return np.where(np.abs(bounds) < NO_BOUND, bounds, np.copysign(np.inf, bounds))


def _slack(space: gym.spaces.Box) -> np.ndarray:
    """Returns for each entry how far a value may be from a bound, and still be that bound after rounding."""
    bounds = _bounds(space)
    size, width = np.where(np.isfinite(bounds), np.abs(bounds), 0).max(0), bounds[1] - bounds[0]
    return _ROUNDING * np.where(np.isfinite(width), width, size) + np.finfo(np.float32).eps * size


def _shown(space: gym.Space) -> str:
    return " ".join(str(space).split())[:200]


def _checked(rows: np.ndarray, space: Any, count: int, has: str, name: str) -> np.ndarray:
    """Returns `rows` as [count, ...] in the dtype of a space or a column, or raises `UserError` if they do not fit."""
    shape = (count, *space.shape)
    fits = rows.dtype.kind in "biuf" and rows.squeeze().shape == tuple(n for n in shape if n != 1)
    require(fits, f"{has} {name}s of {rows.dtype} and shape {rows.shape}, but its space and length require {shape}")
    rows = rows.reshape(shape)
    with np.errstate(all="ignore"):
        typed = rows.astype(space.dtype, copy=False)
        computed = typed if name.startswith("observation") else rows.astype(np.float32)
        good = np.isfinite(computed) & np.isfinite(typed) if rows.dtype.kind == "f" else np.True_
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
