"""A dataset's episodes as rows of the step format, and as the rounds that actors would have collected."""

import logging
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from seed_rl_lite.envs.datasets import Episode
from seed_rl_lite.envs.spaces import nest
from seed_rl_lite.feeds.config import ReplayBufferConfig
from seed_rl_lite.feeds.unroll import Layout, Rollout
from seed_rl_lite.networks.towers import TowerPolicy
from seed_rl_lite.settings import require

_log = logging.getLogger(__name__)


class Rows:
    """Makes records with a field for each array of `Rollout.by_row`."""

    def __init__(self, layout: Layout, limits_are_terminal: bool) -> None:
        columns = ", ".join([*layout.from_info, *layout.from_policy])
        require(not columns, f"a --dataset cannot fill the columns {columns}: leave out what declares them")
        self._example, self._limits_are_terminal, policy = layout.empty(1, 1), limits_are_terminal, layout.policy
        self.dtype = np.dtype([("", x.dtype, x.shape[2:]) for x in self._example.by_row()])
        specs = [tf.TensorSpec([None, *x.space.shape], x.space.dtype) for x in policy.spaces.action_leaves]
        draws = tf.function(lambda *x: policy.distribution.from_action(nest(policy.spaces.action, x)), autograph=False)
        self._draws = draws.get_concrete_function(*specs)

    def of(self, episode: Episode) -> np.ndarray:
        """[T + 1], the last of them final."""
        rows = np.zeros(len(episode.reward) + 1, self.dtype)
        *observation, reward, action, terminated, done = self.fields(rows)
        for field, values in zip(observation, episode.observation, strict=True):
            field[:] = values
        reward[1:], action[:-1] = episode.reward, self._draws(*episode.action)
        terminated[-1], done[-1] = episode.terminated or self._limits_are_terminal, True
        return rows

    def fields(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows[name] for name in self.dtype.names or ()]

    def filler(self, *shape: int) -> np.ndarray:
        rows = np.zeros(shape, self.dtype)
        self.fields(rows)[-1][:] = True
        return rows

    def rollout(self, rows: np.ndarray) -> Rollout:
        """From [B, T + 1]. It shares their memory."""
        return self._example.with_rows(self.fields(rows.T))


def dataset_rounds(config: ReplayBufferConfig, layout: Layout, rng: np.random.Generator) -> Iterator[Rollout]:
    """Deals episodes out to the environments' streams, in a random order, until they end or a buffer would be full."""
    policy, length, rows = layout.policy, config.unroll_length, Rows(layout, config.time_limits == "terminal")
    require(not config.has_memory or isinstance(policy, TowerPolicy), "a --dataset cannot give this policy its states")
    datasets = config.datasets()
    places = [(dataset, index) for dataset in datasets for index in range(len(dataset))]
    episodes = (places[i][0].episode(places[i][1], policy.spaces) for i in rng.permutation(len(places)))
    streams, state = [rows.filler(0)] * config.num_envs, layout.empty(1, config.num_envs).state
    advance = tf.function(lambda history: policy.burnt_in(history, length).state, autograph=False)  # type: ignore[attr-defined]
    taken = 0
    for _ in range((config.rows_per_env - 1 - config.item_stride) // length):
        unrolls = rows.filler(config.num_envs, length + 1)
        for env, stream in enumerate(streams):
            while len(stream) <= length and (episode := next(episodes, None)) is not None:
                stream = np.concatenate([stream, rows.of(episode)])
            unrolls[env, : len(stream)], streams[env] = stream[: length + 1], stream[length:]
        rollout = rows.rollout(unrolls)
        if rollout.done.all():
            break
        rollout.state, taken = state, taken + int((~rollout.done[:-1]).sum())
        yield rollout
        if config.has_memory:
            state = advance(rollout.unroll(~rollout.done[:-1]).history).numpy()
    if taken < (total := sum(dataset.steps for dataset in datasets)):
        _log.warning("the buffer takes %d of the dataset's %d steps: raise --replay_buffer_size for more", taken, total)
