"""The update that every replay agent follows."""

import abc
from typing import Any

import tensorflow as tf

from seed_rl_lite.learner.agent import Agent, Logs, Unroll
from seed_rl_lite.learner.descent import repeat

from .config import OffPolicyConfig


class OffPolicyAgent(Agent):
    config: OffPolicyConfig

    @abc.abstractmethod
    def learn(self, unroll: Unroll, weights: tf.Tensor, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        """One update from one minibatch, whose importance `weights` are [1, B]. Logs `PRIORITIES`, [B]."""

    def update(self, batch: Any, progress: tf.Tensor, seed: tf.Tensor) -> Logs:
        def minibatch(index: tf.Tensor) -> Logs:
            unroll, weights = tf.nest.map_structure(lambda x: x[index], batch)
            return self.learn(unroll, weights[None], progress, seed + [0, 1] * index[None])

        self.policy.preprocessor.observe([x[:, 0] for x in batch.unroll.history.observation], batch.unroll.real[:, 0])
        return repeat(batch.weights.shape[0], minibatch)
