"""Decides when an environment takes a random action, and for how many steps it repeats it."""

import numpy as np

_TAIL = 1.5  # The probability that a random action lasts n steps is proportional to n ** -_TAIL.


class PersistentExploration:
    """Implements temporally extended epsilon-greedy (Dabney et al., 2021) for one group of environments.

    It repeats the sampling noise rather than the action, so an action mask is still respected. Epsilon remains the
    fraction of steps that are random, however long the repeats are, unless episode ends cut them short.
    """

    def __init__(self, longest: int, noise_shape: tuple[int, int], rng: np.random.Generator) -> None:
        lengths = np.arange(1, longest + 1)
        chances = lengths**-_TAIL / np.sum(lengths**-_TAIL)
        self._limits, self._mean_length, self._rng = np.cumsum(chances)[:-1], float(chances @ lengths), rng
        self._left, self._held = np.zeros(noise_shape[0], np.int64), np.zeros(noise_shape, np.float32)

    def at_random(self, epsilon: np.ndarray | float, noise: np.ndarray, done: np.ndarray) -> np.ndarray:
        """Returns which environments act at random in this step, as a boolean array [B].

        Args:
            epsilon: The fraction of steps that should be random, as a scalar or [B].
            noise: The sampling noise, [B, noise_size]. The rows of environments that repeat an action are overwritten.
            done: Whether each environment's episode has just ended, which ends a repeat, [B].
        """
        uniform = self._rng.random(len(noise))
        if not self._limits.size:
            return uniform < epsilon
        begins = (self._left == 0) & (uniform < epsilon / (epsilon + self._mean_length * (1 - epsilon)))
        if begins.any():
            self._left[begins] = 1 + np.searchsorted(self._limits, self._rng.random(begins.sum()))
            self._held[begins] = noise[begins]
        random = self._left > 0
        np.copyto(noise, self._held, where=random[:, None])
        self._left = np.where(done, 0, self._left - random)
        return random
