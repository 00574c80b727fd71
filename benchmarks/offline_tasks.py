"""The logs, and the hand-written policies of varied quality, on which offline learning and estimates are judged.

A policy here maps the leaves of N observations to those of N actions.
"""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from examples import warehouse

Policy = Callable[[list[np.ndarray]], list[np.ndarray]]


def swing_up(observation: np.ndarray, pump: float = 2.0, catch: float = 10.0, lean: float = 0.0) -> np.ndarray:
    """Pumps energy into a pendulum with at most the torque `pump`, and holds it at the angle `lean` near the top."""
    cos, sin, speed = observation.T
    energy, angle = speed**2 / 2 + 15 * (cos - 1), np.arctan2(sin, cos)
    swinging = np.clip(-energy * np.where(speed < 0, -1, 1), -pump, pump)
    holding = -catch * (angle - lean) - catch / 5 * speed
    return np.clip(np.where((cos > 0.85) & (catch > 0), holding, swinging), -2, 2)[..., None].astype(np.float32)


def write_pendulum_logs(path: Path, seed: int, episodes: int = 200) -> None:
    """Writes episodes in which a noisy fair controller and a poor one take turns, every 10 to 40 steps."""
    env, rng = gym.make("Pendulum-v1"), np.random.default_rng(seed)
    fair = [swing_up, lambda x: swing_up(x, pump=1.0)]
    poor = [lambda x: rng.uniform(-2, 2, 1), lambda x: -0.5 * x[2:], lambda x: -swing_up(x), lambda x: np.zeros(1)]
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["episode", "cos", "sin", "speed", "torque", "reward"])
        for episode in range(episodes):
            observation, left, turn = env.reset(seed=int(rng.integers(2**31)))[0], 0, rng.integers(2)
            for _ in range(200):
                if not left:
                    left, turn = rng.integers(10, 41), 1 - turn
                    controller = (group := (fair, poor)[turn])[rng.integers(len(group))]
                action, left = np.clip(controller(observation) + rng.normal(0, 0.4), -2, 2), left - 1
                later, reward, *_ = env.step(action)
                table.writerow([episode, *observation, action[0], reward])
                observation = later


def order_up_to(cold: float, hot: float, mild: float) -> Policy:
    """Orders what brings the stock and the goods under way nearest to a level that depends on the weather."""

    def policy(leaves: list[np.ndarray]) -> list[np.ndarray]:
        lacking = np.take([cold, hot, mild], leaves[0]) - leaves[1].sum(1)
        return [np.abs(lacking[:, None] - warehouse.ORDERS).argmin(1)]

    return policy


class Task(NamedTuple):
    make_env: Callable[[], gym.Env]
    write_logs: Callable[[Path, int], None] | None
    columns: dict[str, str]
    policies: dict[str, Policy]


TASKS = {
    "warehouse": Task(
        warehouse.Warehouse,
        lambda path, seed: warehouse.write_logs(path, 600, seed),
        {"episode": "season", "action": "order", "reward": "profit"},
        {
            "never order": lambda x: [np.zeros(len(x[0]), int)],
            "always 10": lambda x: [np.ones(len(x[0]), int)],
            "always 20": lambda x: [np.full(len(x[0]), 2)],
            "always 40": lambda x: [np.full(len(x[0]), 3)],
            **{f"up to {level}": order_up_to(level, level, level) for level in (15, 35, 60, 80)},
            "by weather": order_up_to(18, 55, 32),
            "against the weather": order_up_to(55, 18, 32),
        },
    ),
    "pendulum": Task(
        lambda: gym.make("Pendulum-v1"),
        write_pendulum_logs,
        {"episode": "episode", "action": "torque", "reward": "reward"},
        {
            "no torque": lambda x: [np.zeros((len(x[0]), 1), np.float32)],
            "brake": lambda x: [np.clip(-0.5 * x[0][:, 2:], -2, 2)],
            "spin": lambda x: [np.where(x[0][:, 2:] < 0, -2.0, 2.0)],
            "never catch": lambda x: [swing_up(x[0], catch=0)],
            **{f"pump {pump}": lambda x, pump=pump: [swing_up(x[0], pump)] for pump in (0.1, 0.25, 0.5, 1, 2)},
            "lean": lambda x: [swing_up(x[0], lean=0.3)],
        },
    ),
}


def true_return(task: Task, policy: Policy, episodes: int = 300) -> float:
    """Plays episodes side by side. In each task, they all have one length."""
    envs, total = [task.make_env() for _ in range(episodes)], 0.0
    steps = [(env.reset(seed=10**6 + index)[0], 0.0, False, False) for index, env in enumerate(envs)]
    while not steps[0][3]:
        rows = [list(x.values()) if isinstance(x, dict) else [x] for x, *_ in steps]
        (actions,) = policy([np.array(leaf) for leaf in zip(*rows, strict=True)])
        steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        total += sum(float(step[1]) for step in steps)
    return total / episodes
