"""A feed of single transitions from datasets, which also estimates the policy's return on held-out episodes."""

import functools
import logging
import math
from collections.abc import Callable, Iterator

import gymnasium as gym
import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.datasets import open_datasets
from seed_rl_lite.errors import require
from seed_rl_lite.evaluation.off_policy.estimator import Estimator
from seed_rl_lite.evaluation.off_policy.logs import Logs
from seed_rl_lite.feeds.datasets.episode_file import EpisodeFile
from seed_rl_lite.feeds.datasets.rows import Rows
from seed_rl_lite.feeds.unroll import Rollout
from seed_rl_lite.storage.folder import RunFolder

from ..extend import Feed, Observation, Unroll
from .config import IQLConfig
from .held_out import held_out_episodes

_log = logging.getLogger(__name__)


class Transitions(Feed[Unroll]):
    """Yields `unroll_length` stacked batches for each round, each of `batch_size` transitions sampled uniformly."""

    config: IQLConfig
    stacked, wants_feedback = True, False
    _file: EpisodeFile | None = None
    _estimator: Estimator | None = None
    _has_warned = False

    def open(self, make_env: Callable[[], gym.Env]) -> None:
        """Holds out some episodes, and copies the others into an episode file in the run folder."""
        config, spaces = self.config, self.layout.policy.spaces
        self._rows = Rows(self.layout, config.time_limits == "terminal")
        self._file = file = EpisodeFile(self._rows.dtype, RunFolder(config.logdir).path)
        datasets = open_datasets(config.dataset, config, make_env)
        held_out, reason = held_out_episodes(datasets, config.held_out_fraction, spaces)
        places, unused = ((x, index) for x in datasets for index in range(len(x))), set(held_out)
        for dataset, index in (place for place in places if place not in unused):
            file.append(rows := self._rows.of(dataset, index))
            require(
                not self._rows.fields(rows)[-2][:-1].any(),
                f"episode {index} of the dataset {dataset.name} goes on after it terminates: end the episode there",
            )
        self._all, self._ends = file.mapped(), np.cumsum(file.lengths)
        require(self._ends[-1] > 0, "the episodes that are not held out have no steps: lower --held_out_fraction")
        if held_out:
            self._estimator = Estimator(Logs.read(held_out, spaces), quick=True)
        elif config.held_out_fraction:
            _log.warning("no episodes are held out to estimate the return, so the best policy is the last: %s", reason)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def preload(self) -> Iterator[Unroll]:
        """Yields each training step once, for the statistics of observations and rewards."""
        size, total = self.config.batch_size * self.config.unroll_length, self._ends[-1]
        for first in range(0, total, size):
            steps = np.arange(first, first + size)
            yield self._transitions(steps % total)._replace(real=steps[None] < total)

    def batches(self, collected: Rollout | None, real: np.ndarray | None) -> Iterator[Unroll]:
        count, size = self.config.unroll_length, self.config.batch_size
        unroll = self._transitions(self.rng.integers(self._ends[-1], size=count * size))
        yield tf.nest.map_structure(lambda x: x.reshape(len(x), count, size, *x.shape[2:]).swapaxes(0, 1), unroll)

    def with_unroll(self, batch: Unroll, change: Callable[[Unroll], Unroll]) -> Unroll:
        return change(batch)

    def estimates(self) -> dict[str, float]:
        """Returns the estimated return of the greedy policy on the held-out episodes, or NaN if they support none."""
        if self._estimator is None:
            return {}
        estimate = self._estimator.estimate(lambda leaves: [x.numpy() for x in self._act(leaves)])
        if estimate.reason and not self._has_warned:
            self._has_warned = True
            _log.warning("the held-out episodes give no estimate of this policy's return: %s", estimate.reason)
        return {
            "estimate/return": math.nan if estimate.reason else estimate.mean_return,
            "estimate/return_error": math.nan if estimate.reason else estimate.standard_error,
            "estimate/logged_return": estimate.logged_return,
            "estimate/unsupported": estimate.unsupported,
        }

    @functools.cached_property
    def _act(self) -> Callable[[list[np.ndarray]], list[tf.Tensor]]:
        policy = self.layout.policy

        def act(leaves: list[tf.Tensor]) -> list[tf.Tensor]:
            state = tf.zeros([tf.shape(leaves[0])[0], 0])
            return policy.act([x.value for x in policy.weights], Observation(leaves, None), state, None).action

        specs = [tf.TensorSpec([None, *x.space.shape], x.space.dtype) for x in policy.spaces.observation_leaves]
        return tf.function(act, [specs], autograph=False)

    def _transitions(self, steps: np.ndarray) -> Unroll:
        """Returns the transitions [1, N, ...] with these indices among all steps. Each episode has one further row."""
        firsts = steps + np.searchsorted(self._ends, steps, "right")
        rows = self._all.take(firsts[:, None] + [0, 1])
        return self._rows.rollout(rows).unroll(np.ones((1, len(steps)), bool))
