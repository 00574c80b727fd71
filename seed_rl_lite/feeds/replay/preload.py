"""Fills a replay buffer from offline datasets."""

import logging
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.datasets import open_datasets
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.datasets.rows import Rows
from seed_rl_lite.feeds.replay.config import ReplaySizes
from seed_rl_lite.feeds.unroll import Layout, Rollout
from seed_rl_lite.networks.towers import TowerPolicy

_log = logging.getLogger(__name__)


def dataset_rounds(sizes: ReplaySizes, layout: Layout, rng: np.random.Generator) -> Iterator[Rollout]:
    """Yields the datasets' episodes as rounds of unrolls, until they run out or the buffer would be full.

    The episodes are shuffled, and distributed among the environments' streams.
    """
    config, policy = sizes.config, layout.policy
    length, rows = config.unroll_length, Rows(layout, config.time_limits == "terminal")
    require(not policy.has_memory or isinstance(policy, TowerPolicy), "with a memory, --dataset needs a TowerPolicy")
    datasets = open_datasets(config.dataset, config)
    for dataset in datasets if policy.spaces.mask_input else ():  # Targets would bootstrap from forbidden actions.
        require(
            dataset.has_masks(),
            f"the environment has an action mask, but the dataset {dataset.name} stores none: make it again with "
            "`seed-rl-lite record` from a new run, or with Minari's DataCollector(record_infos=True)",
        )
    places = [(dataset, index) for dataset in datasets for index in range(len(dataset))]
    episodes = (places[i][0].episode(places[i][1], policy.spaces) for i in rng.permutation(len(places)))
    streams, state = [rows.padding(0)] * config.num_envs, layout.empty(1, config.num_envs).state
    advance = tf.function(lambda history: policy.burnt_in(history, length).state, autograph=False)  # type: ignore[attr-defined]
    taken = 0
    for _ in range((sizes.rows_per_env - 1 - sizes.item_stride) // length):
        unrolls = rows.padding(config.num_envs, length + 1)
        for env, stream in enumerate(streams):
            while len(stream) <= length and (episode := next(episodes, None)) is not None:
                stream = np.concatenate([stream, rows.of(episode)])
            unrolls[env, : len(stream)], streams[env] = stream[: length + 1], stream[length:]
        rollout = rows.rollout(unrolls)
        if rollout.done.all():
            break
        rollout.state, taken = state, taken + int((~rollout.done[:-1]).sum())
        yield rollout
        if policy.has_memory:
            state = advance(rollout.unroll(~rollout.done[:-1]).history).numpy()
    if taken < (total := sum(dataset.steps for dataset in datasets)):
        _log.warning("the buffer takes %d of the dataset's %d steps: raise --replay_buffer_size for more", taken, total)
