"""Gathers the sources of a run's settings: what the user passes, the run folder, and `--init_checkpoint`."""

from collections.abc import Mapping
from typing import Any

from seed_rl_lite.config.fields import defaults, describe
from seed_rl_lite.config.flags import parse_settings
from seed_rl_lite.config.resolving import Sources
from seed_rl_lite.config.runtime import is_same_agent
from seed_rl_lite.errors import require
from seed_rl_lite.storage.files import user_path
from seed_rl_lite.storage.folder import RunFolder

from ..catalog import AGENTS
from ..config import RunConfig

_NETWORK_SIZES = ("mlp_sizes", "activation", "core_size", "min_value", "max_value")


def sources_for(cls: type[RunConfig], passed: Mapping[str, Any], preset: Mapping[str, Any] = {}) -> Sources[RunConfig]:
    """Returns all that `config.resolving.resolve` needs, for a new run or for the one in the `logdir`."""
    values = {**defaults(cls), **passed}
    stored = stored_flags(values["logdir"], names_task=bool({"env_name", "dataset"} & passed.keys()))
    if not stored:
        return Sources(cls, passed, {**preset, **parse_settings(cls, _network_of(values["init_checkpoint"]))})
    agent = stored.pop("agent", cls.agent)
    require(
        is_same_agent(cls, agent),
        f"the run was made with --agent={agent} (now {cls.agent}): use the same, or start anew in another --logdir",
    )
    unknown = ", ".join(f"--{name}" for name in sorted(stored.keys() - describe(cls).keys()))
    require(
        not unknown or cls not in AGENTS.values(),
        f"the run has the settings {unknown}, which {cls.agent} lacks: resume it from the script that began it, or "
        "upgrade seed-rl-lite if a newer release did",
    )
    stored.pop("logdir", None)  # The folder may have been moved.
    return Sources(cls, passed, preset, parse_settings(cls, stored))


def stored_flags(logdir: str, names_task: bool) -> dict[str, str]:
    """Returns the flags of the run to resume, if there is one.

    A run without a checkpoint starts afresh. It keeps its flags only if the command names no task of its own, since
    the flags may be why it failed.
    """
    folder = RunFolder(logdir) if logdir else None
    return folder.read_flags() if folder and (folder.newest_checkpoint_steps() or not names_task) else {}


def _network_of(init_checkpoint: str) -> dict[str, str]:
    """Returns the network flags of the run that `--init_checkpoint` names, since its weights fit only that network."""
    path = user_path(init_checkpoint)
    runs = [place for place in (path, *path.parents[:2]) if init_checkpoint and (place / "checkpoints").is_dir()]
    stored = RunFolder(runs[0]).read_flags() if runs else {}
    return {name: stored[name] for name in _NETWORK_SIZES if name in stored}
