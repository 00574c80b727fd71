"""Adds an auxiliary loss, which predicts each reward from the agent's features, to PPO and to DQN."""

import keras
import tensorflow as tf

from seed_rl_lite.agents import DQNConfig, PPOConfig, evaluate, train
from seed_rl_lite.agents.extend import AddOn, masked_mean


class RewardPrediction(AddOn):
    def __init__(self, weight=0.5):
        self.weight = weight

    def build(self, config, policy):
        self.distribution = policy.distribution
        self.hidden, self.output = keras.layers.Dense(32, "relu"), keras.layers.Dense(1)

    def loss(self, unroll, features, seed):
        inputs = tf.concat([features, self.distribution.features(unroll.actions)], -1)  # [T, B, F + A]
        error = masked_mean(tf.square(self.output(self.hidden(inputs))[..., 0] - unroll.rewards), unroll.real)
        return self.weight * error, {"reward_error": error}


if __name__ == "__main__":
    for config in (
        PPOConfig(logdir="runs/auxiliary-ppo", total_environment_frames=60_000),
        DQNConfig(logdir="runs/auxiliary-dqn", total_environment_frames=60_000),
    ):
        train(config, "CartPole-v1", add_ons=[RewardPrediction()])
        print(config.agent, evaluate(config.logdir)["mean_return"])
