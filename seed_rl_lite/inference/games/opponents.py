"""Keeps earlier policies, and decides in which games they play."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:  # A run's statistics hold the pool, and are imported before TensorFlow.
    from seed_rl_lite.networks.snapshot import Snapshot

Weights: TypeAlias = "Sequence[Snapshot]"  # One snapshot for each team.
POOL_SIZE = 16


class OpponentPool:
    """Holds at most `POOL_SIZE` earlier policies, spread about evenly over the run so far.

    Playing against all of them approximates fictitious self-play (Heinrich et al., 2015).

    Attributes:
        policies: The weights of each, by the run's step count at its time, oldest first.
    """

    def __init__(self, policies: Iterable[tuple[int, Weights]] = ()) -> None:
        self.policies = dict(policies)

    def offer(self, weights: Weights, steps: int) -> None:
        """Adds `weights` if they are due. A full pool then drops the policy whose neighbours are closest in time."""
        if self.policies and steps - max(self.policies) <= steps / POOL_SIZE:
            return
        self.policies[steps] = weights
        if len(times := list(self.policies)) > POOL_SIZE:
            del self.policies[times[min(range(1, POOL_SIZE), key=lambda i: times[i + 1] - times[i - 1])]]


class Seating:
    """Says who plays in each slot of one group of games.

    Args:
        games: The number of games in the group.
        sides: The seats of each side.
        share: The probability that a game is played against an earlier policy.
        pool: The earlier policies.
        rng: The generator for all choices.

    Attributes:
        is_learning: Which slots the current policy plays, [B].
    """

    def __init__(
        self, games: int, sides: Sequence[Sequence[int]], share: float, pool: OpponentPool, rng: np.random.Generator
    ) -> None:
        self._sides, self._share, self._pool, self._rng = sides, share, pool, rng
        self._by_game = np.ones((games, sum(map(len, sides))), bool)
        self.is_learning = self._by_game.reshape(-1)
        self._opponents: dict[int, Weights] = {}  # By game.
        self._next: list[Weights] = []

    def begin(self, game: int) -> None:
        """Seats the players of a new game. Against an earlier policy, the current one takes one side at random."""
        self._opponents.pop(game, None)
        self._by_game[game] = True
        if self._share and self._rng.random() < self._share:
            if not self._next:  # Games in a row get the same opponent, so that they share its calls of inference.
                policies = list(self._pool.policies.values())
                self._next = [policies[self._rng.integers(len(policies))]] * len(self._by_game)
            self._opponents[game], self._by_game[game] = self._next.pop(), False
            self._by_game[game, list(self._sides[int(self._rng.integers(len(self._sides)))])] = True

    def opponents(self, slots: np.ndarray) -> list[tuple[Weights, np.ndarray]]:
        """Divides `slots`, which earlier policies play, among those policies."""
        shares: dict[int, tuple[Weights, list[int]]] = {}
        for slot in slots.tolist():
            weights = self._opponents[slot // self._by_game.shape[1]]
            shares.setdefault(id(weights), (weights, []))[1].append(slot)
        return [(weights, np.array(own)) for weights, own in shares.values()]
