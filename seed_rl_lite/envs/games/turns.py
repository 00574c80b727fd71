"""Gives a turn-based game the `reset` and `step` of a parallel one."""

import collections
import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from seed_rl_lite.envs.layers import Proxy, Result
from seed_rl_lite.errors import BadData


class Turns(Proxy):
    """Steps an AEC environment from one move to the next.

    `step` takes the action of the player who is to move. Its five dicts have an entry for each player whose episode
    has ended since, and for the one who is to move next. A reward is all that the player has got since its last move.
    `reset` returns no player, and a `step` without an action then finds the first.
    """

    _audits: bool
    _audit: "_Audit | None"

    def __init__(self, env: Any) -> None:
        super().__init__(env, _audits=False, _audit=None)

    def audit_rewards(self) -> None:
        """Checks from the next game on that `last()` adds up each player's `rewards`, which costs a little time."""
        self._audits = True

    def reset(self, seed: int | None = None) -> Result:
        self.env.reset(seed=seed)
        self._audit = _Audit() if self._audits else None
        return {}, {}

    def step(self, actions: Mapping[Any, Any]) -> Result:
        env, news = self.env, {}
        for action in actions.values():
            env.step(action)
            if self._audit:
                self._audit.paid(getattr(env, "rewards", {}))
        while agents := env.agents:
            if (player := env.agent_selection) not in agents:
                raise BadData(f"the game gives the turn to {player!r}, who is not in its `agents`: select one who is")
            observation, reward, terminated, truncated, info = env.last()
            if self._audit:
                self._audit.shown(player, reward)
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
        if self._audit and not agents:
            self._audit.conclude()
        observations, *rest = ({player: own[part] for player, own in news.items()} for part in range(5))
        return {player: x for player, x in observations.items() if x is not None}, *rest


class _Audit:
    """Finds, in one game, the two usual mistakes by which `last()` gives other rewards than the game has paid."""

    def __init__(self) -> None:
        self._totals, self._earlier = collections.Counter[Any](), collections.Counter[Any]()
        self._turns: list[
            tuple[float, float, float]
        ] = []  # The reward shown, and those paid in all and since the last.

    def paid(self, rewards: Mapping[Any, Any]) -> None:
        self._totals.update({player: np.sum(reward).item() for player, reward in rewards.items()})

    def shown(self, player: Any, reward: Any) -> None:
        total = self._totals[player]
        self._turns.append((np.sum(reward).item(), total, total - self._earlier[player]))
        self._earlier[player] = total

    def conclude(self) -> None:
        if any(total for _, total, _ in self._turns) and not any(shown for shown, *_ in self._turns):
            raise BadData("the game pays `rewards`, but last() gives only 0: end its step() with _accumulate_rewards()")
        is_total, is_recent = (all(math.isclose(x[0], x[part], rel_tol=1e-4) for x in self._turns) for part in (1, 2))
        if is_total and not is_recent:
            raise BadData(
                "the game's last() gives a player the same rewards again at each turn: in step(), set "
                "_cumulative_rewards[mover] = 0 before _accumulate_rewards()"
            )
