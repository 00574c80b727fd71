"""From an id or a factory to a recipe that any process can make environments from."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import pickle
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from seed_rl_lite import user_code
from seed_rl_lite.envs import atari, registry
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
    own_repeats: int = 1  # Frames in a step of the environment itself, where that is known.
    factory: str = ""  # A description of the user's function, by which a run can tell it from another.

    def to_bytes(self) -> bytes:
        """For an actor."""
        try:
            return pickle.dumps((registry.packed(), cloudpickle.dumps(self)))
        except Exception as error:
            raise UserError(
                f"the environment factory cannot be sent to actors ({error}): create what it holds inside it, "
                "or set num_actors=0"
            ) from error

    @staticmethod
    def from_bytes(data: bytes) -> "EnvSource":
        specs, source = pickle.loads(data)
        registry.unpack(specs)
        return pickle.loads(source)

    def filling(self, declared: Mapping[str, Column]) -> "EnvSource":
        """The same, but it also fills those of the `declared` columns that come from `info`."""
        own = {name: column for name, column in declared.items() if isinstance(column, FromInfo)}
        for name in declared:
            require(name not in self.columns, f"{name!r} is a metric's name: give the column another")
        return dataclasses.replace(self, columns={**self.columns, **own})


def resolve(config: EnvConfig, factory: EnvFactory | None = None, first_release: bool = False) -> EnvSource:
    """Makes the environment once, to learn its spaces and to refuse early what cannot work.

    A run of the `first_release` keeps the Atari observations and frame skips that it was trained on.
    """
    if factory is None:
        source = _registered_source(config, first_release)
    else:
        require(callable(factory), "env must be an id or a function that makes an environment, not an instance")
        make = functools.partial(factory, **config.env_kwargs)
        source = _python_source(config.env_name or "the environment", config.num_action_repeats, make, first_release)
    return dataclasses.replace(source, columns=metric_columns(config.info_keys), factory=described(factory))


def described(factory: Any) -> str:
    """The same text in every process, for the same code and arguments."""
    if factory is None:
        return ""
    if isinstance(factory, functools.partial):
        text = f"{described(factory.func)} with {factory.args} {factory.keywords}"
    elif inspect.isfunction(factory):
        code, held = factory.__code__, inspect.getclosurevars(factory)
        plain = {name: x for name, x in {**held.globals, **held.nonlocals}.items() if isinstance(x, int | float | str)}
        defaults = [factory.__defaults__, factory.__kwdefaults__, plain]
        constants = [x for x in code.co_consts if isinstance(x, int | float | str) and x != factory.__doc__]
        text = f"{factory.__name__} of {', '.join(map(str, [*code.co_names, *constants, *filter(None, defaults)]))}"
    else:
        text = getattr(factory, "__name__", type(factory).__name__)
    return " ".join(re.sub(r" at 0x[^>]*", "", text).split())


def _registered_source(config: EnvConfig, first_release: bool) -> EnvSource:
    spec, kwargs, repeats, skip = _find_spec(config.env_name), dict(config.env_kwargs), config.num_action_repeats, 1
    # As gym.make reads it, None is the id's own limit, and -1 none at all. Vector versions know neither.
    if kwargs.get("max_episode_steps") in (None, -1 if spec.max_episode_steps is None else None):
        kwargs.pop("max_episode_steps", None)
    limit = kwargs.get("max_episode_steps")
    may_vectorise = config.vectorization != "python" and (limit is None or (type(limit) is int and limit > 0))
    is_atari = atari.is_atari(spec)
    if is_atari and may_vectorise and not first_release:
        spec = atari.with_vector_version(spec, kwargs)
    vectorised = may_vectorise and spec.vector_entry_point and not spec.additional_wrappers
    if is_atari and (vectorised or not first_release):
        kwargs["frameskip"] = skip = atari.frame_skip(spec, kwargs, repeats)
        repeats = 1
    make = functools.partial(gym.make, spec, **{"disable_env_checker": True} | kwargs)
    # A vector environment resets its members by itself, so an action cannot be repeated from outside.
    if not vectorised or repeats > 1:
        return _python_source(spec.id, repeats, make, first_release)

    kwargs = atari.vector_arguments(kwargs, first_release) if is_atari else kwargs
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
    return EnvSource(spec.id, spaces, repeats, make, make_vector, is_atari, own_repeats=skip)


def _python_source(name: str, repeats: int, make: EnvFactory, first_release: bool) -> EnvSource:
    with _explained(name):
        env = make()
    require(
        isinstance(env, gym.Env),
        f"making {name} gave a {type(env).__name__}, not a gymnasium.Env: return a single environment; a "
        "vector version (autoreset mode NEXT_STEP) is registered as an id's vector_entry_point",
    )
    with contextlib.closing(env):
        spaces, own_repeats = Spaces(env.observation_space, env.action_space), atari.frames_in_a_step(env)
    repeats = repeats if first_release else max(1, repeats // own_repeats)
    return EnvSource(name, spaces, repeats, make, own_repeats=own_repeats)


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
    return dataclasses.replace(registry.by_value(spec), order_enforce=False)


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
