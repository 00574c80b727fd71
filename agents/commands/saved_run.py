"""Opens a trained run: it finds the run's newest policy, and makes an environment to play it in."""

import contextlib
import dataclasses
import inspect
import logging
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from seed_rl_lite import fingerprints
from seed_rl_lite.config.fields import About, describe, settings
from seed_rl_lite.config.flags import flag_text, parse_settings
from seed_rl_lite.config.resolving import derived_values
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.datasets import Dataset, source_of
from seed_rl_lite.envs.source import EnvFactory, EnvSource, make_source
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
    """The options that `evaluate` and `record` share."""

    env_name: Annotated[str, About("Play in this environment, which must have the policy's spaces.")] = ""
    env_kwargs: Annotated[
        Mapping[str, Any], About("Environment arguments that override the run's, as a JSON object.")
    ] = dataclasses.field(default_factory=dict)


@settings
class Evaluation(Playing):
    """The options of `evaluate`."""

    info_keys: Annotated[tuple[str, ...], About("Also report these keys of each episode's final info.")] = ()
    per_episode: Annotated[bool, About("Also list each episode's return.")] = False
    dataset: Annotated[str, About("Give a few-shot policy this dataset's first episodes, and play its task.")] = ""


def flags_of(folder: RunFolder) -> dict[str, str]:
    """Returns a run's stored flags, or raises a `UserError` if the folder holds no run."""
    flags = folder.read_flags()
    require("agent" in flags, f"there is no run in {folder.path}: give the --logdir that train was given")
    return flags


def environment_of(config: RuntimeConfig, factory: EnvFactory | None = None) -> EnvSource:
    """Returns the spaces of a run with these settings, and its environment if it has one."""
    return source_of(vars(config)["dataset"], config, factory) if config.from_datasets else make_source(config, factory)


def environment(
    folder: RunFolder, env: str | EnvFactory | None, given: Playing, info_keys: tuple[str, ...] = (), dataset: str = ""
) -> EnvSource:
    """Returns the environment to play in, and checks that its spaces match the policy's.

    It is the run's own environment, unless `env`, `given.env_name` or `dataset` names another.
    """
    require(env is None or given.env_name in ("", env), "give the environment once: as env, or as env_name")
    flags, env, trained_on = flags_of(folder), env or given.env_name or None, _trained_on(folder)
    # --time_limits affects only learning, and a recorded dataset must tell truncation from termination.
    config = _environment_settings(flags | {"time_limits": "bootstrap"})
    kwargs = {**_arguments_for(env, config, trained_on.get("factory")), **given.env_kwargs}
    if left_out := {key: value for key, value in config.env_kwargs.items() if key not in kwargs}:
        _log.warning("this is another environment than the run's, so it does not get %s", flag_text(left_out))
    name, factory = (env, None) if isinstance(env, str) else (config.env_name, env)
    config = dataclasses.replace(config, env_name=name, env_kwargs=kwargs, info_keys=config.info_keys + info_keys)
    named_by = dataset or ("" if config.env_name or trained_on.get("factory") else _first_dataset(flags))
    source = None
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
        source = make_source(config, factory)
        if dataset:
            Dataset(dataset, config.observation_keys).check_fits(source.spaces, source.name)
    if trained_on.get("spaces"):
        check_spaces(trained_on["spaces"], source)
    return source


def check_spaces(trained_on: Sequence[str], source: EnvSource) -> None:
    """Raises a `UserError` unless a policy that was trained on those spaces can act in `source`."""
    theirs = source.spaces.summary()
    require(
        can_play(trained_on, theirs),
        f"the policy was trained on {'; '.join(trained_on)}, but {source.name} has {'; '.join(theirs)}: evaluate it on "
        "an environment with the same spaces",
    )


def show_task(policy: TrainedPolicy, folder: RunFolder, dataset: str, varied: bool) -> None:
    """Gives a few-shot policy the demonstrations of its task. Any other policy is left as it is.

    They come from `dataset`, or else from the run's first dataset. If the environment is `varied` from the run's own,
    it may pose another task, so `dataset` is required.
    """
    flags = flags_of(folder)
    if not policy.needs_demonstrations:
        return
    require(bool(dataset) or not varied, "this few-shot policy needs demonstrations: evaluate it with --dataset")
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
    """Yields the folder of an up-to-date export, and the policy loaded from it.

    This is the run's own export, unless that is missing, damaged or older than the newest checkpoint. In those cases a
    temporary export is built from the checkpoint.

    Args:
        folder: The run folder.
        best: Whether to use the best policy instead of the last one.
        source: An environment with the policy's spaces, for a run whose flags do not name one.
        needs: The functions that the caller will use. An export that lacks one is rebuilt if possible.
        in_float32: Whether to rebuild the export without mixed precision, if possible.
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
                if lacking := lacking - {PORTABLE}:  # Without PORTABLE, `convert` raises an error itself.
                    lack = "its sampling ignores --seed" if SEEDED in lacking else "it has no inspect signature"
                    _log.warning("this export is outdated, so %s: call train() again to update it", lack)
        yield directory, own


def _environment_settings(flags: Mapping[str, str]) -> RuntimeConfig:
    names = {name for name, setting in describe(RuntimeConfig).items() if setting.group == "Environment"}
    own = {name: text for name, text in flags.items() if name in names}
    return RuntimeConfig(**parse_settings(RuntimeConfig, own))


def _first_dataset(flags: Mapping[str, str]) -> str:
    return flags.get("dataset", "").partition(",")[0]


def _arguments_for(env: str | EnvFactory | None, config: RuntimeConfig, run_factory: str | None) -> Mapping[str, Any]:
    """Returns those of the run's `env_kwargs` that apply to `env`.

    The run's own environment gets all of them, another id gets none, and another factory only its required arguments.
    """
    if env is None or isinstance(env, str):
        return config.env_kwargs if env is None or env.rpartition(":")[2] == config.env_name.rpartition(":")[2] else {}
    if (
        fingerprints.same(run_factory or "", fingerprints.fingerprint(env))
        or not config.env_kwargs
        or not callable(env)
    ):
        return config.env_kwargs
    if run_factory is None and not config.env_name:  # The run used a factory, but did not record which.
        kwargs = {key: value for key, value in config.env_kwargs.items() if key not in getattr(env, "keywords", ())}
        if kwargs:
            _log.warning("assuming that this is the run's own factory, and passing it %s", flag_text(kwargs))
        return kwargs
    needed = [name for name, x in inspect.signature(env).parameters.items() if x.default is inspect.Parameter.empty]
    return {key: value for key, value in config.env_kwargs.items() if key in needed}


def _trained_on(folder: RunFolder) -> Mapping[str, Any]:
    """Returns a record of the run's `spaces` and `factory`, from a current export or else from the checkpoint."""
    manifest = read_manifest(folder.model()) or {}
    if manifest.get("spaces") and manifest["steps"] >= folder.newest_checkpoint_steps():
        return manifest
    import_tensorflow()
    from seed_rl_lite.storage import checkpoints

    with contextlib.suppress(UserError):  # An intact export is usable even if the checkpoints are not.
        if checkpoint := checkpoints.newest(folder.checkpoints):
            return checkpoint.record
    return {}


def _rebuild(folder: RunFolder, best: bool, source: EnvSource | None, target: Path, in_float32: bool) -> None:
    """Exports the policy of the newest checkpoint to `target`."""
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
