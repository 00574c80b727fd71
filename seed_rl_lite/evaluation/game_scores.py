"""Computes the scores of N games from the returns of their P players. NaN marks a player who took no part."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from seed_rl_lite.envs.games.teams import Game

_Z = 1.959964  # The normal quantile of a two-sided 95% interval.


def mean_returns(returns: np.ndarray, seats: np.ndarray) -> np.ndarray:
    """Returns each game's mean of `returns` [N, P] over the `seats` [N, P] or [P], or 0 if none took part, [N]."""
    counted = seats & ~np.isnan(returns)
    return np.where(counted, returns, 0).sum(1) / np.maximum(counted.sum(1), 1)


def standard_error(values: np.ndarray, sides: int) -> float:
    """Returns the standard error of the mean of `values` [N], whose games were played from `sides` sides in turn."""
    return math.sqrt(values.reshape(-1, sides).var(0).mean() / len(values))


def by_player(game: Game, returns: np.ndarray) -> dict[str, float]:
    """Returns `return/PLAYER` for each player who has any of the `returns` [N, P]."""
    columns = zip(game.players, returns.T, strict=True)
    return {f"return/{player}": np.nanmean(own).item() for player, own in columns if not np.isnan(own).all()}


def against_opponent(game: Game, sides: Sequence[str], returns: np.ndarray, ours: np.ndarray) -> dict[str, Any]:
    """Returns the rates of wins, draws and losses, with their intervals, and the opponent's mean return.

    A game is lost if another side has a higher mean return than ours, drawn if all have the same, and otherwise won.

    Args:
        game: The game.
        sides: The names of the sides that were ours, in turn.
        returns: The players' returns, [N, P].
        ours: The seats that were ours, [N, P].
    """
    own = mean_returns(returns, ours)
    theirs = [np.isin(range(returns.shape[1]), seats) & ~ours for seats in game.sides.values()]
    others = np.array([np.where(seats.any(1), mean_returns(returns, seats), own) for seats in theirs])
    is_level = np.isclose(others, own, rtol=1e-6, atol=0)
    lost, drawn = ((others > own) & ~is_level).any(0), is_level.all(0)
    scores: dict[str, Any] = {}
    outcomes = {"win_rate": ~lost & ~drawn, "draw_rate": drawn, "loss_rate": lost}
    for name, outcome in outcomes.items():
        scores |= {name: outcome.mean().item(), f"{name}_interval": wilson_interval(outcome.mean().item(), len(own))}
    scores["opponent_return"] = mean_returns(returns, ~ours).mean().item()
    for name, outcome in outcomes.items():
        scores |= {f"{name}/{side}": outcome[index :: len(sides)].mean().item() for index, side in enumerate(sides)}
    return scores


def wilson_interval(rate: float, count: int) -> list[float]:
    """Returns the 95% score interval (Wilson, 1927) of a `rate` that was seen in `count` trials."""
    centre, weight = rate + _Z**2 / (2 * count), 1 + _Z**2 / count
    spread = _Z * math.sqrt(rate * (1 - rate) / count + (_Z / (2 * count)) ** 2)
    return [max(0.0, (centre - spread) / weight), min(1.0, (centre + spread) / weight)]
