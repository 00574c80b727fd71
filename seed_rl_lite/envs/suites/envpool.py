"""Configures EnvPool to report true scores and to use the run's seeds."""

import functools
from collections.abc import Callable
from typing import Any

from seed_rl_lite.envs.layers import replaced
from seed_rl_lite.errors import require

MODULE = "envpool"
_FALSIFYING = ("reward_clip", "episodic_life", "zero_discount_on_life_loss")


def maker(envpool: Any, name: str) -> Callable[..., Any]:
    """Returns a factory for an EnvPool task, or for one of EnvPool's `make` functions.

    Each pool has one thread by default, because parallelism comes from the actors.
    """
    if name in ("make", "make_gym", "make_gymnasium"):
        return functools.partial(_make, None)
    require(name in envpool.list_all_envs(), f"EnvPool has no task {name}: see envpool.list_all_envs()")
    return functools.partial(_make, name)


def is_pool(env: Any) -> bool:
    """Returns whether `env` is an EnvPool environment, possibly wrapped."""
    return any(base.__module__.startswith(f"{MODULE}.") for base in type(env.unwrapped).__mro__)


def check(env: Any) -> None:
    """Raises `UserError` if the pool's settings would distort the logged scores, or if it has several players."""
    config = env.unwrapped.config
    for name in _FALSIFYING:
        require(
            not config.get(name),
            f"EnvPool's {name} would falsify the logged scores: leave it out; --max_abs_reward=1 clips rewards for "
            "learning only",
        )
    require(config["max_num_players"] == 1, "EnvPool's tasks with several players are not supported")


def frames_in_a_step(env: Any) -> int:
    """Returns an Atari pool's frame skip. It returns 1 for other tasks, whose skip is part of the physics."""
    config = env.unwrapped.config
    return config["frame_skip"] if "noop_max" in config else 1


def seeded(env: Any, seed: int) -> Any:
    """Returns `env` with its pool rebuilt from `seed` inside the same wrappers, since a pool ignores `reset`'s seed."""
    pool, spec = env.unwrapped, env.unwrapped.spec
    again = type(pool)(type(spec)(spec.config._replace(seed=seed, env_seed=[], batch_size=pool.num_envs)))
    vars(again).update(vars(pool) | vars(again))  # `envpool.make` sets the options of rendering on the finished pool.
    pool.close()
    return replaced(env, pool, again)


def _make(task: str | None, num_envs: int, **kwargs: Any) -> Any:
    import envpool

    kwargs.pop("env_type", None)
    return envpool.make_gymnasium(task or kwargs.pop("task_id"), **{"num_threads": 1, **kwargs, "num_envs": num_envs})
