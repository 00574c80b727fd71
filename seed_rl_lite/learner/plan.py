"""Settles what the user left open, before anything starts."""

import dataclasses
import itertools
import math
from typing import TypeVar

from seed_rl_lite.actors.config import usable_cores
from seed_rl_lite.envs.images import has_images
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.learner.config import LearnerConfig
from seed_rl_lite.learner.throttle import rounds_ahead
from seed_rl_lite.settings import require

_C = TypeVar("_C", bound=LearnerConfig)
_GROUPS_PER_ACTOR = 2  # One steps while the other awaits its actions.
_LARGE_LAYER = 200 * 200
_MAX_GROUPS = 2**14  # Requests for more would not fit in a pipe.


def is_heavy(config: LearnerConfig, spaces: Spaces) -> bool:
    """Whether arithmetic outweighs the cost of dispatching operations: convolutions or wide layers."""
    widths = [*config.mlp_sizes, *[config.core_size] * 2 * (config.core != "none")]
    return has_images(spaces) or any(a * b >= _LARGE_LAYER for a, b in itertools.pairwise(widths))


def plan(config: _C, source: EnvSource, actor_cores: int) -> _C:
    """`config` with the number of actors, the size of a group and the number of threads filled in."""
    heavy = is_heavy(config, source.spaces)
    if config.ray_address:
        wanted = actor_cores
    elif source.make_vector or heavy:  # The learner has the larger part of the work.
        wanted = actor_cores // 2
    else:  # Even on-policy, inference needs a core of its own.
        wanted = actor_cores - 1
    actors = max(1, wanted) if config.num_actors is None else config.num_actors
    actors *= config.needs_actors
    size = config.env_batch_size or _group_size(config, actors)
    require(
        _can_fill_batches(config, size),
        f"groups of --env_batch_size={size} cannot fill batches of {config.unrolls_per_batch} unrolls within "
        f"--max_policy_lag={config.max_policy_lag}: make it divide --batch_size, or leave it unset",
    )
    require(
        config.num_envs // size <= _MAX_GROUPS,
        f"--num_envs={config.num_envs} makes more than {_MAX_GROUPS:,} groups of {size}: lower it, or raise "
        "--env_batch_size and --batch_size",
    )
    actors = min(actors, config.num_envs // size)
    require(
        not (config.ray_address and config.deterministic and actors > actor_cores),
        f"--deterministic waits for every actor, but the Ray cluster has only {actor_cores} CPUs: lower --num_actors",
    )
    threads = config.num_threads or (usable_cores() if heavy else 1)
    return dataclasses.replace(config, num_actors=actors, env_batch_size=size, num_threads=threads)


def _group_size(config: LearnerConfig, actors: int) -> int:
    largest = max(1, config.num_envs // max(1, actors * _GROUPS_PER_ACTOR))
    divisors = (
        d
        for n in range(1, math.isqrt(config.num_envs) + 1)
        if config.num_envs % n == 0
        for d in (n, config.num_envs // n)
    )
    return max(size for size in divisors if size <= largest and _can_fill_batches(config, size))


def _can_fill_batches(config: LearnerConfig, size: int) -> bool:
    """Whether a group may always start while a batch is incomplete. Otherwise the run would stall."""
    batch = config.unrolls_per_batch
    return size <= rounds_ahead(config) * batch + math.gcd(size, batch)
