"""Makes the environment in which a trained run's policy plays."""

import dataclasses
import inspect
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from seed_rl_lite import fingerprints
from seed_rl_lite.config.fields import AUTO, About, describe, settings, unless_auto
from seed_rl_lite.config.flags import parse_settings
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.datasets import Dataset
from seed_rl_lite.envs.source import EnvFactory, EnvSource, make_source
from seed_rl_lite.envs.spaces import can_play
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.evaluation.playing import PlayConfig

from ..policy import TrainedPolicy
from .saved_run import SavedRun
from .sources import check_stored_code, trust_code

_log = logging.getLogger("seed_rl_lite")


@settings
class Playing(PlayConfig):
    """The options that `evaluate` and `record` share."""

    env_name: Annotated[str, About("Play in this environment, which must have the policy's spaces.")] = ""
    env_kwargs: Annotated[
        Mapping[str, Any], About("Environment arguments that override the run's, as a JSON object.")
    ] = dataclasses.field(default_factory=dict)
    env_wrappers: Annotated[str, About("Use these wrappers in place of the run's. [] means none.")] = ""


@settings
class Evaluation(Playing):
    """The options of `evaluate`."""

    info_keys: Annotated[tuple[str, ...], About("Also report these keys of each episode's final info.")] = ()
    opponent: Annotated[str, About("In a game, play against random moves, or against this run or export.")] = ""
    team: Annotated[str, About("In a game, score only this team.")] = ""
    max_set_size: Annotated[int | None, About("The most items in a set. none derives it.", least=1)] = None
    per_episode: Annotated[bool, About("Also list each episode's return.")] = False
    dataset: Annotated[str, About("Give a few-shot policy this dataset's first episodes, and play its task.")] = ""


def environment(
    run: SavedRun, env: str | EnvFactory | None, given: Playing, info_keys: tuple[str, ...] = (), dataset: str = ""
) -> EnvSource:
    """Returns the environment to play in, and checks that its spaces match the policy's.

    It is the run's own environment, unless `env`, `given.env_name` or `dataset` names another.
    """
    require(env is None or given.env_name in ("", env), "give the environment once: as env, or as env_name")
    flags, env, trained_on = run.flags, env or given.env_name or None, run.trained_on
    typed = {"env_name": env if isinstance(env, str) else "", "env_wrappers": given.env_wrappers}
    stored = ["env_name"] * (env is None) + ["env_wrappers"] * (not given.env_wrappers)
    check_stored_code(run.folder, flags, stored, "if you trust it, pass {flag}")
    flags = flags | ({"env_wrappers": given.env_wrappers} if given.env_wrappers else {})
    # --time_limits affects only learning, and a recorded dataset must tell truncation from termination.
    config = _environment_settings(flags | {"time_limits": "bootstrap"})
    kwargs = {**_arguments_for(env, config, trained_on.get("factory")), **given.env_kwargs}
    if left_out := {key: value for key, value in config.env_kwargs.items() if key not in kwargs}:
        _log.warning("this is another environment than the run's, so it does not get its %s", ", ".join(left_out))
    name, factory = (env, None) if isinstance(env, str) else (config.env_name, env)
    config = dataclasses.replace(config, env_name=name, env_kwargs=kwargs, info_keys=config.info_keys + info_keys)
    named_by = dataset or ("" if config.env_name or trained_on.get("factory") else _first_dataset(flags))
    source = None
    require(
        env is not None or bool(named_by) or not flags.get("serve"),
        "this run was trained by simulators that connect to it, and has no environment to play in: pass --env_name",
    )
    if named_by and env is None:
        task = Dataset(named_by, config.observation_keys)
        if named_by != _first_dataset(flags):  # The run's values for the task's own arguments pose another task.
            kwargs = {key: x for key, x in kwargs.items() if key in given.env_kwargs or key not in task.env.arguments}
        source = task.environment(dataclasses.replace(config, env_kwargs=kwargs))
    if source is None:
        require(
            factory is not None or bool(config.env_name),
            f"the dataset {named_by} names no environment: pass --env_name"
            if named_by
            else "this run was given an environment factory: pass --env_name, or from Python, evaluate(logdir, env)",
        )
        size = getattr(given, "max_set_size", None)
        is_own = fingerprints.same(trained_on.get("factory") or "", fingerprints.fingerprint(factory))
        is_own &= config.env_name == flags.get("env_name") and not (given.env_kwargs or given.env_wrappers)
        source = make_source(config, factory) if is_own and not size else _with_room(config, factory, size)
        if dataset:
            Dataset(dataset, config.observation_keys).check_fits(source.spaces, source.name)
    if trained_on.get("spaces") and not source.game:  # A match checks the spaces of each player.
        check_spaces(trained_on["spaces"], source)
    trust_code(typed)
    return source


def _with_room(config: RuntimeConfig, factory: EnvFactory | None, max_set_size: int | None) -> EnvSource:
    """Makes a source with room for sets of `max_set_size`, or else of the run's size or any larger that it needs."""
    try:
        source = make_source(dataclasses.replace(config, max_set_size=max_set_size or AUTO), factory)
    except UserError:
        if max_set_size or config.max_set_size == AUTO:
            raise
        return make_source(config, factory)  # The size of a game's sets cannot be derived.
    sets = source.spaces.set_options
    is_smaller = not max_set_size and sets and sets.size < (unless_auto(config.max_set_size) or 0)
    return make_source(config, factory) if is_smaller else source


def check_spaces(trained_on: Sequence[str], source: EnvSource) -> None:
    """Raises a `UserError` unless a policy that was trained on those spaces can act in `source`."""
    theirs = source.spaces.summary()
    require(
        can_play(trained_on, theirs),
        f"the policy was trained on {'; '.join(trained_on)}, but {source.name} has {'; '.join(theirs)}: evaluate it on "
        "an environment with the same spaces",
    )


def show_task(policy: TrainedPolicy, flags: Mapping[str, str], dataset: str, varied: bool) -> None:
    """Gives a few-shot policy the demonstrations of its task. Any other policy is left as it is.

    They come from `dataset`, or else from the run's first dataset. If the environment is `varied` from the run's own,
    it may pose another task, so `dataset` is required.
    """
    if not policy.needs_demonstrations:
        return
    require(bool(dataset) or not varied, "this few-shot policy needs demonstrations of its task: pass --dataset")
    keys = _environment_settings(flags).observation_keys
    policy.imitate(Dataset(dataset or _first_dataset(flags), keys).examples(int(flags.get("context_episodes", 1))))


def _environment_settings(flags: Mapping[str, str]) -> RuntimeConfig:
    names = {name for name, setting in describe(RuntimeConfig).items() if setting.group == "Environment"} | {"teams"}
    own = {name: text for name, text in flags.items() if name in names}
    return RuntimeConfig(**parse_settings(RuntimeConfig, own))


def _first_dataset(flags: Mapping[str, str]) -> str:
    return flags.get("dataset", "").partition(",")[0]


def _arguments_for(env: str | EnvFactory | None, config: RuntimeConfig, run_factory: str | None) -> Mapping[str, Any]:
    """Returns those of the run's `env_kwargs` that apply to `env`.

    The run's own environment gets all of them, another id gets none, and another factory only its required arguments.
    """
    if env is None or isinstance(env, str):
        ids = {name.rpartition(":")[2] for name in (env or config.env_name, config.env_name)}
        same_id = len(ids) == 1 and re.search(r"-v\d+$", ids.pop())  # A module only registers an id.
        return config.env_kwargs if env in (None, config.env_name) or same_id else {}
    if (
        fingerprints.same(run_factory or "", fingerprints.fingerprint(env))
        or not config.env_kwargs
        or not callable(env)
    ):
        return config.env_kwargs
    if run_factory is None and not config.env_name:  # The run used a factory, but did not record which.
        kwargs = {key: value for key, value in config.env_kwargs.items() if key not in getattr(env, "keywords", ())}
        if kwargs:
            _log.warning("assuming that this is the run's own factory, and passing it the run's %s", ", ".join(kwargs))
        return kwargs
    needed = [name for name, x in inspect.signature(env).parameters.items() if x.default is inspect.Parameter.empty]
    return {key: value for key, value in config.env_kwargs.items() if key in needed}
