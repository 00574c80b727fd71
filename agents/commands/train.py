"""The `train` command: it resolves a run's settings, makes its environment, and launches it."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import gymnasium as gym

from seed_rl_lite.config.fields import AUTO
from seed_rl_lite.config.flags import flags_text
from seed_rl_lite.config.resolving import (
    Sources,
    changed_fields,
    derived_values,
    kept_values,
    resolve,
    with_choices_standing,
)
from seed_rl_lite.config.runtime import check_serving, values_of
from seed_rl_lite.envs.critic_keys import acting_spaces
from seed_rl_lite.envs.images import has_convolutions
from seed_rl_lite.envs.source import EnvFactory, EnvSource
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import UserError, import_extra, require
from seed_rl_lite.hardware.memory import check_memory
from seed_rl_lite.hardware.plan import fitted, plan
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.storage.folder import RunFolder
from seed_rl_lite.training.callbacks import Callback
from seed_rl_lite.training.launch import launch

from .. import catalog
from ..config import RunConfig
from ..policy import TrainedPolicy
from . import games
from .playing_env import check_spaces
from .sources import environment_of, sources_for, trust_code

if TYPE_CHECKING:
    from seed_rl_lite.actors.simulator_pool import Simulators
    from seed_rl_lite.learner.add_ons import AddOn
    from seed_rl_lite.networks.encoders import CustomEncoder


@dataclasses.dataclass(frozen=True)
class Result:
    """What `train` returns.

    Attributes:
        steps: The number of steps trained on, over all resumes.
        episode_return: The mean return of the last 100 training episodes, or None if no episode has ended.
        saved_model: The folder of the exported policy. It is the last one, unless that is clearly worse than the best.
    """

    steps: int
    episode_return: float | None
    saved_model: Path


def train(
    config: RunConfig,
    env: str | EnvFactory | None = None,
    *,
    encoder: "CustomEncoder | None" = None,
    add_ons: "Sequence[AddOn]" = (),
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Trains an agent, or resumes the run in `config.logdir`, and exports the policy.

    Args:
        config: An agent's settings. A resumed run keeps its stored value for each field that is at its default.
        env: A Gymnasium id, or a function that makes one environment. The default is `config.env_name`. With
            `config.serve`, there is none.
        encoder: A Keras layer that replaces the CNN and the MLP, or a function that makes one. It always runs in
            inference mode.
        add_ons: Objects that add a loss, a reward, state and logs to the agent's own.
        callbacks: Functions that are called with a `Run` for each row of the metrics.

    Raises:
        UserError: The settings or the environment cannot work. Nothing has been written.
        TrainingError: The run could not go on. It has been saved if that was possible.
    """
    require(isinstance(config, RunConfig), f"config must be an agent's config, such as PPOConfig(), not {config!r}")
    are_functions = isinstance(callbacks, Sequence) and all(map(callable, callbacks))
    require(are_functions, f"callbacks must be a list of functions, not {callbacks!r}")
    require(isinstance(add_ons, Sequence), f"add_ons must be a list, not {add_ons!r}")
    require(env is None or config.env_name in ("", env), "give the environment once: as env, or as config.env_name")
    name, factory = (env, None) if isinstance(env, str) else ("", env)
    passed = changed_fields(config) | ({} if env is None else {"env_name": name})
    return train_from(sources_for(type(config), passed), factory, encoder, add_ons, callbacks)


def train_from(
    sources: Sources[RunConfig],
    factory: EnvFactory | None = None,
    encoder: "CustomEncoder | None" = None,
    add_ons: "Sequence[AddOn]" = (),
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Does the work of `train`, for Python and the command line alike."""
    with _serving(sources, factory) as simulators:
        played = simulators.source() if simulators else _own_environment(sources, factory)
        sources, env = with_observed(sources, played, has_encoder=encoder is not None)
        sources = with_choices_standing(sources, env.spaces)
        resolved, config = _settings_for(sources, env)
        games.check_encoder(encoder, env)
        derived = {**sources.observed, **derived_values(sources.merged(), env.spaces)}
        derived = {name: x for name, x in derived.items() if env.game or name not in games.DERIVED_FOR_GAMES}
        derived = {name: x for name, x in derived.items() if name != "cnn" or has_convolutions(config, env.spaces)}
        kept = kept_values(sources, env.spaces)
        kept = {name: x for name, x in kept.items() if not (env.game and name in games.OBSERVED)}
        notes = {
            "Keeping the run's settings where the defaults differ": kept,
            "Derived from the environment and the other settings": derived,
            f"Adjusted to {env.name}": {k: x for k, x in values_of(config).items() if x != getattr(resolved, k)},
        }
        add_ons, eval_env = catalog.add_ons(config, add_ons), _evaluation_environment(config, played, factory)
        lines = [f"{heading}: {flags_text(values)}" for heading, values in notes.items() if values]
        trust_code(values_of(config))
        row = launch(RunSpec(config, env, encoder, add_ons, eval_env, callbacks, lines), TrainedPolicy, simulators)
    return Result(row["steps"], row["episode_return"], RunFolder(config.logdir).model())


def resolved_for_environment(
    sources: Sources[RunConfig], factory: EnvFactory | None = None
) -> tuple[EnvSource, RunConfig, RunConfig]:
    """Returns a run's environment, its resolved settings, and those adjusted to the environment. It writes nothing."""
    sources, env = with_observed(sources, _own_environment(sources, factory))
    return env, *_settings_for(sources, env)


def with_observed(
    sources: Sources[RunConfig], env: EnvSource, has_encoder: bool = False
) -> tuple[Sources[RunConfig], EnvSource]:
    """Returns `sources` with the settings that one team's spaces cannot decide, and the environment to train on.

    Boards are kept as they are if the user's encoder reads them, or if some team of a game has none.
    """
    sources, env = games.for_training(sources, env, has_encoder)
    merged = sources.merged()
    if merged.cnn == AUTO and (has_encoder or not all(merged.reads_grids(team.spaces) for team in env.teams)):
        sources = dataclasses.replace(sources, observed={**sources.observed, "cnn": "nature"})
    return sources, env


def _own_environment(sources: Sources[RunConfig], factory: EnvFactory | None) -> EnvSource:
    merged = sources.merged()
    require(
        bool(merged.env_name or factory or merged.from_datasets or merged.serve or not sources.stored),
        "this run was given an environment factory, which is not stored: resume it with train(config, factory)",
    )
    return environment_of(merged, factory)


def _settings_for(sources: Sources[RunConfig], env: EnvSource) -> tuple[RunConfig, RunConfig]:
    """Returns the resolved settings and those adjusted to `env`, or raises a `UserError` if they do not suit it."""
    merged = sources.merged()
    able = ", ".join(name for name, other in catalog.AGENTS.items() if all(other.handles(x.spaces) for x in env.teams))
    for team in env.teams:
        actions = " ".join(str(team.spaces.action).split())
        require(merged.handles(team.spaces), f"{merged.agent} cannot act in {actions}: use --agent={able}")
    resolved = resolve(sources, env.spaces)
    config = fitted(resolved, env)
    games.check_game(config, env)
    for team in env.teams:
        config.check_environment(team.spaces, env.make)
    return resolved, config


def _serving(
    sources: Sources[RunConfig], factory: EnvFactory | None
) -> "contextlib.AbstractContextManager[Simulators | None]":
    """Returns the context in which a run with `--serve` listens, after the checks that need no simulator."""
    merged = sources.merged()
    if not merged.serve:
        return contextlib.nullcontext()
    require(factory is None, "with serve, the simulators take the place of env: give only one of them")
    check_serving(merged)
    _check_for_any_spaces(sources)
    import_extra("grpc", "--serve", "service")
    from seed_rl_lite.training.serving import serving

    trust_code(values_of(merged))
    return serving(merged, functools.partial(_check_simulator, sources))


def _check_for_any_spaces(sources: Sources[RunConfig]) -> None:
    """Raises a `UserError` if the settings go together neither for discrete actions nor for continuous ones."""
    box, faults = gym.spaces.Box(-1, 1, (1,)), []
    for spaces in filter(sources.config_class.handles, (Spaces(box, gym.spaces.Discrete(2)), Spaces(box, box))):
        try:
            resolve(sources, spaces)
            return
        except UserError as error:
            faults.append(error)
    if faults:
        raise faults[0]


def _check_simulator(sources: Sources[RunConfig], env: EnvSource) -> None:
    _, config = _settings_for(*with_observed(sources, env))
    check_memory(plan(config, env, 1), env)


def _evaluation_environment(config: RunConfig, env: EnvSource, factory: EnvFactory | None) -> EnvSource | None:
    if not env.has_env:
        require(not config.eval_every_frames, "--eval_every_frames needs an environment: pass --env_name")
        return None
    if not config.eval_env_kwargs:
        return env
    try:
        kwargs = {**config.env_kwargs, **config.eval_env_kwargs}
        other = environment_of(dataclasses.replace(config, env_kwargs=kwargs), factory)
    except UserError as error:
        raise UserError(f"with --eval_env_kwargs, {error}") from error
    require(len(env.teams) == len(other.teams), "--eval_env_kwargs gives the game other teams: keep the run's")
    for ours, theirs in zip(env.teams, other.teams, strict=True):
        check_spaces(acting_spaces(ours.spaces, config.critic_keys).summary(), theirs)
        require(
            theirs.spaces.action == ours.spaces.action or not config.action_set,
            "with --action_set, --eval_env_kwargs must keep the number of actions: use the evaluate command for more",
        )
    return other
