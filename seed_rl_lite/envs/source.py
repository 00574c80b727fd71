"""From an id or a factory to a recipe that any process can make environments from."""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from seed_rl_lite import user_code
from seed_rl_lite.envs import atari
from seed_rl_lite.envs.columns import Column, FromInfo, InfoColumn
from seed_rl_lite.envs.config import EnvConfig
from seed_rl_lite.envs.info import metric_columns
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import UserError, missing_extra, one_line
from seed_rl_lite.settings import require

EnvFactory = Callable[..., gym.Env]


@dataclasses.dataclass(frozen=True)
class EnvSource:
    """`make` gives one environment. `make_vector(num_envs=n)`, where there is one, is preferred for stepping."""

    name: str
    spaces: Spaces
    repeats: int
    make: EnvFactory
    make_vector: Callable[..., gym.vector.VectorEnv] | None = None
    is_atari: bool = False
    columns: Mapping[str, InfoColumn] = dataclasses.field(default_factory=dict)  # What to take from `info`.

    def filling(self, declared: Mapping[str, Column]) -> "EnvSource":
        """The same, but it also fills those of the `declared` columns that come from `info`."""
        own = {name: column for name, column in declared.items() if isinstance(column, FromInfo)}
        for name in declared:
            require(name not in self.columns, f"{name!r} is a metric's name: give the column another")
        return dataclasses.replace(self, columns={**self.columns, **own})


def resolve(config: EnvConfig, factory: EnvFactory | None = None) -> EnvSource:
    """Makes the environment once, to learn its spaces and to refuse early what cannot work."""
    return dataclasses.replace(_source(config, factory), columns=metric_columns(config.info_keys))


def _source(config: EnvConfig, factory: EnvFactory | None) -> EnvSource:
    kwargs, repeats = config.env_kwargs, config.num_action_repeats
    if factory is not None:
        require(callable(factory), "env must be an id or a function that makes an environment, not an instance")
        return _python_source(config.env_name or "the environment", repeats, functools.partial(factory, **kwargs))

    spec = _find_spec(config.env_name)
    make = functools.partial(gym.make, spec, disable_env_checker=True, **kwargs)
    is_atari = atari.is_atari(spec)
    # A vector environment resets its members by itself, so an action cannot be repeated from outside.
    usable = spec.vector_entry_point and not spec.additional_wrappers and (repeats == 1 or is_atari)
    if config.vectorization == "python" or not usable:
        return _python_source(spec.id, repeats, make)

    kwargs = atari.vector_arguments(kwargs, repeats) if is_atari else kwargs
    make_vector = functools.partial(gym.make_vec, spec, vectorization_mode="vector_entry_point", **kwargs)
    with _explained(f"the vector version of {spec.id}", ", or try --vectorization=python"):
        env = make_vector(num_envs=1)
    with contextlib.closing(env):
        mode = gym.vector.AutoresetMode(env.metadata.get("autoreset_mode", gym.vector.AutoresetMode.NEXT_STEP))
        require(
            mode == gym.vector.AutoresetMode.NEXT_STEP,
            f"the vector version of {spec.id} uses autoreset mode {mode.name}, but final observations need "
            "NEXT_STEP: change its mode, or pass --vectorization=python",
        )
        spaces = Spaces(env.single_observation_space, env.single_action_space)
    return EnvSource(spec.id, spaces, repeats, make, make_vector, is_atari)


def _python_source(name: str, repeats: int, make: EnvFactory) -> EnvSource:
    with _explained(name):
        env = make()
    require(
        isinstance(env, gym.Env),
        f"making {name} gave a {type(env).__name__}, not a gymnasium.Env: return a single environment; a "
        "vector version (autoreset mode NEXT_STEP) is registered as an id's vector_entry_point",
    )
    with contextlib.closing(env):
        return EnvSource(name, Spaces(env.observation_space, env.action_space), repeats, make)


def _find_spec(name: str) -> EnvSpec:
    require(bool(name), "no environment was given: pass --env_name, such as --env_name=CartPole-v1")
    module, _, env_id = name.rpartition(":")
    if module:
        user_code.import_module(module, "--env_name")
    if env_id not in gym.registry:
        try:
            importlib.import_module("ale_py")  # Importing it registers the Atari games.
        except ImportError:
            if env_id.startswith("ALE/"):
                raise missing_extra(env_id, "atari") from None
    try:
        spec = gym.spec(env_id)
    except gym.error.Error as error:
        versions = [known.id for known in gym.registry.values() if known.id.rpartition("-v")[0] == env_id]
        hint = f"Did you mean {versions[-1]}?" if versions else str(error)
        raise UserError(f"unknown --env_name {name!r}. {hint} For your own, use module:Id") from error
    # An actor has another __main__, so what the user's script defines must travel by value.
    entry_points: dict[str, Any] = {
        key: load_env_creator(target)
        for key in ("entry_point", "vector_entry_point")
        if isinstance(target := getattr(spec, key), str) and target.startswith("__main__:")
    }
    return dataclasses.replace(spec, order_enforce=False, **entry_points)


@contextlib.contextmanager
def _explained(name: str, other_remedy: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, gym.error.DependencyNotInstalled):
            for extra in ("box2d", "mujoco"):
                if extra in str(error).lower():
                    raise missing_extra(name, extra) from error
        raise UserError(
            f"making {name} failed with {one_line(error)}: check it and --env_kwargs{other_remedy}"
        ) from error
