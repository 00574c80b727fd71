"""Train by self-play on your own turn-based game: here, Nim with one pile."""

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv

from seed_rl_lite.agents import PPOConfig, evaluate, load_policy, train

MOST_STONES = 15


class Nim(AECEnv):
    """Two players take one, two or three stones in turn. Whoever takes the last stone wins."""

    def __init__(self):
        self.metadata, self.possible_agents = {"name": "nim"}, ["first", "second"]
        self.rng = np.random.default_rng()

    def observation_space(self, agent):
        return gym.spaces.Dict(stones=gym.spaces.Discrete(MOST_STONES + 1), action_mask=gym.spaces.MultiBinary(3))

    def action_space(self, agent):
        return gym.spaces.Discrete(3, start=1)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.stones = int(self.rng.integers(8, MOST_STONES + 1))
        self.agents, self.agent_selection = self.possible_agents.copy(), "first"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return {"stones": self.stones, "action_mask": np.int8([taken <= self.stones for taken in (1, 2, 3)])}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:  # Each player gets one more turn, in which it sees how the game ended.
            return self._was_dead_step(action)
        self.stones -= action
        self.agent_selection = other = "second" if mover == "first" else "first"
        self._cumulative_rewards[mover] = 0  # It has seen its rewards so far.
        if self.stones == 0:
            self.rewards, self.terminations = {mover: 1, other: -1}, dict.fromkeys(self.agents, True)
        self._accumulate_rewards()


if __name__ == "__main__":
    train(PPOConfig(logdir="runs/nim", total_environment_frames=30_000), Nim)
    scores = evaluate("runs/nim", Nim, opponent="random", num_episodes=200)
    print("Share of games won against random play:", scores["win_rate"])

    policy = load_policy("runs/nim")
    piles = [stones for stones in range(3, MOST_STONES + 1) if stones % 4]
    moves = [policy.act({"stones": stones, "action_mask": [1, 1, 1]}) for stones in piles]
    print("Share of winning moves found:", np.mean(np.equal(moves, np.mod(piles, 4))))  # Leave a multiple of four.
