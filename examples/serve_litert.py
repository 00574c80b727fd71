"""Play CartPole with no TensorFlow: python examples/serve_litert.py device/policy.tflite"""

import sys

import gymnasium as gym
from ai_edge_litert.interpreter import Interpreter

act = Interpreter(sys.argv[1]).get_signature_runner()
env, total = gym.make("CartPole-v1"), 0.0
for episode in range(10):
    (observation, _), over = env.reset(seed=episode), False
    while not over:
        actions = act(observation=observation[None])["action"]
        observation, reward, terminated, truncated, _ = env.step(actions[0])
        total, over = total + reward, terminated or truncated
print("Mean return:", total / 10)
