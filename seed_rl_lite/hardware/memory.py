"""Refuses, before it starts, a run that would not fit in memory. The estimates err on the low side."""

import contextlib
import itertools
import math
import resource
import sys

import numpy as np
import psutil

from seed_rl_lite.config.runtime import RuntimeConfig
from seed_rl_lite.envs.images import image_layout
from seed_rl_lite.envs.sets import EDGES_PER_NODE
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import Leaf, Spaces
from seed_rl_lite.envs.steps import size_in_bytes
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.sizes import rounds_ahead, sizes_of
from seed_rl_lite.feeds.stacks import likely_bytes
from seed_rl_lite.free_memory import available_bytes

_BYTES_PER_WEIGHT = 4 * 16  # Two towers, each with a gradient, two moments, and copies for acting and saving.
_BYTES_PER_ACTIVATION = 4 * 2  # A float32 and its gradient.
_BYTES_PER_ACTOR = 25e6
_TENSORFLOW_BYTES = 1e9  # What a process that has compiled a small agent takes.
_TENSORFLOW_ADDRESSES = 2.5e9  # The bytes of address space that TensorFlow maps for its libraries and threads.
_MANY_ENVS, _SAMPLED_ENVS = 2048, 16


def check_memory(config: RuntimeConfig, source: EnvSource) -> None:
    """Raises `UserError`, naming the flag to lower, if the run's estimated memory exceeds what is available."""
    leaves = [(leaf.space.shape, np.dtype(leaf.space.dtype)) for leaf in source.spaces.observation_leaves]
    shared = sum(math.prod(shape) * dtype.itemsize - likely_bytes(shape, dtype) for shape, dtype in leaves)
    needs = _learner_bytes(config, source, shared)
    mapped = psutil.Process().memory_info().vms + _TENSORFLOW_ADDRESSES * ("tensorflow" not in sys.modules)
    for kind, name in ((resource.RLIMIT_AS, "ulimit -v"), (resource.RLIMIT_DATA, "ulimit -d")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            _require_room(needs, max(limit - mapped * (kind == resource.RLIMIT_AS), 1e8), f" under {name}")
    _require_room(needs | _actor_bytes(config, source), available_bytes(), "")


def runs_that_fit(config: RuntimeConfig, source: EnvSource) -> int:
    """Returns how many runs with these settings the memory can hold at once, but at least one."""
    needs = _learner_bytes(config, source) | _actor_bytes(config, source)
    return max(1, int(available_bytes() / (sum(needs.values()) + _TENSORFLOW_BYTES)))


def _learner_bytes(config: RuntimeConfig, source: EnvSource, shared: float = 0) -> dict[str, float]:
    """Estimates the learner's memory, if `shared` bytes of each step in a buffer are frames of the step before."""
    row = size_in_bytes(source, 1024) / 1024
    unrolls = config.num_envs + (rounds_ahead(config) + 2) * sizes_of(config).unrolls_per_batch
    needs = sizes_of(config).buffer_bytes(row - shared) | _network_bytes(config, source.spaces)
    needs["--num_envs, --unroll_length, --batch_size or --max_policy_lag"] = row * unrolls * (config.unroll_length + 1)
    return needs


def _actor_bytes(config: RuntimeConfig, source: EnvSource) -> dict[str, float]:
    needs = {}
    if config.needs_actors and not config.ray_address:
        needs["--num_actors"] = (config.num_actors or 0) * _BYTES_PER_ACTOR
        if config.num_envs >= _MANY_ENVS and source.make_vector is None:
            needs["--num_envs"] = config.num_envs * _bytes_per_env(source) / source.seats
    return needs


def _require_room(needs: dict[str, float], available: float, where: str) -> None:
    needed = sum(needs.values())
    require(
        needed <= available,
        f"the run needs {needed / 1e9:,.1f} GB of memory, but{where} {available / 1e9:,.1f} GB is available: "
        f"lower {max(needs, key=needs.__getitem__)}",
    )


def _network_bytes(config: RuntimeConfig, spaces: Spaces) -> dict[str, float]:
    """Estimates the memory for weights and for activations, each keyed by the flags that control it."""
    leaves = [leaf for leaf in spaces.observation_leaves if not leaf.by_item]
    pixels = sum(math.prod(leaf.space.shape) for leaf in leaves if image_layout(leaf.space))
    inputs = sum(_width(leaf) for leaf in leaves if not image_layout(leaf.space))
    core = [config.core_size] * (config.core != "none")
    widths = [inputs, *config.mlp_sizes, *core, sum(map(_width, spaces.action_leaves))]
    weights = sum(a * b for a, b in itertools.pairwise(widths)) + sum(2 * size**2 for size in core)
    flag = "--core_size" if core and config.core_size > max(config.mlp_sizes, default=0) else "--mlp_sizes"
    activations = sizes_of(config).rows_per_update * (pixels + sum(widths))
    size = spaces.set_options.size if spaces.set_options else 0
    pairs = (size * len(spaces.sets)) ** 2 + sum(2 * EDGES_PER_NODE * size**2 for x in spaces.sets if x.links)
    return {
        "--max_set_size, --batch_size or --unroll_length": sizes_of(config).rows_per_update * pairs * 4,
        flag: weights * _BYTES_PER_WEIGHT,
        f"--batch_size, --unroll_length or {flag}": activations * _BYTES_PER_ACTIVATION,
    }


def _width(leaf: Leaf) -> int:
    return math.prod(leaf.space.shape) if leaf.choices is None else int(leaf.choices.sum())


def _bytes_per_env(source: EnvSource) -> float:
    before = psutil.Process().memory_info().rss
    with contextlib.ExitStack() as stack:
        for _ in range(_SAMPLED_ENVS):
            stack.callback(source.make().close)
        return max(0, psutil.Process().memory_info().rss - before) / _SAMPLED_ENVS
