"""When an environment's action is a random one, and for how long it stays the same."""

import numpy as np

_TAIL = 1.5  # A spell of n steps has a probability in proportion to n to the minus this.


class PersistentExploration:
    """Temporally extended epsilon-greedy (Dabney et al., 2021), for one group of environments.

    A spell repeats the noise and not the action, so an action mask still holds. Epsilon stays the share of the steps
    that are random, however long the spells are, unless the ends of episodes cut them short.
    """

    def __init__(self, longest: int, noise_shape: tuple[int, int], rng: np.random.Generator) -> None:
        lengths = np.arange(1, longest + 1)
        chances = lengths**-_TAIL / np.sum(lengths**-_TAIL)
        self._limits, self._mean_length, self._rng = np.cumsum(chances)[:-1], float(chances @ lengths), rng
        self._left, self._held = np.zeros(noise_shape[0], np.int64), np.zeros(noise_shape, np.float32)

    def at_random(self, epsilon: np.ndarray | float, noise: np.ndarray, done: np.ndarray) -> np.ndarray:
        """[B]: which environments act at random now. It overwrites their rows of `noise` [B, noise_size]."""
        draws = self._rng.random(len(noise))
        if not self._limits.size:
            return draws < epsilon
        begins = (self._left == 0) & (draws < epsilon / (epsilon + self._mean_length * (1 - epsilon)))
        if begins.any():
            self._left[begins] = 1 + np.searchsorted(self._limits, self._rng.random(begins.sum()))
            self._held[begins] = noise[begins]
        random = self._left > 0
        np.copyto(noise, self._held, where=random[:, None])
        self._left = np.where(done, 0, self._left - random)
        return random
