"""Steps groups of PettingZoo games."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from seed_rl_lite.envs.columns import FromFinalInfo
from seed_rl_lite.envs.groups.group import EnvGroup
from seed_rl_lite.envs.info import GAME_COLUMNS, IS_NEW, PLAYER_RETURN
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData


def to_move(steps: Steps) -> np.ndarray:
    """Returns which of the slots of games need an action, [N]."""
    return (steps.info[IS_NEW] > 0) & ~steps.done


def ended_games(steps: Steps, seats: int) -> np.ndarray:
    """Returns the indices of the games that have ended in the newest step."""
    return np.flatnonzero(np.isfinite(steps.info["game/length"][::seats]))


@dataclasses.dataclass
class _Tally:
    """The running totals of one game."""

    returns: dict[int, float] = dataclasses.field(default_factory=dict)  # By the rows of those who have taken part.
    steps: int = 0  # This is summed over all the players.
    finals: list[list[float]] = dataclasses.field(default_factory=list)  # The final columns of each player who left.
    is_over: bool = False


class PlayersGroup(EnvGroup):
    """A group of games, in which each possible player has a slot.

    A player's slot is written when that player is to move, and when its episode ends. So each slot's new rows are an
    ordinary stream of episodes, in which a step runs from one move of the player to its next. The step after the end
    of a game begins the next one.
    """

    def _start(self) -> None:
        source, self._tallies = self._source, dict[int, _Tally]()
        assert source.game is not None
        self._game, writers = source.game, [team.checker.writer() for team in self._teams]
        teams = [self._game.team_of(seat) for seat in range(source.seats)]
        self._seats = [(x, team, writers[team]) for x, team in zip(self._game.players, teams, strict=True)]
        names = [x for x, column in source.columns.items() if isinstance(column, FromFinalInfo) and column.keys]
        self._finals = [self.steps.info[name] for name in names]
        self._fill_with_padding()
        self._clear()
        for first in range(0, len(self.steps.done), source.seats):
            self._busy_with[0] = self._first + first
            self._keep(source.make())
            self._begin(self.envs[-1], first, *self._first_reset(self.envs[-1], first))

    def _step(self) -> None:
        moves, actions = to_move(self.steps).tolist(), [team.actions() for team in self._teams]
        self._clear()
        for env, first in zip(self.envs, range(0, len(moves), len(self._seats)), strict=True):
            self._busy_with[0] = self._first + first
            if self._tallies[first].is_over:
                self._begin(env, first, *self._checker.opened(env.reset(), first))
            else:
                acting = {x: actions[team][row] for row, (x, team, _) in enumerate(self._seats, first) if moves[row]}
                self._tallies[first].steps += len(acting)
                self._record(env, first, *env.step(acting))

    def _clear(self) -> None:
        steps = self.steps
        steps.reward[:], steps.terminated[:], steps.info[IS_NEW][:], steps.info["game/length"][:] = 0, False, 0, np.nan

    def _begin(self, env: Any, first: int, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        self._tallies[first] = _Tally()
        self._record(env, first, *(env.step({}) if self._game.turn_based else (observations, {}, {}, {}, infos or {})))
        if not self._tallies[first].returns:
            raise BadData(f"a game of {self._source.name} began with no players: fill its `agents` in reset()")

    def _record(self, env: Any, first: int, *results: Mapping[Any, Any]) -> None:
        """Writes the results of one game's step or reset into its players' rows, which begin at `first`."""
        observations, rewards, terminations, truncations, infos = results
        steps, checker, tally, present = self.steps, self._checker, self._tallies[first], set(env.agents)
        if unlisted := present.difference(self._game.players):
            raise BadData(f"{self._source.name} has the player {unlisted.pop()!r}: list it in possible_agents")
        for row, (player, team, write) in enumerate(self._seats, first):
            has_moved = not steps.done[row]
            if self._game.turn_based and player not in terminations:
                self._check_waiting(player, has_moved and player not in present)
                continue
            terminated, truncated = (
                checker.flag(row, terminations.get(player)),
                checker.flag(row, truncations.get(player)),
            )
            stays = player in present and not terminated and not truncated
            if not (has_moved or stays or self._game.turn_based):
                self._check_unpaid(player, rewards.get(player))
                continue
            checker.put(steps.reward, row, rewards.get(player, 0.0), "reward")
            tally.returns[row] = tally.returns.get(row, 0.0) + steps.reward[row].item()
            steps.reward[row] *= has_moved  # No action has earned a reward that comes before the player's first.
            if not (has_moved or stays):
                continue
            terminated |= not stays and not truncated  # Leaving `agents` without either flag counts as termination.
            if player in observations:
                write(row, observations[player])
            elif not terminated:
                raise BadData(f"{self._source.name} gave no observation for {player!r}, who has not terminated")
            steps.terminated[row], steps.done[row], steps.info[IS_NEW][row] = terminated, not stays, 1
            self._teams[team].info.check_for_mask(infos.get(player))
            self._teams[team].info.write(row, infos.get(player), starts=not has_moved, ends=not stays)
            if not stays:
                tally.finals.append([array[row] for array in self._finals])
        if not present if self._game.turn_based else steps.done[first : first + len(self._seats)].all():
            self._write_results(tally, first)

    def _check_waiting(self, player: Any, has_vanished: bool) -> None:
        if has_vanished:
            raise BadData(
                f"{self._source.name} took the player {player!r} out of `agents` before its last turn, so its last "
                "reward is unknown: set its termination, and let PettingZoo's _was_dead_step() remove it"
            )

    def _check_unpaid(self, player: Any, reward: Any) -> None:
        """Refuses a reward for an absent player, whose last step has already gone to the learner."""
        if np.any(reward) and not self._source.as_given:
            raise BadData(
                f"{self._source.name} gave the reward {reward} to the player {player!r}, who has left or is absent: "
                "pay it in the step in which that player ends, or keep the player in `agents` until it is paid"
            )

    def _write_results(self, tally: _Tally, first: int) -> None:
        """Writes each player's return into its own row, and the means over the players into the game's first."""
        info, rows, tally.is_over = self.steps.info, range(first, first + len(self._seats)), True
        info[PLAYER_RETURN][first : rows.stop] = [tally.returns.get(row, np.nan) for row in rows]
        for name, total in zip(GAME_COLUMNS, (sum(tally.returns.values()), tally.steps), strict=True):
            info[name][first] = total / max(1, len(tally.returns))
        for index, array in enumerate(self._finals):
            given = [own[index] for own in tally.finals if not np.isnan(own[index])]
            array[first] = sum(given) / len(given) if given else np.nan
