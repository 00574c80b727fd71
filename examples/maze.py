"""The custom environment that curriculum.py trains on."""

import gymnasium as gym
import numpy as np


class Maze(gym.Env):
    """Walk around a wall to the far corner. At `level` n, an episode starts n steps from that corner."""

    observation_space, action_space = gym.spaces.Box(0, 11, (2,)), gym.spaces.Discrete(4)
    PATH = (*((0, y) for y in range(11)), *((x, 11) for x in range(11)), *((11, 11 - y) for y in range(12)))
    MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))

    def __init__(self, level=33):
        self.level = level

    def set_level(self, level):
        self.level = level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time, self.episode_level = self.PATH[-1 - self.level], 0, self.level
        return np.float32(self.place), {}

    def step(self, action):
        wanted = tuple(np.add(self.place, self.MOVES[action]))
        self.place, self.time = wanted if wanted in self.PATH else self.place, self.time + 1
        there, info = self.place == self.PATH[-1], {"level": self.episode_level}
        late = self.time >= 2 * self.episode_level + 5
        return np.float32(self.place), float(there), there, late, info | {"is_success": there}
