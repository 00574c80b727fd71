"""PettingZoo games whose every step can be foreseen."""

import os
import pathlib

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


# Each move's player, its rewards, and the players whose game it ends, with whether that is a termination.
MOVES = [
    ("twice", {"late": 1}, {}),
    ("twice", {"twice": 2}, {}),
    ("late", {"twice": 4, "idle": 100}, {}),
    ("out", {"late": 8}, {}),
    ("twice", {"out": -16, "twice": 32}, {"out": True}),
    ("late", {"twice": -64, "late": 64, "idle": 1000}, {"twice": True, "late": False, "idle": True}),
]


class Council(pettingzoo.AECEnv):
    """One player moves twice in a row, one is paid before its first move, one is knocked out, and one never moves.

    An observation is the seat, the number of moves so far and the number of the game. Each may take only its seat's
    action. With `uneven`, the spaces of `late` differ. If there is no file at `crash`, a process exits in mid-game.
    """

    metadata, possible_agents = {"render_modes": ["rgb_array"]}, ["twice", "late", "out", "idle"]

    def __init__(self, render_mode=None, uneven=False, crash=""):
        self.render_mode, self.uneven, self.crash, self.games = render_mode, uneven, crash, 0

    def observation_space(self, agent):
        return spaces.Box(0, 1e6, (3 + (self.uneven and agent == "late"),))

    def action_space(self, agent):
        return spaces.Discrete(4 + (self.uneven and agent == "late"))

    def reset(self, seed=None, options=None):
        self.time, self.games, self.agents, self.agent_selection = 0, self.games + 1, self.possible_agents[:], "twice"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, x) for x in (0, 0, False, False)
        )
        self.infos = {x: {"action_mask": self._seat(x) == np.arange(self.action_space(x).n)} for x in self.agents}

    def observe(self, agent):
        return np.resize(np.float32([self._seat(agent), self.time, self.games]), self.observation_space(agent).shape)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        assert (mover, action) == (MOVES[self.time][0], self._seat(mover))
        if self.crash and (self.games, self.time) == (4, 3) and not pathlib.Path(self.crash).exists():
            pathlib.Path(self.crash).touch()
            os._exit(7)
        _, rewards, ends = MOVES[self.time]
        self.time, self._cumulative_rewards[mover] = self.time + 1, 0
        self.rewards = {x: rewards.get(x, 0) for x in self.agents}
        self._accumulate_rewards()
        for agent, terminated in ends.items():
            self.terminations[agent], self.truncations[agent] = terminated, not terminated
        self.agent_selection = MOVES[self.time % len(MOVES)][0]
        self._deads_step_first()

    def render(self):
        return np.full((16, 16, 3), 40 * self.time, np.uint8)

    def state(self):
        return np.float32([self.time, -self.games])

    def _seat(self, agent):
        return self.possible_agents.index(agent)


class Duel(pettingzoo.ParallelEnv):
    """Each player names a number, three times. `payoff` gives their rewards. An observation is the seat and a tag."""

    def __init__(self, payoff="higher wins", players=("red", "blue")):
        self.payoff, self.possible_agents, self.metadata = payoff, list(players), {}

    def observation_space(self, agent):
        return spaces.Box(0, 1e7, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.time, self.tag, self.agents = 0, self.rng.integers(10**7), self.possible_agents[:]
        return self._observe(), {}

    def step(self, actions):
        self.time, named = self.time + 1, np.array([actions[x] for x in self.agents], float)
        rewards = {
            "higher wins": named - named.mean(),
            "constant sum": named - named.mean() + 5,
            "pursuit": [named[0] + named[1] / 2, *-named[:1].repeat(len(named) - 1)],
            "shared": np.full(len(named), named.sum()),
            "own": named,
            "none": 0 * named,
        }[self.payoff]
        players, self.agents = self.agents, self.agents * (self.time < 3)
        ends = dict.fromkeys(players, not self.agents)
        return self._observe(), dict(zip(players, rewards, strict=True)), ends, dict.fromkeys(players, False), {}

    def _observe(self):
        return {x: np.float32([seat, self.tag]) for seat, x in enumerate(self.possible_agents)}


class Crew(pettingzoo.ParallelEnv):
    """Four rowers have Discrete actions, and one pilot has Box actions. Each game lasts 20 steps."""

    metadata, possible_agents = {}, ["rower_0", "rower_1", "rower_2", "rower_3", "pilot_0"]

    def __init__(self, terminates=False):
        self.terminates = terminates

    def observation_space(self, agent):
        return spaces.Discrete(21)

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if agent == "pilot_0" else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, list(self.possible_agents)
        return self._for_all(0), self._for_all({})

    def step(self, actions):
        self.time += 1
        self.agents = self.agents if self.time < 20 else []
        ends = [self._for_all(not self.agents and self.terminates == kind) for kind in (True, False)]
        return self._for_all(self.time), self._for_all(1.0), *ends, self._for_all({})

    def _for_all(self, value):
        return dict.fromkeys(self.possible_agents, value)
