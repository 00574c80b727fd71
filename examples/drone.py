"""The custom environment that docs/guide.md trains on."""

import gymnasium as gym
import numpy as np


class Drone(gym.Env):
    """Hover at a target height in gusts of `wind`. The observation is the height above the target, and the speed."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Box(0, 1, (1,))

    def __init__(self, wind=0.0):
        self.wind = wind

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.speed, self.time = self.np_random.uniform(-3, 3), 0.0, 0
        return np.float32([self.height, self.speed]), {}

    def step(self, action):
        self.speed += 0.1 * (15 * float(action[0]) - 9.8 - self.speed + self.wind * self.np_random.normal())
        self.height, self.time = self.height + 0.1 * self.speed, self.time + 1
        reward, info = float(np.exp(-abs(self.height))), {"is_success": abs(self.height) < 0.3}
        return np.float32([self.height, self.speed]), reward, False, self.time == 100, info
