"""Play CartPole with no TensorFlow: python examples/serve_onnx.py device/policy.onnx"""

import sys

import gymnasium as gym
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
env, total = gym.make("CartPole-v1"), 0.0
for episode in range(10):
    (observation, _), over = env.reset(seed=episode), False
    while not over:
        actions = session.run(["action"], {"observation": observation[None]})[0]
        observation, reward, terminated, truncated, _ = env.step(actions[0])
        total, over = total + reward, terminated or truncated
print("Mean return:", total / 10)
