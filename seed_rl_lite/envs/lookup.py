"""Resolves `--env_name` to a registered spec or to an environment factory."""

import dataclasses
import importlib
import importlib.metadata
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from seed_rl_lite import user_code
from seed_rl_lite.envs import registry
from seed_rl_lite.envs.suites import envpool
from seed_rl_lite.errors import UserError, missing_extra, one_line, require


def find(name: str) -> EnvSpec | Callable[..., Any]:
    """Returns the spec or the factory that `name` refers to. A registered id wins over a callable of the same name."""
    require(bool(name), "no environment was given: pass --env_name, such as --env_name=CartPole-v1")
    module_name, _, env_id = name.rpartition(":")
    module = user_code.import_module(module_name, "--env_name") if module_name else None
    if module_name == envpool.MODULE:
        return envpool.maker(module, env_id)
    if env_id not in gym.registry:
        if module and callable(found := user_code.lookup(module, env_id)):
            return found
        try:
            importlib.import_module("ale_py")  # Importing it registers the Atari games.
        except ImportError:
            if env_id.startswith("ALE/"):
                raise missing_extra(env_id, "atari") from None
    failures = [] if env_id in gym.registry else _register_plugins(env_id)
    try:
        spec = gym.spec(env_id)
    except gym.error.Error as error:
        versions = [known.id for known in gym.registry.values() if known.id.rpartition("-v")[0] == env_id]
        hint = f"Did you mean {versions[-1]}?" if versions else str(error)
        hint = " ".join([hint, *failures])
        raise UserError(
            f"unknown --env_name {name!r}. {hint} For your own, use module:Id or module:callable"
        ) from error
    return dataclasses.replace(registry.by_value(spec), order_enforce=False)


def _register_plugins(env_id: str) -> list[str]:
    """Runs the installed `gymnasium.envs` entry points until `env_id` is registered, and describes each that failed.

    Packages such as MinAtar register their ids only in this way, although Gymnasium no longer loads entry points.
    """
    failures, plugins = [], importlib.metadata.entry_points(group="gymnasium.envs")
    for plugin in sorted(plugins, key=lambda plugin: not env_id.startswith(plugin.name)):
        try:
            with warnings.catch_warnings(action="ignore"):  # Its ids may have been registered before.
                if callable(register := plugin.load()):
                    register()
        except Exception as error:
            failures.append(f"Registering the ids of {plugin.module} failed with {one_line(error)}.")
        if env_id in gym.registry:
            break
    return failures
