"""From an id or a factory to a description that any process can make environments from."""

import contextlib
import dataclasses
import functools
import inspect
import pickle
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from seed_rl_lite.config import wrappers
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs import lookup, registry, wrapping
from seed_rl_lite.envs.columns import Column, FromInfo, InfoColumn
from seed_rl_lite.envs.info import GAME_COLUMNS, metric_columns
from seed_rl_lite.envs.spaces import Spaces, selected
from seed_rl_lite.envs.suites import atari, envpool, pettingzoo
from seed_rl_lite.errors import UserError, missing_extra, one_line, require

EnvFactory = Callable[..., Any]
_MAKING = ("env_name", "env_kwargs", "env_wrappers", "observation_keys", "num_action_repeats", "vectorization")


def no_env(**_: Any) -> gym.Env:
    """A source's `make`, where it has no single environment."""
    raise UserError("this needs a single environment, and the run has only a vector one, or none")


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
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # The flags that would make it again.
    limits_are_terminal: bool = False
    players: tuple[Any, ...] = ()  # All that may take part, if it is a PettingZoo game.
    same_step: bool = False  # Whether `make_vector` resets a member in the step that ends its episode.

    @property
    def seats(self) -> int:
        """The rows that one environment takes up."""
        return len(self.players) or 1 + self.same_step

    @property
    def has_env(self) -> bool:
        """A run on a dataset may have only spaces."""
        return self.make is not no_env or self.make_vector is not None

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


def make_source(config: RuntimeConfig, factory: EnvFactory | None = None) -> EnvSource:
    """Makes the environment once, to learn its spaces and to refuse early what cannot work."""
    found = lookup.find(config.env_name) if factory is None else factory
    if isinstance(found, EnvSpec) and factory is None:
        source = _registered_source(found, config)
    else:
        require(callable(found), "env must be an id or a function that makes an environment, not an instance")
        source = _made_source(config.env_name or "the environment", found, config)  # type: ignore[arg-type]
    return dataclasses.replace(
        source,
        columns={**metric_columns(config.info_keys), **(GAME_COLUMNS if source.players else {})},
        factory=described(factory),
        settings={name: getattr(config, name) for name in (*_MAKING, "atari_mode")},
        limits_are_terminal=config.time_limits == "terminal",
    )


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


def _registered_source(spec: EnvSpec, config: RuntimeConfig) -> EnvSource:
    kwargs, repeats, skip = dict(config.env_kwargs), config.num_action_repeats, 1
    # As gym.make reads it, None is the id's own limit, and -1 none at all. Vector versions know neither.
    if kwargs.get("max_episode_steps") in (None, -1 if spec.max_episode_steps is None else None):
        kwargs.pop("max_episode_steps", None)
    limit = kwargs.get("max_episode_steps")
    may_vectorise = config.vectorization != "python" and (limit is None or (type(limit) is int and limit > 0))
    may_vectorise &= not config.env_wrappers or spec.entry_point is None  # They are written for single ones.
    is_atari, standard = atari.is_atari(spec), config.atari_mode == "standard"
    if is_atari and may_vectorise and standard:
        spec = atari.with_vector_version(spec, kwargs)
    vectorised = may_vectorise and spec.vector_entry_point and not spec.additional_wrappers
    if is_atari and (vectorised or standard):
        # The wrapper that repeats Atari's actions itself needs single frames.
        single = {"frameskip": 1} if "AtariPreprocessing" in config.env_wrappers else {}
        kwargs["frameskip"] = skip = atari.frame_skip(spec, single | kwargs, repeats)
        repeats = 1
    make = functools.partial(gym.make, spec, **{"disable_env_checker": True} | kwargs)
    # A vector environment resets its members by itself, so an action cannot be repeated from outside.
    if not vectorised or repeats > 1:
        return _single_source(spec.id, repeats, make, config)

    kwargs = atari.vector_arguments(kwargs, standard) if is_atari else kwargs
    make_vector = functools.partial(_registered_vector, spec, **kwargs)
    source = _vector_source(spec.id, make_vector, config, ", or try --vectorization=python")
    source = dataclasses.replace(source, make=make if spec.entry_point else no_env, is_atari=is_atari)
    return dataclasses.replace(source, own_repeats=skip) if is_atari else source


def _registered_vector(spec: EnvSpec, /, **kwargs: Any) -> Any:
    """As `gym.make_vec`, which would also overwrite the `spec` that EnvPool keeps its spaces in."""
    make = spec.vector_entry_point
    limit = {} if spec.max_episode_steps is None else {"max_episode_steps": spec.max_episode_steps}
    return (make if callable(make) else load_env_creator(str(make)))(**limit | spec.kwargs | kwargs)


def _made_source(name: str, factory: EnvFactory, config: RuntimeConfig) -> EnvSource:
    make = functools.partial(factory, **config.env_kwargs)
    try:
        count = None if "num_envs" in make.keywords else inspect.signature(make).parameters.get("num_envs")
    except ValueError:  # Some compiled functions have no signature, and a partial with a wrong argument has none.
        count = None
    if count is not None and count.default is not count.empty:  # Then it may be just any argument.
        with _explained(name), contextlib.closing(make()) as env:
            count = count if isinstance(env, gym.vector.VectorEnv) else None
    if count is None:
        return _single_source(name, config.num_action_repeats, make, config)
    source = _vector_source(name, make, config)
    require(
        config.num_action_repeats in (1, source.own_repeats),
        f"{name} is a vector environment, whose actions cannot be repeated from outside: leave out "
        "--num_action_repeats",
    )
    return source


def _vector_source(name: str, make: Callable[..., Any], config: RuntimeConfig, other_remedy: str = "") -> EnvSource:
    make = _wrapped(make, config)
    with _explained(f"the vector version of {name}", other_remedy):
        env = make(num_envs=1)
    require(
        isinstance(env, gym.vector.VectorEnv) and env.num_envs == 1,
        f"{name} takes num_envs, so it must return a gymnasium.vector.VectorEnv of that many, not {env!r}",
    )
    with contextlib.closing(env):
        mode = gym.vector.AutoresetMode(env.metadata.get("autoreset_mode", gym.vector.AutoresetMode.NEXT_STEP))
        require(
            mode != gym.vector.AutoresetMode.DISABLED,
            f"the vector version of {name} does not reset its members: give it the autoreset mode NEXT_STEP or "
            f"SAME_STEP{other_remedy}",
        )
        if is_pool := envpool.is_pool(env):
            envpool.check(env)
        spaces = Spaces(selected(env.single_observation_space, config.observation_keys), env.single_action_space)
        frames = envpool.frames_in_a_step(env) if is_pool else 1
    return EnvSource(
        name, spaces, 1, no_env, make, own_repeats=frames, same_step=mode == gym.vector.AutoresetMode.SAME_STEP
    )


def _single_source(name: str, repeats: int, make: EnvFactory, config: RuntimeConfig) -> EnvSource:
    make = _wrapped(make, config)
    with _explained(name):
        env = make()
    if pettingzoo.is_game(env):
        with contextlib.closing(env):
            players, observation, action = pettingzoo.seats(env, name)
        require(repeats == 1, "--num_action_repeats is not for games of several players: repeat them in a wrapper")
        return EnvSource(name, Spaces(selected(observation, config.observation_keys), action), 1, make, players=players)
    require(
        isinstance(env, gym.Env) and not isinstance(env, gym.vector.VectorEnv),
        f"making {name} gave a {type(env).__name__}, not a gymnasium.Env: return a single environment, or a vector "
        "one from a function with the parameter num_envs",
    )
    with contextlib.closing(env):
        spaces = Spaces(selected(env.observation_space, config.observation_keys), env.action_space)
        own_repeats = atari.frames_in_a_step(env)
    repeats = max(1, repeats // own_repeats) if config.atari_mode == "standard" else repeats
    return EnvSource(name, spaces, repeats, make, own_repeats=own_repeats)


def _wrapped(make: Callable[..., Any], config: RuntimeConfig) -> Callable[..., Any]:
    return wrapping.Wrapped(make, wrappers.parsed(config.env_wrappers)) if config.env_wrappers else make


@contextlib.contextmanager
def _explained(name: str, other_remedy: str = "") -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, gym.error.DependencyNotInstalled):
            for extra in ("box2d", "mujoco"):
                if extra in str(error).lower():
                    raise missing_extra(name, extra) from error
        raise UserError(
            f"making {name} failed with {one_line(error)}: check it and --env_kwargs{other_remedy}"
        ) from error
