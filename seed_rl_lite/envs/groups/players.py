"""Steps groups of PettingZoo parallel games."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from seed_rl_lite.envs.columns import FromFinalInfo
from seed_rl_lite.envs.groups.group import EnvGroup
from seed_rl_lite.envs.info import GAME_COLUMNS
from seed_rl_lite.errors import BadData


@dataclasses.dataclass
class _Tally:
    """The running totals of one game."""

    rewards: float = 0.0
    steps: int = 0  # This is summed over all the players.
    players: set[int] = dataclasses.field(default_factory=set)  # The rows of the players who have taken part.
    finals: list[list[float]] = dataclasses.field(default_factory=list)  # The final columns of each player who left.


class PlayersGroup(EnvGroup):
    """A group of games in which each possible player has a slot. The slot holds padding while its player is absent."""

    def _start(self) -> None:
        source, self._write, self._tallies = self._source, self._checker.writer(), dict[int, _Tally]()
        names = [x for x, column in source.columns.items() if isinstance(column, FromFinalInfo) and column.keys]
        self._finals = [self.steps.info[name] for name in names]
        self._fill_with_padding()
        for first in range(0, len(self.steps.done), source.seats):
            self._busy_with[0] = self._first + first
            self._keep(source.make())
            self._begin(self.envs[-1], first, *self._first_reset(self.envs[-1], first))

    def _step(self) -> None:
        steps, players, actions = self.steps, self._source.players, self._actions()
        steps.reward[:], steps.terminated[:], absent = 0, False, steps.done.tolist()
        for env, first in zip(self.envs, range(0, len(absent), len(players)), strict=True):
            self._busy_with[0] = self._first + first
            if acting := {player: actions[row] for row, player in enumerate(players, first) if not absent[row]}:
                self._record(env, first, set(acting), *env.step(acting))
            else:
                self._begin(env, first, *self._checker.opened(env.reset(), first))

    def _begin(self, env: Any, first: int, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        self._tallies[first] = _Tally()
        self._record(env, first, set(), observations, {}, {}, {}, infos or {})
        if not self._tallies[first].players:
            raise BadData(f"a game of {self._source.name} began with no players: fill its `agents` in reset()")

    def _record(self, env: Any, first: int, acted: set[Any], *results: Mapping[Any, Any]) -> None:
        """Writes the results of one game's step or reset into its players' rows, which begin at `first`."""
        observations, rewards, terminations, truncations, infos = results
        steps, checker, tally, present = self.steps, self._checker, self._tallies[first], set(env.agents)
        if unlisted := present.difference(self._source.players):
            raise BadData(f"{self._source.name} has the player {unlisted.pop()!r}: list it in possible_agents")
        last_to_leave = None
        for row, player in enumerate(self._source.players, first):
            terminated, truncated = (checker.flag(row, flags.get(player)) for flags in (terminations, truncations))
            stays = player in present and not terminated and not truncated
            if player not in acted and not stays:
                self._check_unpaid(player, rewards.get(player))
                continue
            terminated |= not stays and not truncated  # Leaving `agents` without either flag counts as termination.
            if player in observations:
                self._write(row, observations[player])
            elif not terminated:
                raise BadData(f"{self._source.name} gave no observation for {player!r}, who has not terminated")
            checker.put(steps.reward, row, rewards.get(player, 0.0), "reward")
            tally.rewards, tally.steps = tally.rewards + steps.reward[row].item(), tally.steps + (player in acted)
            tally.players.add(row)
            steps.reward[row] *= player in acted  # A player who has just joined has not acted, so gets no reward.
            steps.terminated[row], steps.done[row] = terminated, not stays
            self._info.check_for_mask(infos.get(player))
            self._info.write(row, infos.get(player), starts=player not in acted, ends=not stays)
            if not stays:
                tally.finals.append([array[row] for array in self._finals])
                last_to_leave = row
        if last_to_leave is not None and steps.done[first : first + self._source.seats].all():
            self._write_game_means(tally, last_to_leave)

    def _check_unpaid(self, player: Any, reward: Any) -> None:
        """Refuses a reward for an absent player, whose last step has already gone to the learner."""
        if np.any(reward) and not self._source.as_given:
            raise BadData(
                f"{self._source.name} gave the reward {reward} to the player {player!r}, who has left or is absent: "
                "pay it in the step in which that player ends, or keep the player in `agents` until it is paid"
            )

    def _write_game_means(self, tally: _Tally, row: int) -> None:
        for name, total in zip(GAME_COLUMNS, (tally.rewards, tally.steps), strict=True):
            self.steps.info[name][row] = total / len(tally.players)
        for array, values in zip(self._finals, np.transpose(tally.finals), strict=True):
            given = values[~np.isnan(values)]
            array[row] = given.mean() if given.size else np.nan
