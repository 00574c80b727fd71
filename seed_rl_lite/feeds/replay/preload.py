"""Fills a replay buffer from offline datasets."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.datasets import open_datasets
from seed_rl_lite.envs.source import EnvFactory
from seed_rl_lite.errors import require
from seed_rl_lite.feeds.datasets.episode_file import EpisodeFile
from seed_rl_lite.feeds.datasets.rows import Rows
from seed_rl_lite.feeds.replay.config import ReplaySizes
from seed_rl_lite.feeds.unroll import Layout, Rollout
from seed_rl_lite.networks.towers import TowerPolicy


def dataset_rounds(
    sizes: ReplaySizes, layout: Layout, rng: np.random.Generator, make_env: EnvFactory
) -> Iterator[Rollout]:
    """Yields all the steps of the datasets, as rounds of unrolls.

    The episodes are shuffled and joined, and the result is cut into one equal stream for each environment. An episode
    that is cut continues in the next stream, with the recurrent state that it has reached.
    """
    config, policy = sizes.config, layout.policy
    length, rows = config.unroll_length, Rows(layout, config.time_limits == "terminal")
    require(not policy.has_memory or isinstance(policy, TowerPolicy), "with a memory, --dataset needs a TowerPolicy")
    advance = tf.function(lambda history: policy.burnt_in(history, length).state, autograph=False)  # type: ignore[attr-defined]
    datasets = open_datasets(config.dataset, config, make_env)
    for dataset in datasets if policy.spaces.mask_input else ():  # Targets would bootstrap from forbidden actions.
        require(
            dataset.stored_mask() is not None,
            f"the environment has an action mask, but the dataset {dataset.name} stores none: make it again with "
            "`seed-rl-lite record` from a new run, or with Minari's DataCollector(record_infos=True)",
        )
    places = [(x, index) for x in datasets for index in range(len(x))]
    with contextlib.closing(EpisodeFile(rows.dtype, Path(config.logdir).expanduser())) as file:
        for dataset, index in (places[i] for i in rng.permutation(len(places))):
            file.append(episode := rows.of(dataset, index))
            require(
                not rows.rollout(episode[None]).terminated[:-1].any(),
                f"episode {index} of the dataset {dataset.name} goes on after it terminates: end the episode there",
            )
        share = sizes.dataset_steps_per_env
        require(file.rows <= share * config.num_envs, "a --dataset is damaged: it has more steps than its total_steps")
        firsts, state = share * np.arange(config.num_envs), layout.empty(1, config.num_envs).state
        ages = firsts - np.take(file.starts, np.searchsorted(file.starts, firsts, "right") - 1)
        lead = int(ages[firsts < file.rows].max()) * policy.has_memory  # The steps that only advance the state.
        for offset in range(-lead // length * length, share, length):
            unrolls = rows.padding(config.num_envs, length + 1)
            for first, target in zip((firsts + offset).tolist(), unrolls.view(np.uint8), strict=True):
                if first >= 0:
                    file.read_rows(first, target)
            rollout = rows.rollout(unrolls)
            rollout.state = state
            if offset >= 0:
                yield rollout
            if policy.has_memory:
                state = advance(rollout.unroll(~rollout.done[:-1]).history).numpy()
