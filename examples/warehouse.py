"""Writes warehouse.csv, the logs of a warehouse whose staff take turns at ordering by different rules of thumb.

The simulator stands for the real warehouse. Nothing in docs/offline.md trains on it.
"""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np

DAYS = 60
ORDERS = (0, 10, 20, 40)
FORECASTS = {"cold": 5, "hot": 20, "mild": 11}  # The mean demand in each weather.
RULES = (
    lambda stock, arriving, rng: 0,  # Forgets to order.
    lambda stock, arriving, rng: 3 if stock < 70 else 0,  # Hoards.
    lambda stock, arriving, rng: rng.integers(4),  # Has no plan.
    lambda stock, arriving, rng: 2 if stock + arriving < 15 else 0,  # Orders late.
    lambda stock, arriving, rng: 1,  # Always orders the same.
)


class Warehouse(gym.Env):
    """Sells ice cream. An order arrives after two nights, and stock costs money and melts."""

    observation_space = gym.spaces.Dict(categories=gym.spaces.Discrete(3), numbers=gym.spaces.Box(0, np.inf, (2,)))
    action_space = gym.spaces.Discrete(len(ORDERS))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.arriving = 0, 0
        self.stock, self.weather = self.np_random.integers(40), self.np_random.integers(3)
        return self.observation(), {}

    def step(self, action):
        rng, order = self.np_random, ORDERS[action]
        sold = min(self.stock, rng.poisson(list(FORECASTS.values())[self.weather]))
        profit = 5.0 * sold - 2.0 * order - 6.0 * (order > 0) - 0.3 * self.stock
        self.stock, self.arriving = rng.binomial(self.stock - sold, 0.9) + self.arriving, order
        self.day, self.weather = self.day + 1, self.weather if rng.random() < 0.8 else rng.integers(3)
        return self.observation(), profit, False, self.day == DAYS, {}

    def observation(self):
        return {"categories": self.weather, "numbers": np.float32([self.stock, self.arriving])}


def write_logs(path, seasons=300, seed=0):
    """Writes one row for each day of each season. Another member of staff takes over every five days."""
    env, rng = Warehouse(), np.random.default_rng(seed)
    with Path(path).open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["season", "date", "weather", "stock", "arriving", "order", "profit", "profit so far"])
        for season in range(seasons):
            env.reset(seed=int(rng.integers(2**31)))
            total = 0.0
            for day in range(DAYS):
                if day % 5 == 0:
                    rule = RULES[rng.integers(len(RULES))]
                seen = [np.datetime64("2025-06-01") + day, list(FORECASTS)[env.weather], env.stock, env.arriving]
                action = rule(env.stock, env.arriving, rng)
                profit = round(env.step(action)[1], 2)
                total = round(total + profit, 2)
                table.writerow([f"S{season}", *seen, ORDERS[action], profit, total])


if __name__ == "__main__":
    write_logs("warehouse.csv")
