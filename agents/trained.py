"""Opening a run that has trained: its newest policy, and an environment to play it in."""

import contextlib
import dataclasses
import inspect
import logging
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from seed_rl_lite.envs.config import EnvConfig
from seed_rl_lite.envs.source import EnvFactory, EnvSource, described, resolve
from seed_rl_lite.envs.spaces import can_play
from seed_rl_lite.errors import UserError
from seed_rl_lite.learner.devices import check_backend, import_tensorflow
from seed_rl_lite.runs.folder import RunFolder, flag_text
from seed_rl_lite.runs.recipe import Recipe
from seed_rl_lite.runs.served import DamagedExport, LoadedPolicy, load_policy, read_manifest
from seed_rl_lite.settings import require

from . import catalog
from .flags import parse_settings

_log = logging.getLogger("seed_rl_lite")


def flags_of(folder: RunFolder) -> dict[str, str]:
    flags = folder.read_flags()
    require("agent" in flags, f"there is no run in {folder.path}: give the --logdir that train was given")
    return flags


def environment(folder: RunFolder, env: str | EnvFactory | None, info_keys: tuple[str, ...]) -> EnvSource:
    """The run's own, or `env`, whose spaces must be the policy's."""
    config = EnvConfig(**parse_settings(EnvConfig, flags_of(folder)))
    require(
        env is not None or bool(config.env_name),
        "this run was given an environment factory: score it from Python, with evaluate(logdir, env)",
    )
    trained_on = _trained_on(folder)
    kwargs = _arguments_for(env, config, trained_on.get("factory"))
    if left_out := {key: value for key, value in config.env_kwargs.items() if key not in kwargs}:
        _log.warning("this is another environment than the run's, so it does not get %s", flag_text(left_out))
    name, factory = (env, None) if isinstance(env, str) else (config.env_name, env)
    config = dataclasses.replace(config, env_name=name, env_kwargs=kwargs, info_keys=config.info_keys + info_keys)
    source = resolve(config, factory, folder.is_of_first_release)
    ours, theirs = trained_on.get("spaces"), source.spaces.summary()
    require(
        ours is None or can_play(ours, theirs),
        f"the policy was trained on {'; '.join(ours or ())}, but {source.name} has {'; '.join(theirs)}: score it on "
        "an environment with the same spaces",
    )
    return source


@contextlib.contextmanager
def current_export(
    folder: RunFolder, best: bool, source: EnvSource | None = None, seeded: bool = False
) -> Iterator[tuple[Path, LoadedPolicy]]:
    """The run's own export, or a fresh one from the checkpoint if that is missing, behind or damaged.

    An export of format 1 cannot be `seeded`, so for that a fresh one is preferred.
    """
    directory, own = folder.model(best), None
    manifest = read_manifest(directory)
    if manifest is not None and manifest["steps"] >= folder.newest_checkpoint_steps():
        with contextlib.suppress(DamagedExport):
            own = load_policy(directory)
    if (
        own is None
        and directory.exists()
        and (manifest is None or manifest["steps"] >= folder.newest_checkpoint_steps())
    ):
        _log.warning("%s is damaged, so the policy comes from the checkpoint", directory)
    with tempfile.TemporaryDirectory() as scratch:
        if own is None or (seeded and not own.can_seed):
            try:
                _rebuild(folder, best, source, Path(scratch, "model"))
                directory, own = Path(scratch, "model"), load_policy(Path(scratch, "model"))
            except UserError:
                if own is None:
                    raise
                _log.warning("--seed does not reach this export's samples: call train() again, which exports it anew")
        yield directory, own


def _arguments_for(env: str | EnvFactory | None, config: EnvConfig, run_factory: str | None) -> Mapping[str, Any]:
    """The run's `env_kwargs` are its own environment's. Another factory gets only those that it cannot do without."""
    if env is None or isinstance(env, str):
        return config.env_kwargs if env is None or env.rpartition(":")[2] == config.env_name.rpartition(":")[2] else {}
    if run_factory == described(env) or not config.env_kwargs or not callable(env):
        return config.env_kwargs
    if run_factory is None and not config.env_name:  # Format 1 does not say which factory it had.
        kwargs = {key: value for key, value in config.env_kwargs.items() if key not in getattr(env, "keywords", ())}
        if kwargs:
            _log.warning("taking this for the run's own factory, and passing it %s", flag_text(kwargs))
        return kwargs
    needed = [name for name, x in inspect.signature(env).parameters.items() if x.default is inspect.Parameter.empty]
    return {key: value for key, value in config.env_kwargs.items() if key in needed}


def _trained_on(folder: RunFolder) -> Mapping[str, Any]:
    manifest = read_manifest(folder.model()) or {}
    if "spaces" in manifest and manifest["steps"] >= folder.newest_checkpoint_steps():
        return manifest
    import_tensorflow()
    from seed_rl_lite.runs import checkpoints

    with contextlib.suppress(UserError):  # A whole export needs no checkpoint.
        if checkpoint := checkpoints.newest(folder.checkpoints):
            return checkpoint.record
    return {}


def _rebuild(folder: RunFolder, best: bool, source: EnvSource | None, target: Path) -> None:
    import_tensorflow()
    check_backend()
    from seed_rl_lite.runs import checkpoints
    from seed_rl_lite.runs.export import Exporter
    from seed_rl_lite.runs.state import RunState

    flags, checkpoint = flags_of(folder), checkpoints.newest(folder.checkpoints)
    require(checkpoint is not None, f"{folder.path} has no checkpoint yet: let it train for longer")
    assert checkpoint is not None
    importable = not flags["agent"].startswith("__main__:") and "<" not in flags["agent"]
    require(
        importable and not checkpoint.record["custom_encoder"] and bool(source or flags["env_name"]),
        "this run has no current export, and used Python objects that are not in its folder: call train() again, "
        "which exports it",
    )
    config_class = catalog.find(flags["agent"])
    # The devices that it was trained on need not exist here.
    config = config_class(**parse_settings(config_class, flags | {"device": "auto"}))
    if source is None or (source.spaces.summary() != checkpoint.record["spaces"] and config.env_name):
        source = resolve(config, first_release=folder.is_of_first_release)
    state = RunState(Recipe(config, source))
    weights = state.policy_weights(checkpoint, best)
    Exporter(state.agent.policy, state.trained_on | {"factory": checkpoint.record.get("factory")}).write(
        target, weights, checkpoint.record["steps"]
    )
