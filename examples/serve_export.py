"""Play CartPole with an export and TensorFlow alone: python examples/serve_export.py runs/cartpole/saved_model"""

import json
import sys

import gymnasium as gym
import numpy as np
import tensorflow as tf

model = tf.saved_model.load(sys.argv[1])
act = model.signatures["serving_default"]  # Or "sample", to sample actions from the policy.

envs = gym.make_vec("CartPole-v1", 20)
observations, _ = envs.reset(seed=0)
returns, playing = np.zeros(20), np.ones(20, bool)
while playing.any():
    actions = act(observation=observations)["action"].numpy()
    observations, rewards, terminated, truncated, _ = envs.step(actions)
    returns += rewards * playing
    playing &= ~(terminated | truncated)
print(json.dumps({"mean_return": returns.mean()}))
