"""An agent in one file: PQN (Gallici et al., 2024), which is Q(lambda) with no replay and no target network.

From this file's folder:

    seed-rl-lite train --agent=custom_agent:PQNConfig --env_name=CartPole-v1 --logdir=runs/pqn
"""

from typing import Annotated

import gymnasium as gym
import keras
import tensorflow as tf

from seed_rl_lite import advantages
from seed_rl_lite.agents.extend import (
    About,
    Agent,
    Descent,
    Fresh,
    Loss,
    RunConfig,
    TowerPolicy,
    masked_mean,
    repeat,
    settings,
)


class QPolicy(TowerPolicy):
    """A Q network with layer normalisation, which keeps Q-learning stable without a target network."""

    def __init__(self, config, setup):
        super().__init__(config, setup.spaces, setup.encoder)
        self.layers = [
            keras.layers.LayerNormalization(),
            keras.layers.Dense(config.head_size),
            keras.layers.LayerNormalization(),
            keras.layers.ReLU(),
            keras.layers.Dense(self.distribution.param_size),
        ]

    def head(self, features):
        for layer in self.layers:
            features = layer(features)
        return features

    def choose(self, action_values, noise):
        return self.distribution.greedy(action_values)


class PQN(Agent):
    feed = Fresh

    def __init__(self, config, setup):
        super().__init__(config, setup, QPolicy(config, setup))
        self.descent = Descent(config, {"policy": self.policy}, self.add_ons)

    def exploration(self, envs, steps):
        """Returns epsilon, the probability of a random action, which falls linearly from 1."""
        config = self.config
        progress = steps * config.num_action_repeats / config.total_environment_frames
        return max(config.final_epsilon, 1 - progress / config.exploration_fraction)

    def update(self, unroll, progress, seed):
        """Computes Q(lambda) targets for a batch of [T, B] steps, then takes gradient steps on random minibatches."""
        config, pace = self.config, self.descent.schedule(progress)
        action_values, _ = self.policy.parameters(unroll.history)  # [T + 1, B, actions]
        # Applied to the greedy action's value, GAE's value target is Peng's Q(lambda) return.
        best = tf.reduce_max(action_values, -1)
        targets, _ = advantages.gae(
            best, unroll.rewards, unroll.terminated, ~unroll.real, config.discounting, config.lambda_
        )

        def minibatch(index):
            order = tf.argsort(tf.random.stateless_uniform([config.batch_size], seed + [0, 1] * index[None]))
            chosen = order[: config.minibatch_unrolls]
            part = tf.nest.map_structure(lambda x: tf.gather(x, chosen, axis=1), (unroll, targets))
            return self.descent.step(self.loss, *part, pace=pace)

        return repeat(config.num_minibatches, minibatch)

    def loss(self, unroll, targets):
        """Returns half the mean squared error between the chosen actions' Q values and the `targets` [T, B]."""
        action_values, features = self.policy.parameters(unroll.now)
        values = tf.reduce_sum(action_values * self.policy.distribution.features(unroll.actions), -1)  # [T, B]
        loss = masked_mean(tf.square(values - targets), unroll.real) / 2
        return Loss(loss, {"losses/Q": loss, "Q/value": masked_mean(values, unroll.real)}, features)


@settings
class PQNConfig(RunConfig):
    entry_point = PQN
    title = "PQN"

    # New defaults for flags that every agent has.
    max_policy_lag: int | None = 0
    mlp_sizes: tuple[int, ...] = (128,)
    activation: str = "relu"
    learning_rate: float = 1e-3
    clip_norm: float | None = 10.0

    lambda_: Annotated[float, About("Lambda of the returns.", least=0, most=1)] = 0.95
    head_size: Annotated[int, About("Units of the normalised layer.", least=1, fixed=True)] = 128
    num_minibatches: Annotated[int, About("Gradient steps on each batch.", least=1)] = 16
    minibatch_unrolls: Annotated[int, About("Unrolls in a gradient step.", least=1)] = 8
    final_epsilon: Annotated[float, About("Where epsilon ends, falling from 1.", least=0, most=1)] = 0.1
    exploration_fraction: Annotated[float, About("The part of the run over which it falls.", above=0, most=1)] = 0.2

    @classmethod
    def handles(cls, spaces):
        return isinstance(spaces.action, gym.spaces.Discrete)
