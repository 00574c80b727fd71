"""Gathers the sources of a run's settings: what the user passes, the run folder, and `--init_checkpoint`."""

import shlex
from collections.abc import Collection, Mapping
from typing import Any

from seed_rl_lite import stored_names
from seed_rl_lite.config import wrappers
from seed_rl_lite.config.addresses import Address
from seed_rl_lite.config.fields import defaults, describe
from seed_rl_lite.config.flags import parse_settings
from seed_rl_lite.config.resolving import Sources
from seed_rl_lite.config.runtime import USUAL_SIMULATORS, RuntimeConfig, is_same_agent
from seed_rl_lite.envs.datasets import source_of
from seed_rl_lite.envs.source import EnvFactory, EnvSource, make_source
from seed_rl_lite.errors import require
from seed_rl_lite.storage.files import user_path
from seed_rl_lite.storage.folder import RunFolder

from ..catalog import AGENTS
from ..config import RunConfig
from .fine_tuning import inherited_flags

# These lead to code or open a port, so the gate checks them.
CODE_FLAGS = ("agent", "env_name", "env_wrappers", "ray_address", "serve")
_NETWORK_SIZES = (
    *("mlp_sizes", "activation", "cnn", "image_channels", "core", "core_size"),
    *("critic", "critic_keys", "min_value", "max_value"),
)


def environment_of(config: RuntimeConfig, factory: EnvFactory | None = None) -> EnvSource:
    """Returns the spaces of a run with these settings, and its environment if it has one."""
    require(not config.serve, "--seeds and tune make their own environments: give --env_name in place of --serve")
    return source_of(vars(config)["dataset"], config, factory) if config.from_datasets else make_source(config, factory)


def sources_for(cls: type[RunConfig], passed: Mapping[str, Any], preset: Mapping[str, Any] = {}) -> Sources[RunConfig]:
    """Returns all that `config.resolving.resolve` needs, for a new run or for the one in the `logdir`."""
    values = {**defaults(cls), **passed}
    stored = stored_flags(values["logdir"], names_task=bool({"env_name", "dataset", "serve"} & passed.keys()))
    if passed.get("serve", stored.get("serve", values["serve"])):
        preset = {**preset, "num_envs": USUAL_SIMULATORS}
    if not stored:
        network = _network_of(values["init_checkpoint"], cls)
        require(
            cls.takes_critic_keys or not network.get("critic_keys"),
            f"the run of --init_checkpoint has --critic_keys, which {cls.agent} cannot take: use that run's --agent",
        )
        return Sources(cls, passed, {**preset, **parse_settings(cls, network)})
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
    check_stored_code(
        RunFolder(values["logdir"]), stored, stored.keys() - passed.keys(), "if you trust it, pass {flag}"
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


def check_stored_code(folder: RunFolder, flags: Mapping[str, str], used: Collection[str], remedy: str) -> None:
    """Sends the names in the stored flags that will be `used` through the gate. `{flag}` in `remedy` is filled in."""
    for flag, name in _code_in({flag: text for flag, text in flags.items() if flag in used}):
        filled = remedy.format(flag=shlex.quote(f"--{flag}={flags[flag]}"))
        if flag == "ray_address":  # A cluster sends pickles back.
            require(stored_names.is_trusted(name), f"{folder.path} names a Ray cluster that is new here: {filled}")
        elif flag == "serve":  # Whoever made the folder knows its token.
            is_safe = Address.parse(flags[flag], "--serve").is_loopback or stored_names.is_trusted(name)
            require(is_safe, f"{folder.path} would open a port to other machines, for those with its token: {filled}")
        else:
            stored_names.check(name, folder.path, filled)


def trust_code(flags: Mapping[str, Any]) -> None:
    """Notes the names in flags that the user has given, or that have passed the gate."""
    for _, name in _code_in(flags):
        stored_names.trust(name)


def _code_in(flags: Mapping[str, Any]) -> list[tuple[str, str]]:
    named = [(flag, flags[flag]) for flag in ("agent", "env_name") if ":" in flags.get(flag, "")]
    named += [("env_wrappers", wrapper.name) for wrapper in wrappers.parsed(flags.get("env_wrappers", ""))]
    addresses = (("ray_address", "ray"), ("serve", "serve"))
    return named + [(flag, f"{kind} {flags[flag]}") for flag, kind in addresses if flags.get(flag)]


def _network_of(init_checkpoint: str, cls: type[RunConfig]) -> dict[str, str]:
    """Returns the network flags of the run that `--init_checkpoint` names, since its weights fit only that network.

    From an `iql` run, it also returns the `inherited_flags` of the agent `cls`.
    """
    path = user_path(init_checkpoint)
    runs = [place for place in (path, *path.parents[:2]) if init_checkpoint and (place / "checkpoints").is_dir()]
    stored = RunFolder(runs[0]).read_flags() if runs else {}
    return {name: stored[name] for name in _NETWORK_SIZES if name in stored} | inherited_flags(cls, stored)
