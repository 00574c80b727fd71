"""A simulator that owns its loop, and asks a run for its actions. Start each of these in a terminal of its own:

    seed-rl-lite train --agent=ppo --serve=127.0.0.1:0 --logdir=runs/served --target_return=475
    python examples/simulator.py runs/served

Start the second as often as you like. Gymnasium's CartPole stands in for your game engine or test rig.
"""

import contextlib
import json
import sys
import time
from pathlib import Path

import gymnasium as gym

from seed_rl_lite.client import RunEnded, connect

service_file = Path(sys.argv[1] if len(sys.argv) > 1 else "runs/served", "service.json")
if not service_file.exists():
    print(f"Waiting for the run to write {service_file}", file=sys.stderr)
while not service_file.exists():
    time.sleep(0.2)
service = json.loads(service_file.read_text())

world = gym.make("CartPole-v1")
with (
    contextlib.suppress(RunEnded),
    connect(service["address"], service["token"], world.observation_space, world.action_space) as agent,
):
    while True:
        observation, _ = world.reset()
        action = agent.start(observation)
        while True:
            observation, reward, terminated, truncated, _ = world.step(action)
            if terminated or truncated:
                break
            action = agent.step(observation, reward)
        agent.end(observation, reward, terminated)
print("The run has finished.")
