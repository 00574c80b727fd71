"""Gives a turn-based game the `reset` and `step` of a parallel one."""

import copy
from collections.abc import Mapping
from typing import Any

from seed_rl_lite.envs.layers import Proxy, Result
from seed_rl_lite.errors import BadData


class Turns(Proxy):
    """Steps an AEC environment from one move to the next.

    `step` takes the action of the player who is to move. Its five dicts have an entry for each player whose episode
    has ended since, and for the one who is to move next. A reward is all that the player has got since its last move.
    `reset` returns no player, and a `step` without an action then finds the first.
    """

    def reset(self, seed: int | None = None) -> Result:
        self.env.reset(seed=seed)
        return {}, {}

    def step(self, actions: Mapping[Any, Any]) -> Result:
        env, news = self.env, {}
        for action in actions.values():
            env.step(action)
        while agents := env.agents:
            if (player := env.agent_selection) not in agents:
                raise BadData(f"the game gives the turn to {player!r}, who is not in its `agents`: select one who is")
            observation, reward, terminated, truncated, info = env.last()
            if player in news:
                if terminated or truncated:
                    raise BadData(
                        f"the player {player!r} has ended, but stays in the game after step(None): begin step() with "
                        "PettingZoo's _was_dead_step(action) for such a player"
                    )
                break  # It has joined again, and the next step shows that.
            if not (terminated or truncated):
                news[player] = observation, reward, terminated, truncated, info
                break
            news[player] = copy.deepcopy(observation), reward, terminated, truncated, copy.copy(info)
            env.step(None)
        observations, *rest = ({player: own[part] for player, own in news.items()} for part in range(5))
        return {player: x for player, x in observations.items() if x is not None}, *rest
