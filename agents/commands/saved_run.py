"""Opening a run that has trained: its newest policy, and an environment to play it in."""

import contextlib
import dataclasses
import inspect
import logging
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from seed_rl_lite.config.fields import About, describe, settings
from seed_rl_lite.config.flags import flag_text, parse_settings
from seed_rl_lite.config.resolving import derived_values
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.datasets import Dataset, source_of
from seed_rl_lite.envs.source import EnvFactory, EnvSource, described, make_source
from seed_rl_lite.envs.spaces import can_play
from seed_rl_lite.errors import UserError, require
from seed_rl_lite.evaluation.playing import PlayConfig
from seed_rl_lite.export.loaded_policy import PORTABLE, SEEDED, DamagedExport, read_manifest
from seed_rl_lite.hardware.devices import check_backend, import_tensorflow
from seed_rl_lite.learner.run_spec import RunSpec
from seed_rl_lite.storage.folder import RunFolder

from .. import catalog
from ..policy import TrainedPolicy, load_policy

_log = logging.getLogger("seed_rl_lite")


@settings
class Playing(PlayConfig):
    env_name: Annotated[str, About("Play in this environment, which must have the policy's spaces.")] = ""
    env_kwargs: Annotated[Mapping[str, Any], About("Arguments that differ from the run's, as JSON.")] = (
        dataclasses.field(default_factory=dict)
    )


@settings
class Evaluation(Playing):
    info_keys: Annotated[tuple[str, ...], About("More keys of the final info to report, beside the run's own.")] = ()
    per_episode: Annotated[bool, About("Also list each episode's return.")] = False
    dataset: Annotated[str, About("Show a few-shot policy this dataset's first episodes, and play its task.")] = ""


def flags_of(folder: RunFolder) -> dict[str, str]:
    flags = folder.read_flags()
    require("agent" in flags, f"there is no run in {folder.path}: give the --logdir that train was given")
    return flags


def environment_of(config: RuntimeConfig, factory: EnvFactory | None = None) -> EnvSource:
    """Returns the spaces of a run with these settings, and its environment if it has one."""
    return source_of(vars(config)["dataset"], config, factory) if config.from_datasets else make_source(config, factory)


def environment(
    folder: RunFolder, env: str | EnvFactory | None, how: Playing, info_keys: tuple[str, ...] = (), dataset: str = ""
) -> EnvSource:
    """The run's own or another, whose spaces must be the policy's."""
    require(env is None or how.env_name in ("", env), "give the environment once: as env, or as env_name")
    flags, env, trained_on = flags_of(folder), env or how.env_name or None, _trained_on(folder)
    # A time limit is a matter of learning only, and a dataset keeps the two kinds of ending apart.
    config = _environment_settings(flags | {"time_limits": "bootstrap"})
    kwargs = _arguments_for(env, config, trained_on.get("factory"))
    if left_out := {key: value for key, value in config.env_kwargs.items() if key not in {**kwargs, **how.env_kwargs}}:
        _log.warning("this is another environment than the run's, so it does not get %s", flag_text(left_out))
    name, factory = (env, None) if isinstance(env, str) else (config.env_name, env)
    config = dataclasses.replace(
        config, env_name=name, env_kwargs={**kwargs, **how.env_kwargs}, info_keys=config.info_keys + info_keys
    )
    named_by = dataset or ("" if config.env_name or trained_on.get("factory") else _first_dataset(flags))
    source = Dataset(named_by, config.observation_keys).environment(config) if named_by and env is None else None
    if source is None:
        require(
            factory is not None or bool(config.env_name),
            f"the dataset {named_by} names no environment: pass --env_name"
            if named_by
            else "this run was given an environment factory: pass --env_name, or from Python, evaluate(logdir, env)",
        )
        source = make_source(config, factory)
    if trained_on.get("spaces"):
        check_spaces(trained_on["spaces"], source)
    return source


def check_spaces(trained_on: Sequence[str], source: EnvSource) -> None:
    theirs = source.spaces.summary()
    require(
        can_play(trained_on, theirs),
        f"the policy was trained on {'; '.join(trained_on)}, but {source.name} has {'; '.join(theirs)}: score it on "
        "an environment with the same spaces",
    )


def show_task(policy: TrainedPolicy, folder: RunFolder, dataset: str, varied: bool) -> None:
    """Shows a few-shot policy its task: that of `dataset`, or in the run's own environment, the run's first."""
    flags = flags_of(folder)
    if not policy.needs_demonstrations:
        return
    require(bool(dataset) or not varied, "this policy must be shown its task: evaluate it with --dataset")
    keys = _environment_settings(flags).observation_keys
    policy.imitate(Dataset(dataset or _first_dataset(flags), keys).examples(int(flags.get("context_episodes", 1))))


@contextlib.contextmanager
def current_export(
    folder: RunFolder,
    best: bool,
    source: EnvSource | None = None,
    needs: Collection[str] = (),
    in_float32: bool = False,
) -> Iterator[tuple[Path, TrainedPolicy]]:
    """The run's own export, or a fresh one from the checkpoint if that is missing, behind or damaged.

    A fresh one is also preferred to one that lacks a function that the caller `needs`, and
    with `in_float32`, to one of a run with mixed precision.
    """
    directory, own = folder.model(best), None
    manifest = read_manifest(directory)
    if is_current := manifest is not None and manifest["steps"] >= folder.newest_checkpoint_steps():
        with contextlib.suppress(DamagedExport):
            own = load_policy(directory)
    if own is None and directory.exists() and (manifest is None or is_current):
        _log.warning("%s is damaged, so the policy comes from the checkpoint", directory)
    with tempfile.TemporaryDirectory() as scratch:
        lacking = set(needs) - (own.functions if own else set())
        if own is None or lacking or in_float32:
            try:
                _rebuild(folder, best, source, Path(scratch, "model"), in_float32)
                directory, own = Path(scratch, "model"), load_policy(Path(scratch, "model"))
            except UserError:
                if own is None:
                    raise
                if lacking := lacking - {PORTABLE}:  # That is an error, which its user raises.
                    lack = "--seed does not reach its samples" if SEEDED in lacking else "it has no inspect"
                    _log.warning("this export is outdated, so %s: call train() again to renew it", lack)
        yield directory, own


def _environment_settings(flags: Mapping[str, str]) -> RuntimeConfig:
    own = {
        x.name: flags[x.name] for x in describe(RuntimeConfig).values() if x.group == "Environment" and x.name in flags
    }
    return RuntimeConfig(**parse_settings(RuntimeConfig, own))


def _first_dataset(flags: Mapping[str, str]) -> str:
    return flags.get("dataset", "").partition(",")[0]


def _arguments_for(env: str | EnvFactory | None, config: RuntimeConfig, run_factory: str | None) -> Mapping[str, Any]:
    """The run's `env_kwargs` are its own environment's. Another factory gets only those that it cannot do without."""
    if env is None or isinstance(env, str):
        return config.env_kwargs if env is None or env.rpartition(":")[2] == config.env_name.rpartition(":")[2] else {}
    if run_factory == described(env) or not config.env_kwargs or not callable(env):
        return config.env_kwargs
    if run_factory is None and not config.env_name:  # The run had a factory, and does not say which.
        kwargs = {key: value for key, value in config.env_kwargs.items() if key not in getattr(env, "keywords", ())}
        if kwargs:
            _log.warning("taking this for the run's own factory, and passing it %s", flag_text(kwargs))
        return kwargs
    needed = [name for name, x in inspect.signature(env).parameters.items() if x.default is inspect.Parameter.empty]
    return {key: value for key, value in config.env_kwargs.items() if key in needed}


def _trained_on(folder: RunFolder) -> Mapping[str, Any]:
    manifest = read_manifest(folder.model()) or {}
    if manifest.get("spaces") and manifest["steps"] >= folder.newest_checkpoint_steps():
        return manifest
    import_tensorflow()
    from seed_rl_lite.storage import checkpoints

    with contextlib.suppress(UserError):  # A whole export needs no checkpoint.
        if checkpoint := checkpoints.newest(folder.checkpoints):
            return checkpoint.record
    return {}


def _rebuild(folder: RunFolder, best: bool, source: EnvSource | None, target: Path, in_float32: bool) -> None:
    import_tensorflow()
    check_backend()
    from seed_rl_lite.export.exporter import Exporter
    from seed_rl_lite.storage import checkpoints
    from seed_rl_lite.storage.state import RunState

    flags, checkpoint = flags_of(folder), checkpoints.newest(folder.checkpoints)
    if checkpoint is None:
        raise UserError(f"{folder.path} has no checkpoint yet: let it train for longer")
    nameable = bool(flags["env_name"] or flags.get("dataset"))
    importable = not flags["agent"].startswith("__main__:") and "<" not in flags["agent"]
    require(
        importable and not checkpoint.record["custom_encoder"] and bool(source or nameable),
        "this run has no current export, and used Python objects that are not in its folder: call train() again, "
        "which exports it",
    )
    config_class = catalog.find(flags["agent"])
    # The devices that it was trained on need not exist here.
    flags |= {"device": "auto"} | ({"mixed_precision": "false"} if in_float32 else {})
    config = config_class(**parse_settings(config_class, flags))
    if source is None or (source.spaces.summary() != checkpoint.record["spaces"] and nameable):
        source = environment_of(config)
    state = RunState(RunSpec(dataclasses.replace(config, **derived_values(config, source.spaces)), source))
    weights = state.policy_weights(checkpoint, best)
    Exporter(state.agent.policy, state.about | {"factory": checkpoint.record["factory"]}).write(
        target, weights, checkpoint.record["steps"]
    )
