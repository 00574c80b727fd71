"""Train with your own Keras encoder, then load the policy and act with it."""

import gymnasium as gym
import keras

from seed_rl_lite.agents import PPOConfig, load_policy, train


def encoder():
    return keras.Sequential(
        [keras.layers.Dense(64), keras.layers.LayerNormalization(), keras.layers.Activation("gelu")]
    )


config = PPOConfig(logdir="runs/custom-network", total_environment_frames=60_000)
result = train(config, lambda: gym.make("CartPole-v1"), encoder=encoder)

policy, env = load_policy(result.saved_model), gym.make("CartPole-v1")
observation, _ = env.reset(seed=0)
total, done = 0.0, False
while not done:
    observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
    total, done = total + reward, terminated or truncated
print("Return:", total)
