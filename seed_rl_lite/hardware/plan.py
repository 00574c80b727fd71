"""Chooses the numbers of actors, groups and threads for this machine and this environment."""

import dataclasses
import itertools
import math
from typing import TypeVar

from seed_rl_lite.actors.cores import usable_cores
from seed_rl_lite.config.fields import unless_auto
from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.images import has_convolutions, has_images
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import Spaces
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.sizes import rounds_ahead, sizes_of

_C = TypeVar("_C", bound=RuntimeConfig)
_LARGE_LAYER = 200 * 200
_LARGE_PRODUCT = 3e7  # Multiplications in a layer, over all the rows of an update.
_FEW_CORES = 3
_FULL_VECTOR = 32  # A vector environment with fewer sub-environments than this steps no faster.
_MAX_GROUPS = 2**14  # The requests for more groups would not fit in a pipe.


def _widest_layer(config: RuntimeConfig) -> int:
    widths = [*config.mlp_sizes, *[config.core_size] * 2 * (config.core != "none")]
    return max((a * b for a, b in itertools.pairwise(widths)), default=0)


def is_heavy(config: RuntimeConfig, spaces: Spaces) -> bool:
    """Returns whether the network has convolutions or wide layers, so that arithmetic outweighs dispatch overhead."""
    return has_convolutions(config, spaces) or _widest_layer(config) >= _LARGE_LAYER


def has_large_products(config: RuntimeConfig, spaces: Spaces) -> bool:
    """Returns whether an update is mostly non-recurrent matrix products that are large enough to use a core each."""
    layer = 0 if has_convolutions(config, spaces) or config.core != "none" else _widest_layer(config)
    return layer >= _LARGE_LAYER and layer * sizes_of(config).rows_per_update >= _LARGE_PRODUCT


def fitted(config: _C, source: EnvSource) -> _C:
    """Returns `config` adjusted to the environment.

    If the emulator skips frames, `num_action_repeats` is set to count them. If one environment takes several slots,
    `num_envs` is rounded to whole environments, and so is a batch that the groups could not otherwise fill.
    """
    seats = source.seats if config.needs_actors else 1

    def rounded(slots: int) -> int:
        return seats * 2 ** max(0, round(math.log2(slots / seats)))  # A power of two allows many group sizes.

    if config.atari_mode == "standard" and config.needs_actors:  # A dataset's steps are counted, not its frames.
        config = dataclasses.replace(config, num_action_repeats=source.repeats * source.own_repeats)
    require(
        (unless_auto(config.env_batch_size) or seats) % seats == 0,
        f"--env_batch_size must be a multiple of {seats}, the number of slots that each environment takes",
    )
    if config.num_envs % seats:
        config = dataclasses.replace(config, num_envs=rounded(config.num_envs))
    # Each team gets its players' share of a batch.
    fits = _can_fill_batches(config, seats) and not (
        len(source.teams) > 1 and sizes_of(config).unrolls_per_batch % seats
    )
    return config if fits else dataclasses.replace(config, batch_size=rounded(config.batch_size))


def plan(config: _C, source: EnvSource, actor_cores: int) -> _C:
    """Returns `config` with `num_actors`, `env_batch_size` and `num_threads` filled in, given `actor_cores` CPUs."""
    if config.serve:
        config = dataclasses.replace(config, num_actors=0, env_batch_size=1)
    if config.ray_address:
        wanted = actor_cores
    elif source.make_vector or is_heavy(config, source.spaces):  # The learner has the larger part of the work.
        wanted = actor_cores // 2
    else:  # On a small machine, a core reserved for inference would be mostly idle.
        wanted = actor_cores - (actor_cores > _FEW_CORES)
    chosen = unless_auto(config.num_actors)
    actors = (max(1, wanted) if chosen is None else chosen) * config.needs_actors
    size = unless_auto(config.env_batch_size) or _group_size(
        config, actors * _groups_each(config, source, actors, actor_cores), source.seats if config.needs_actors else 1
    )
    require(
        _can_fill_batches(config, size),
        f"groups of --env_batch_size={size} cannot fill batches of {sizes_of(config).unrolls_per_batch} unrolls within "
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
    threads = unless_auto(config.num_threads) or _threads(config, source.spaces, actors)
    return dataclasses.replace(config, num_actors=actors, env_batch_size=size, num_threads=threads)


def _groups_each(config: RuntimeConfig, source: EnvSource, actors: int, cores: int) -> int:
    """Returns the number of groups per actor.

    With two, one steps while the other waits for its actions, but there are twice as many inference calls.
    """
    if config.ray_address:
        return 2
    if actors >= cores:  # The learner runs on the core of whichever actor waits.
        return 1
    cheap = source.make_vector is not None and not is_heavy(config, source.spaces)
    return 1 if cheap and config.num_envs < 2 * _FULL_VECTOR * actors else 2


def _threads(config: RuntimeConfig, spaces: Spaces, actors: int) -> int:
    """Returns the number of threads for one operation. TensorFlow runs two independent operations at a time."""
    if not is_heavy(config, spaces):
        return 1
    if has_large_products(config, spaces):
        return max(1, usable_cores() // 2)
    if has_images(spaces) and rounds_ahead(config) and sizes_of(config).uses_per_step <= 1 and not config.ray_address:
        return max(1, usable_cores() - actors)  # Acting continues during updates, and is as much work.
    return usable_cores()


def _group_size(config: RuntimeConfig, groups: int, seats: int) -> int:
    """Returns the largest valid group size that divides `num_envs` into at least `groups` groups, if possible."""
    largest = max(seats, config.num_envs // max(1, groups))
    divisors = (
        d
        for n in range(1, math.isqrt(config.num_envs) + 1)
        if config.num_envs % n == 0
        for d in (n, config.num_envs // n)
    )
    return max(size for size in divisors if size <= largest and size % seats == 0 and _can_fill_batches(config, size))


def _can_fill_batches(config: RuntimeConfig, size: int) -> bool:
    """Returns whether a group of `size` may always start while a batch is incomplete. If not, the run would stall."""
    batch = sizes_of(config).unrolls_per_batch
    return size <= rounds_ahead(config) * batch + math.gcd(size, batch)
