"""A depot that dispatches a van: a set of jobs, a limit on fuel, and traffic that only the simulator knows."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Depot(gym.Env):
    """In each of 20 rounds, the van takes one of the jobs on offer. It earns the fee, give or take the traffic."""

    def __init__(self, max_jobs=8):
        job = spaces.Dict(distance=spaces.Box(0, 1, ()), fee=spaces.Box(0, 1, ()))
        self.observation_space = spaces.Dict(jobs=spaces.Sequence(job), traffic=spaces.Box(-1, 1, ()))
        self.action_space = spaces.Discrete(max_jobs)  # Action i takes job i.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rounds = 0
        return self.offer(), {}

    def step(self, action):
        job, self.rounds = self.jobs[action], self.rounds + 1
        reward, fuel = job["fee"] - self.traffic, job["distance"]
        return self.offer(), reward, False, self.rounds == 20, {"cost": fuel}

    def offer(self):
        count = self.np_random.integers(2, self.action_space.n + 1)
        self.jobs = tuple({"distance": x, "fee": y} for x, y in self.np_random.random((count, 2), np.float32))
        self.traffic = np.float32(self.np_random.uniform(-1, 1))
        return {"jobs": self.jobs, "traffic": self.traffic}
