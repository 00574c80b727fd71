"""Train on your own environment: here, one with a Dict observation and an action mask."""

import gymnasium as gym
import numpy as np

from seed_rl_lite.agents import VTraceConfig, evaluate, train


class Corridor(gym.Env):
    """Walk to the goal within as many steps as the corridor has cells. The mask keeps you inside it."""

    def __init__(self, cells=8):
        self.cells = cells
        self.action_space = gym.spaces.Discrete(2)  # Left, right.
        self.observation_space = gym.spaces.Dict(
            position=gym.spaces.Discrete(cells),
            goal=gym.spaces.Discrete(cells),
            action_mask=gym.spaces.MultiBinary(2),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.choice(self.cells, 2, replace=False)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.position += 1 if action else -1
        self.time += 1
        arrived = self.position == self.goal
        return self.observe(), float(arrived), arrived, self.time == self.cells, {}

    def observe(self):
        mask = np.int8([self.position > 0, self.position < self.cells - 1])
        return {"position": self.position, "goal": self.goal, "action_mask": mask}


train(VTraceConfig(logdir="runs/corridor", total_environment_frames=50_000), Corridor)
print("Share of goals reached:", evaluate("runs/corridor", Corridor, num_episodes=100)["mean_return"])
