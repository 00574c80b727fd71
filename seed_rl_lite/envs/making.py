"""Chooses how the environments of an id or a factory are made, and reads their spaces from a first one."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from seed_rl_lite.config import wrappers
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs import autoreset, lookup, wrapping
from seed_rl_lite.envs.adapting import Adapter
from seed_rl_lite.envs.games.teams import Game, teams_of
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.envs.suites import atari, envpool, pettingzoo
from seed_rl_lite.errors import UserError, missing_extra, one_line, require

EnvFactory = Callable[..., Any]
_SINGLE = "--vectorization=python"
_OR_SINGLE = f", or try {_SINGLE}"


def no_env(**_: Any) -> gym.Env:
    """Raises `UserError`. This is the `make` of a source that cannot make a single environment."""
    raise UserError(
        "this needs a single environment, but the run has only a vector environment, or none at all: give --env_name "
        "an id or a function that makes one gymnasium.Env"
    )


@dataclasses.dataclass(frozen=True)
class Makers:
    """The functions that make an environment, and what they make.

    Attributes:
        name: The environment's name in messages.
        spaces: The observation and action spaces of one environment, or of a game's first team.
        repeats: The number of times that this package repeats each action.
        make: A function that returns one environment.
        make_vector: A function of `num_envs` that returns a vector environment, or None. It is preferred for stepping.
        own_repeats: The number of frames in one step of the environment itself, where that is known.
        game: The players and teams of a PettingZoo game, or None for any other environment.
        same_step: Whether `make_vector` resets a sub-environment in the same step that ends its episode.
    """

    name: str
    spaces: Spaces
    repeats: int
    make: EnvFactory
    make_vector: Callable[..., gym.vector.VectorEnv] | None = None
    own_repeats: int = 1
    game: Game | None = None
    same_step: bool = False


def makers_of(config: RuntimeConfig, factory: EnvFactory | None) -> Makers:
    """Returns the makers for `factory`, or else for `config.env_name`."""
    found = lookup.find(config.env_name) if factory is None else factory
    if isinstance(found, EnvSpec) and factory is None:
        return _of_id(found, config)
    require(callable(found), "env must be an id or a function that makes an environment, not an instance")
    return _of_factory(config.env_name or "the environment", found, config)  # type: ignore[arg-type]


def _of_id(spec: EnvSpec, config: RuntimeConfig) -> Makers:
    kwargs, repeats = dict(config.env_kwargs), config.num_action_repeats
    # To gym.make, None means the id's own time limit and -1 means no limit. Vector versions accept neither value.
    if kwargs.get("max_episode_steps") in (None, -1 if spec.max_episode_steps is None else None):
        kwargs.pop("max_episode_steps", None)
    limit = kwargs.get("max_episode_steps")
    may_vectorise = config.vectorization != "python" and (limit is None or (type(limit) is int and limit > 0))
    if atari.is_atari(spec):
        return _of_atari_id(spec, kwargs, config, may_vectorise)
    may_vectorise &= not config.env_wrappers or spec.entry_point is None  # Wrappers expect single environments.
    make = _registered_single(spec, kwargs)
    # A vector environment resets its sub-environments by itself, so an action cannot be repeated from outside.
    if not may_vectorise or not spec.vector_entry_point or spec.additional_wrappers or repeats > 1:
        return _of_single(spec.id, repeats, make, config)

    vector = _of_vector(spec.id, functools.partial(_registered_vector, spec, **kwargs), config, _OR_SINGLE)
    if spec.entry_point is None:
        return vector
    with contextlib.suppress(UserError):  # It may be that only the vector version takes these arguments.
        single = _of_single(spec.id, 1, make, config)
        if single.spaces.mask_leaves and not vector.spaces.mask_leaves and config.env_mode == "standard":
            return single
        make = single.make
    return dataclasses.replace(vector, make=make)


def _of_atari_id(spec: EnvSpec, kwargs: dict[str, Any], config: RuntimeConfig, may_vectorise: bool) -> Makers:
    """Returns makers with ale-py's preprocessing if the settings allow that, and otherwise without."""
    standard, as_given, repeats = (
        config.atari_mode == "standard",
        config.env_mode == "as_given",
        config.num_action_repeats,
    )
    if config.env_wrappers:
        preprocess, wrappers_skip = _atari_wrappers(spec, kwargs, config) if standard else (True, 1)
        may_vectorise &= not (preprocess or as_given or "obs_type" in kwargs)
        if standard and "AtariPreprocessing" in config.env_wrappers:  # It requires that the emulator skips no frame.
            kwargs.setdefault("frameskip", 1)
        elif standard and repeats > 1:  # The wrappers' own skip is part of the repeats.
            kwargs.setdefault("frameskip", max(1, repeats // wrappers_skip))
    if may_vectorise and standard:
        spec = atari.with_vector_version(spec, kwargs.keys() - (set() if as_given else {"max_episode_steps"}))
    is_vectorised = may_vectorise and spec.vector_entry_point
    if standard or is_vectorised:
        kwargs["frameskip"], repeats = atari.frame_skip(spec, kwargs, repeats), 1
    if not is_vectorised:
        return _of_single(f"{spec.id} (unpreprocessed)", repeats, _registered_single(spec, kwargs), config)

    make_vector = functools.partial(_registered_vector, spec, **atari.vector_arguments(kwargs, standard))
    make = functools.partial(atari.Preprocessed, make_vector, kwargs["frameskip"])
    if not config.env_wrappers:
        vector = _of_vector(spec.id, make_vector, config, _OR_SINGLE)
        return dataclasses.replace(vector, make=make, own_repeats=kwargs["frameskip"])
    try:
        with _explained(spec.id):
            return _of_single(spec.id, 1, make, config)
    except UserError as error:
        raise UserError(f"{error}; if the wrappers need the emulator or the raw screen, pass {_SINGLE}") from error


def _atari_wrappers(spec: EnvSpec, kwargs: dict[str, Any], config: RuntimeConfig) -> tuple[bool, int]:
    """Returns whether `--env_wrappers` do their own preprocessing, and for how many steps they repeat an action."""
    make = _wrapped(_registered_single(spec, kwargs | {"frameskip": 1}), config)
    with contextlib.suppress(Exception), contextlib.closing(make()) as env:  # Making it again reports any fault.
        return atari.changes_observations(env), atari.frames_in_a_step(env)
    return False, 1


def _registered_single(spec: EnvSpec, kwargs: Mapping[str, Any]) -> EnvFactory:
    return functools.partial(gym.make, spec, **{"disable_env_checker": True, **kwargs})


def _registered_vector(spec: EnvSpec, /, **kwargs: Any) -> Any:
    """Makes a vector environment. `gym.make_vec` would overwrite the `spec` in which EnvPool keeps its spaces."""
    make = spec.vector_entry_point
    limit = {} if spec.max_episode_steps is None else {"max_episode_steps": spec.max_episode_steps}
    return (make if callable(make) else load_env_creator(str(make)))(**limit | spec.kwargs | kwargs)


def _of_factory(name: str, factory: EnvFactory, config: RuntimeConfig) -> Makers:
    make = functools.partial(factory, **config.env_kwargs)
    try:
        count = None if "num_envs" in make.keywords else inspect.signature(make).parameters.get("num_envs")
    except ValueError:  # Some compiled functions have no signature, and a partial with a wrong argument has none.
        count = None
    if count is not None and count.default is not count.empty:  # An optional `num_envs` may mean something else.
        with _explained(name), contextlib.closing(make()) as env:
            count = count if isinstance(env, gym.vector.VectorEnv) else None
    if count is None:
        return _of_single(name, config.num_action_repeats, make, config)
    vector = _of_vector(name, make, config)
    require(
        config.num_action_repeats in (1, vector.own_repeats),
        f"{name} is a vector environment, whose actions cannot be repeated from outside: leave out "
        "--num_action_repeats",
    )
    return vector


def _of_vector(name: str, make: Callable[..., Any], config: RuntimeConfig, other_remedy: str = "") -> Makers:
    make = _wrapped(make, config)
    with _explained(f"the vector version of {name}", other_remedy):
        env = make(num_envs=1)
    require(
        isinstance(env, gym.vector.VectorEnv) and env.num_envs == 1,
        f"{name} takes num_envs, so it must return a gymnasium.vector.VectorEnv of that size, not {env!r}",
    )
    with contextlib.closing(env):
        mode = autoreset.declared_mode(env)
        require(
            mode != gym.vector.AutoresetMode.DISABLED,
            f"the vector version of {name} does not reset its sub-environments: give it the autoreset mode "
            f"NEXT_STEP or SAME_STEP{other_remedy}",
        )
        if is_pool := envpool.is_pool(env):
            envpool.check(env)
        spaces, make = _adapted(name, env, make, config)
        frames = envpool.frames_in_a_step(env) if is_pool else 1
    return Makers(
        name, spaces, 1, no_env, make, own_repeats=frames, same_step=mode == gym.vector.AutoresetMode.SAME_STEP
    )


def _of_single(name: str, repeats: int, make: EnvFactory, config: RuntimeConfig) -> Makers:
    make = _wrapped(make, config)
    with _explained(name):
        env = make()
    if pettingzoo.is_game(env):
        with contextlib.closing(env):
            return _of_game(name, env, make, config)
    require(
        isinstance(env, gym.Env) and not isinstance(env, gym.vector.VectorEnv),
        f"making {name} gave a {type(env).__name__}, not a gymnasium.Env: return a single environment, or a vector "
        "one from a function with the parameter num_envs",
    )
    with contextlib.closing(env):
        own_repeats = atari.frames_in_a_step(env)
        spaces, make = _adapted(name, env, make, config)
    repeats = max(1, repeats // own_repeats) if config.atari_mode == "standard" else repeats
    return Makers(name, spaces, repeats, make, own_repeats=own_repeats)


def _of_game(name: str, env: Any, make: EnvFactory, config: RuntimeConfig) -> Makers:
    require(
        config.num_action_repeats == 1,
        "--num_action_repeats is not for games with several players: repeat actions in a wrapper",
    )
    players, adapter = pettingzoo.players_of(env, name), Adapter(config)
    with _explained(name):
        teams = teams_of(players, adapter.spaces_of_players(env, players), config.teams)
    game = Game(players, teams, pettingzoo.is_turn_based(env))
    return Makers(name, teams[0].spaces, 1, functools.partial(adapter.made_by, make), game=game)


def _adapted(name: str, env: Any, make: EnvFactory, config: RuntimeConfig) -> tuple[Spaces, EnvFactory]:
    """Returns the spaces of `env`, which came from `make`, and a factory of adapted environments."""
    adapter = Adapter(config)
    with _explained(name):
        return adapter.spaces_of(env), functools.partial(adapter.made_by, make)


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
