"""Plays games with a run's policies, among themselves or against an opponent."""

import contextlib
import functools
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from seed_rl_lite.envs.games.random_play import masks_in, random_actions
from seed_rl_lite.envs.games.teams import Game
from seed_rl_lite.envs.groups.players import ended_games, to_move
from seed_rl_lite.envs.info import IS_NEW, PLAYER_RETURN, InfoMeans
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.spaces import can_play
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import require
from seed_rl_lite.evaluation import game_scores, playing
from seed_rl_lite.evaluation.playing import OnStep, Play, PlayConfig, Played, Purpose
from seed_rl_lite.export.loaded_policy import LoadedPolicy

_log = logging.getLogger(__name__)
_MAX_GAMES, _MAX_SLOTS = 50, 256  # At once.
Policies = Mapping[str, LoadedPolicy]  # By the name of the team.
AT_RANDOM: Policies = {}


def player_of(policies: Policies, source: EnvSource, opponent: Policies | None = None, team: str = "") -> Play:
    """Returns the function that plays a run's `policies` in environments like `source`. `Match` has the arguments."""
    if source.game:
        return Match(policies, opponent, team)
    require(
        opponent is None and not team and len(policies) == 1,
        f"{source.name} has a single player, so it has no opponent and no teams: use a PettingZoo game",
    )
    return functools.partial(playing.play, next(iter(policies.values())))


class Match:
    """Plays games as `playing.play` plays episodes.

    Args:
        policies: The policies to score.
        opponent: The policies that take all the sides but one, `AT_RANDOM`, or None for self-play. The sides that are
            left to `policies` take turns, and each gets the same number of games.
        team: If given, only this team is scored.
    """

    def __init__(self, policies: Policies, opponent: Policies | None = None, team: str = "") -> None:
        self._policies, self._opponent, self._team = policies, opponent, team

    def __call__(
        self,
        source: EnvSource,
        config: PlayConfig,
        num_envs: int = _MAX_GAMES,
        on_step: OnStep = lambda *_: None,
        purpose: Purpose = Purpose.SCORING,
    ) -> Played:
        assert source.game is not None
        game, seats, sides = source.game, source.seats, self._sides(source.game)
        total = -(-config.num_episodes // len(sides)) * len(sides)
        envs = min(num_envs, total, max(1, _MAX_SLOTS // seats))
        scored = np.array([np.isin(range(seats), own) for own in sides.values()])[np.arange(total) % len(sides)]
        returns, lengths, info = np.full((total, seats), np.nan), np.zeros(total), InfoMeans(source.columns, None, {})
        numbers, running, ages = np.arange(envs), np.zeros((envs, seats, 2)), np.zeros(envs)  # Of the games under way.
        rng, cut = np.random.default_rng(config.seed), 0
        group = playing.evaluation_group(source, envs * seats, config.seed, purpose)
        steps = group.steps
        ours = theirs = Lineup(self._policies, source, steps, (scored.sum(0) > 0) | (self._opponent is None), "policy")
        if self._opponent is not None:
            theirs = Lineup(self._opponent, source, steps, scored.sum(0) < total, "opponent")
        with playing.seeded_globals(config.seed, purpose), contextlib.closing(group):
            group.start()
            on_step(group, to_move(steps))
            while (wanted := numbers < total).any():
                moves, is_ours = to_move(steps), scored[numbers % total].ravel() | (theirs is ours)
                ours.act(moves & is_ours, rng, config.sample)
                theirs.act(moves & ~is_ours, rng, config.sample)
                group.step()
                on_step(group, np.repeat(wanted, seats) & (steps.info[IS_NEW] > 0))
                running += np.stack([steps.reward, moves], -1).reshape(envs, seats, 2)
                ages += moves.reshape(envs, seats).any(1)
                for env in (env for env in ended_games(steps, seats).tolist() if wanted[env]):
                    number, first = numbers[env], env * seats
                    returns[number] = steps.info[PLAYER_RETURN][first : first + seats]
                    lengths[number] = steps.info["game/length"][first]
                    for name, values in steps.info.items():
                        info.add(name, [values[first].item()])
                    numbers[env], running[env], ages[env] = number + envs, 0, 0
                for env in np.flatnonzero((ages >= config.max_episode_steps) & (numbers < total)):
                    require(purpose == Purpose.PERIODIC, playing.TOO_LONG.format(config.max_episode_steps))
                    left = slice(numbers[env], None, envs)
                    returns[left], lengths[left] = running[env, :, 0], running[env, :, 1].mean()
                    for name in steps.info:
                        info.add(name, [math.nan] * len(lengths[left]))
                    cut, numbers[env] = cut + len(lengths[left]), total
        own = game_scores.mean_returns(returns, scored)
        scores = game_scores.by_player(game, np.where(scored | (theirs is ours), returns, np.nan))
        if self._opponent is not None:
            scores = game_scores.against_opponent(game, list(sides), returns, scored) | scores
            self._warn_of_repeats(returns, lengths, len(sides), config.sample)
        return Played(own, lengths, info, cut, game_scores.standard_error(own, len(sides)), scores)

    def _sides(self, game: Game) -> dict[str, Sequence[int]]:
        """Returns the seats that are scored in each kind of game, by the name of the side."""
        chosen: Collection[int] = range(len(game.players))
        if self._team:
            policy = self._policies.get(self._team)
            require(
                policy is not None,
                f"--team={self._team} is not among the run's teams, {', '.join(self._policies)}: name one, or leave it "
                "out and read the scores by player",
            )
            chosen = [seat for seat in chosen if policy_for(self._policies, game, seat, "policy") is policy]
            require(bool(chosen), f"the game has no player of --team={self._team}: choose another team or game")
        if self._opponent is None:
            return {"": list(chosen)}
        require(len(game.players) > 1, "the game has a single player: leave out --opponent")
        sides = {name: [seat for seat in seats if seat in chosen] for name, seats in game.sides.items()}
        return {name: seats for name, seats in sides.items() if seats}

    def _warn_of_repeats(self, returns: np.ndarray, lengths: np.ndarray, sides: int, sample: bool) -> None:
        results = np.column_stack([np.nan_to_num(returns), lengths]).reshape(-1, sides, returns.shape[1] + 1)
        if self._opponent and not sample and len(results) > 1 and (results == results[0]).all():
            _log.warning("all games from one seat went alike, as they do between greedy policies: pass --sample")


class Lineup:
    """Acts in the slots of a group of games, with a policy for each player, or at random if there are no policies.

    It can take the seats [P] in `takes`. Messages call it by its `role`.
    """

    def __init__(self, policies: Policies, source: EnvSource, steps: Steps, takes: np.ndarray, role: str) -> None:
        game = source.game
        assert game is not None
        self._steps, seats = steps, np.arange(len(steps.done)) % source.seats
        self._parts: list[tuple[LoadedPolicy | None, Any, Steps, np.ndarray, np.ndarray]] = []
        for team, view in zip(game.teams, steps.by_team(source), strict=True):
            by_seat = {seat: policy_for(policies, game, seat, role) for seat in team.seats if takes[seat]}
            for policy in dict.fromkeys(by_seat.values()):
                own = [seat for seat in by_seat if by_seat[seat] is policy]
                trained_on, offered = policy.manifest["spaces"] if policy else None, team.spaces.summary()
                require(
                    not trained_on or can_play(trained_on, offered),
                    f"the {role} was trained on {'; '.join(trained_on or ())}, but {game.players[own[0]]} of "
                    f"{source.name} has {'; '.join(offered)}: use a game with the same spaces",
                )
                state = policy.initial_state(len(seats)) if policy else np.zeros((len(seats), 0))
                self._parts.append((policy, team.spaces, view, np.isin(seats, own), state))

    def act(self, slots: np.ndarray, rng: np.random.Generator, sample: bool) -> None:
        """Writes the actions of the `slots` [B]. It must be called before every step, to see the episodes end."""
        for policy, spaces, view, is_own, state in self._parts:
            if policy and state.size:
                state[self._steps.done] = policy.initial_state(1)
            if (rows := np.flatnonzero(slots & is_own)).size:
                chosen = view.rows(rows)
                if policy:
                    state[rows] = playing.act(policy, spaces, chosen, state[rows], rng if sample else None)
                else:
                    chosen.action[:] = random_actions(spaces, len(rows), masks_in(spaces, chosen.observation), rng)
                for target, values in zip(view.action, chosen.action, strict=True):
                    target[rows] = values


def policy_for(policies: Policies, game: Game, seat: int, role: str) -> LoadedPolicy | None:
    """Returns the only policy, or the one that was trained in `seat`, or that of the seat's team. None is random."""
    if len(policies) < 2:
        return next(iter(policies.values()), None)
    (player,), team = game.names([seat]), game.teams[game.team_of(seat)].name
    policy = next((x for x in policies.values() if player in x.manifest["players"]), policies.get(team))
    require(
        policy is not None, f"the {role} has the teams {', '.join(policies)}, and none plays {player}: use its game"
    )
    return policy
