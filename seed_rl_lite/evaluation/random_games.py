"""Finds out from random play what kind of game a source is."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from seed_rl_lite.envs.groups.players import ended_games, to_move
from seed_rl_lite.envs.info import PLAYER_RETURN
from seed_rl_lite.envs.source import EnvSource
from seed_rl_lite.envs.steps import Steps
from seed_rl_lite.errors import BadData, TrainingError
from seed_rl_lite.evaluation import game_scores, playing
from seed_rl_lite.evaluation.matches import AT_RANDOM, Lineup
from seed_rl_lite.evaluation.playing import Purpose

_GAMES, _STEPS = 64, 5000  # Random play ends after either.
_FAULTS = 3
_LEAST_GAMES, _MOST_SIDES = 16, 8  # With fewer games or more sides, chance alone would give a strong correlation.
_CONSTANT_SUM = 0.1  # The variance of the sum of the returns, as a share of what independent returns would give.


def is_competitive(source: EnvSource, returns: np.ndarray) -> bool:
    """Returns whether one side's gain is another's loss, given the `returns` [N, P] of random games.

    That is so if the sum of the players' or the sides' returns is zero or nearly constant, or if the returns of two
    sides have a strong negative correlation.
    """
    assert source.game is not None
    sides = [np.isin(range(source.seats), seats) for seats in source.game.sides.values()]
    by_side = np.column_stack([game_scores.mean_returns(returns, seats) for seats in sides])
    for parts in (np.nan_to_num(returns), by_side):
        if parts.any() and np.abs(parts.sum(1)).max() <= 1e-5 * np.abs(parts).max():
            return True
        if len(parts) >= _LEAST_GAMES and parts.sum(1).var() < _CONSTANT_SUM * parts.var(0).sum():
            return True
    varying = by_side[:, np.ptp(by_side, 0) > 0]
    if len(returns) < _LEAST_GAMES or not 2 <= varying.shape[1] <= _MOST_SIDES:
        return False
    return bool(np.corrcoef(varying.T).min() < -min(0.9, 4 / np.sqrt(len(returns))))


def play_at_random(source: EnvSource, faults: int = _FAULTS) -> np.ndarray:
    """Returns the players' returns [N, P] in a few random games, or in the unfinished one if none ends.

    The same source always gives the same results.

    A game that raises an exception is made anew, as in training. After more than `faults` of those, it raises a
    `TrainingError`, unless enough games have ended.
    """
    returns, running = list[np.ndarray](), np.zeros(source.seats)
    for attempt in range(faults + 1):
        try:
            for steps in itertools.islice(_random_steps(source, attempt), _STEPS):
                running = running + steps.reward
                if ended_games(steps, source.seats).size:
                    returns.append(steps.info[PLAYER_RETURN].copy())
                if len(returns) == _GAMES:
                    break
            break
        except BadData:
            raise
        except Exception as error:
            if attempt == faults and (not faults or len(returns) < _LEAST_GAMES):
                raise TrainingError(f"in random play before the run, {source.name} raised {error!r}") from error
    return np.array(returns or [running])


def _random_steps(source: EnvSource, seed: int) -> Iterator[Steps]:
    """Yields the steps of one game after another. It also checks that a turn-based game adds up its rewards."""
    group, rng = playing.evaluation_group(source, source.seats, seed, Purpose.PERIODIC), np.random.default_rng(seed)
    lineup = Lineup(AT_RANDOM, source, group.steps, np.ones(source.seats, bool), "policy")
    with playing.seeded_globals(seed, Purpose.PERIODIC), contextlib.closing(group):
        group.start()
        if source.game and source.game.turn_based:
            group.envs[0].audit_rewards()
        while True:
            lineup.act(to_move(group.steps), rng, sample=True)
            group.step()
            yield group.steps
