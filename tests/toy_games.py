"""A PettingZoo game whose every step can be foreseen."""

import numpy as np
import pettingzoo
from gymnasium import spaces

# Each player's first and last time in the game, what a step pays it, and whether its end is a time limit.
SCRIPT = {"early": (0, 2, 1.0, False), "stayer": (0, 5, 10.0, True), "late": (3, 4, 100.0, False)}


class Relay(pettingzoo.ParallelEnv):
    """The players take 2, 5 and 1 steps, for returns of 2, 50 and 100. Each may take only one action."""

    metadata, possible_agents = {"render_modes": ["rgb_array"]}, list(SCRIPT)

    def __init__(self, render_mode=None, odd_one=None):
        self.render_mode, self.odd_one = render_mode, odd_one

    def observation_space(self, agent):
        return spaces.Dict(action_mask=spaces.MultiBinary(3), time=spaces.Discrete(6, start=1))

    def action_space(self, agent):
        return spaces.Discrete(4 if agent == self.odd_one else 3)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early", "stayer"]
        return self._observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert actions == {agent: list(SCRIPT).index(agent) for agent in self.agents}, actions
        self.time += 1
        seen = [agent for agent, (first, last, *_) in SCRIPT.items() if first <= self.time <= last]
        self.agents = [agent for agent in seen if self.time < SCRIPT[agent][1]]
        rewards = {agent: SCRIPT[agent][2] * (agent in actions) for agent in seen}
        ends = [{x: x not in self.agents and SCRIPT[x][3] == limit for x in seen} for limit in (False, True)]
        return self._observe(seen), rewards, *ends, {agent: {"is_success": agent == "late"} for agent in seen}

    def render(self):
        return np.full((16, 16, 3), 40 * self.time, np.uint8)

    def _observe(self, agents):
        return {x: {"action_mask": np.int8([x == y for y in SCRIPT]), "time": self.time + 1} for x in agents}


class RelayWithInfo(Relay):
    """A `Relay` whose masks are in each player's info."""

    def observation_space(self, agent):
        return super().observation_space(agent)["time"]

    def reset(self, seed=None, options=None):
        return self._moved(*super().reset())

    def step(self, actions):
        return self._moved(*super().step(actions))

    def _moved(self, observations, *rest):
        infos = {x: rest[-1][x] | {"action_mask": observations[x]["action_mask"]} for x in observations}
        return {x: observations[x]["time"] for x in observations}, *rest[:-1], infos


def turn_based():
    return pettingzoo.utils.conversions.parallel_to_aec(Relay())
