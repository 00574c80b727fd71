"""Turns an environment id or factory into an `EnvSource`, from which any process can make environments."""

import contextlib
import dataclasses
import functools
import inspect
import pickle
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
from seed_rl_lite.fingerprints import fingerprint

EnvFactory = Callable[..., Any]
_MAKING = ("env_name", "env_kwargs", "env_wrappers", "observation_keys", "num_action_repeats", "vectorization")


def no_env(**_: Any) -> gym.Env:
    """Raises `UserError`. This is the `make` of a source that cannot make a single environment."""
    raise UserError("this needs a single environment, but the run has only a vector environment, or none at all")


@dataclasses.dataclass(frozen=True)
class EnvSource:
    """A picklable description of an environment, with the functions that make it.

    Attributes:
        name: The environment's name in messages.
        spaces: The observation and action spaces of one environment.
        repeats: The number of times that this package repeats each action.
        make: A function that returns one environment.
        make_vector: A function of `num_envs` that returns a vector environment, or None. It is preferred for stepping.
        is_atari: Whether `make_vector` is ale-py's Atari vector environment.
        columns: The columns to fill from `info`, by name.
        own_repeats: The number of frames in one step of the environment itself, where that is known.
        factory: A fingerprint of the user's factory, by which a run can tell it from a different one.
        settings: The flags that would make the same environment again.
        limits_are_terminal: Whether truncation is treated as termination.
        players: All the possible players of a PettingZoo game. It is empty for other environments.
        same_step: Whether `make_vector` resets a sub-environment in the same step that ends its episode.
    """

    name: str
    spaces: Spaces
    repeats: int
    make: EnvFactory
    make_vector: Callable[..., gym.vector.VectorEnv] | None = None
    is_atari: bool = False
    columns: Mapping[str, InfoColumn] = dataclasses.field(default_factory=dict)
    own_repeats: int = 1
    factory: str = ""
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    limits_are_terminal: bool = False
    players: tuple[Any, ...] = ()
    same_step: bool = False

    @property
    def seats(self) -> int:
        """The number of slots of `--num_envs` that one environment takes.

        It is one for each player of a game, two with same-step autoreset, and otherwise one.
        """
        return len(self.players) or 1 + self.same_step

    @property
    def has_env(self) -> bool:
        """Whether an environment can be made. A run on a dataset may have only the spaces."""
        return self.make is not no_env or self.make_vector is not None

    def to_bytes(self) -> bytes:
        """Serialises the source, together with Gymnasium's registry, to be sent to an actor."""
        try:
            return pickle.dumps((registry.packed(), cloudpickle.dumps(self)))
        except Exception as error:
            raise UserError(
                f"the environment factory cannot be sent to actors ({error}): create the objects that it uses "
                "inside it, or set num_actors=0"
            ) from error

    @staticmethod
    def from_bytes(data: bytes) -> "EnvSource":
        """Restores a source from `to_bytes`, and registers the specs that came with it."""
        specs, source = pickle.loads(data)
        registry.unpack(specs)
        return pickle.loads(source)

    def filling(self, declared: Mapping[str, Column]) -> "EnvSource":
        """Returns a copy of the source that also fills the `FromInfo` columns among `declared`."""
        own = {name: column for name, column in declared.items() if isinstance(column, FromInfo)}
        for name in declared:
            require(name not in self.columns, f"{name!r} is a metric's name: give the column a different name")
        return dataclasses.replace(self, columns={**self.columns, **own})


def make_source(config: RuntimeConfig, factory: EnvFactory | None = None) -> EnvSource:
    """Returns the source for `factory`, or else for `config.env_name`.

    It makes the environment once, in order to read its spaces and to reject an unsupported one before the run starts.
    """
    found = lookup.find(config.env_name) if factory is None else factory
    if isinstance(found, EnvSpec) and factory is None:
        source = _registered_source(found, config)
    else:
        require(callable(found), "env must be an id or a function that makes an environment, not an instance")
        source = _made_source(config.env_name or "the environment", found, config)  # type: ignore[arg-type]
    return dataclasses.replace(
        source,
        columns={**metric_columns(config.info_keys), **(GAME_COLUMNS if source.players else {})},
        factory=fingerprint(factory),
        settings={name: getattr(config, name) for name in (*_MAKING, "atari_mode")},
        limits_are_terminal=config.time_limits == "terminal",
    )


def _registered_source(spec: EnvSpec, config: RuntimeConfig) -> EnvSource:
    kwargs, repeats, skip = dict(config.env_kwargs), config.num_action_repeats, 1
    # To gym.make, None means the id's own time limit and -1 means no limit. Vector versions accept neither value.
    if kwargs.get("max_episode_steps") in (None, -1 if spec.max_episode_steps is None else None):
        kwargs.pop("max_episode_steps", None)
    limit = kwargs.get("max_episode_steps")
    may_vectorise = config.vectorization != "python" and (limit is None or (type(limit) is int and limit > 0))
    may_vectorise &= not config.env_wrappers or spec.entry_point is None  # Wrappers expect single environments.
    is_atari, standard = atari.is_atari(spec), config.atari_mode == "standard"
    if is_atari and may_vectorise and standard:
        spec = atari.with_vector_version(spec, kwargs)
    vectorised = may_vectorise and spec.vector_entry_point and not spec.additional_wrappers
    if is_atari and (vectorised or standard):
        # AtariPreprocessing repeats actions itself, so the emulator must not skip frames.
        single = {"frameskip": 1} if "AtariPreprocessing" in config.env_wrappers else {}
        kwargs["frameskip"] = skip = atari.frame_skip(spec, single | kwargs, repeats)
        repeats = 1
    make = functools.partial(gym.make, spec, **{"disable_env_checker": True} | kwargs)
    # A vector environment resets its sub-environments by itself, so an action cannot be repeated from outside.
    if not vectorised or repeats > 1:
        return _single_source(spec.id, repeats, make, config)

    kwargs = atari.vector_arguments(kwargs, standard) if is_atari else kwargs
    make_vector = functools.partial(_registered_vector, spec, **kwargs)
    source = _vector_source(spec.id, make_vector, config, ", or try --vectorization=python")
    source = dataclasses.replace(source, make=make if spec.entry_point else no_env, is_atari=is_atari)
    return dataclasses.replace(source, own_repeats=skip) if is_atari else source


def _registered_vector(spec: EnvSpec, /, **kwargs: Any) -> Any:
    """Makes a vector environment. `gym.make_vec` would overwrite the `spec` in which EnvPool keeps its spaces."""
    make = spec.vector_entry_point
    limit = {} if spec.max_episode_steps is None else {"max_episode_steps": spec.max_episode_steps}
    return (make if callable(make) else load_env_creator(str(make)))(**limit | spec.kwargs | kwargs)


def _made_source(name: str, factory: EnvFactory, config: RuntimeConfig) -> EnvSource:
    make = functools.partial(factory, **config.env_kwargs)
    try:
        count = None if "num_envs" in make.keywords else inspect.signature(make).parameters.get("num_envs")
    except ValueError:  # Some compiled functions have no signature, and a partial with a wrong argument has none.
        count = None
    if count is not None and count.default is not count.empty:  # An optional `num_envs` may mean something else.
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
        f"{name} takes num_envs, so it must return a gymnasium.vector.VectorEnv of that size, not {env!r}",
    )
    with contextlib.closing(env):
        mode = gym.vector.AutoresetMode(env.metadata.get("autoreset_mode", gym.vector.AutoresetMode.NEXT_STEP))
        require(
            mode != gym.vector.AutoresetMode.DISABLED,
            f"the vector version of {name} does not reset its sub-environments: give it the autoreset mode "
            f"NEXT_STEP or SAME_STEP{other_remedy}",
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
        require(repeats == 1, "--num_action_repeats is not for games with several players: repeat actions in a wrapper")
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
    """Turns an exception from making an environment into a `UserError` that suggests a remedy."""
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
            f"making {name} failed with {one_line(error)}: check the environment and --env_kwargs{other_remedy}"
        ) from error
